"""The tutorial's commands, with kpatch installed as a user would have it, away from this checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support import ROOT

EXPECTED = (
    "wrote last-wave.toml",
    "last-wave: pass",
    "racy: fail",
    "new finding: race",
    "exit code 1",
    "last-wave: live",
    "v2        drifted",
    "thread is now tid",
    "v2        applies",
    "last-wave: pass",
)


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments):
    run(sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation", "--no-index")


def wheel_of(project):
    pip("wheel", project, "--wheel-dir", project / "dist")
    return next((project / "dist").glob("*.whl"))


def git_url_of(project):
    git = ("git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.org")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "-m", "kpatch")
    return f"git+{project.as_uri()}"


def copy_of_the_project(folder):
    for name in ("kpatch", "patches", "verify"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def environment_with(requirement, folder):
    """It borrows the dependencies from this one. A path in a .pth file brings no editable install along."""
    venv.create(folder, symlinks=True)
    pip("install", requirement, "--prefix", folder, "--ignore-installed")
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return {**os.environ, "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}


@pytest.mark.parametrize("packaged", [wheel_of, git_url_of])
def test_the_tutorial(tmp_path, packaged):
    project = copy_of_the_project(tmp_path / "project")
    variables = environment_with(packaged(project), tmp_path / "venv")
    shutil.rmtree(project)
    folder = tmp_path / "empty"
    folder.mkdir()
    where = run("python", "-c", "import kpatch; print(kpatch.__file__)", cwd=folder, env=variables)
    assert where.startswith(str(tmp_path / "venv"))

    commands = re.findall(r"(?ms)^```sh\n(.*?)^```$", (ROOT / "docs/tutorial.md").read_text())
    rest = run("bash", "-ec", "".join(commands), cwd=folder, env=variables)
    for part in EXPECTED:
        assert part in rest
        rest = rest.partition(part)[2]
