"""The tutorial's commands, with kpatch installed as a user would have it, away from this checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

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


def install(requirement, folder):
    """Into a new environment, which borrows the dependencies from this one. Returns its site-packages."""
    venv.create(folder, symlinks=True)
    pip("install", requirement, "--prefix", folder, "--ignore-installed", "--no-compile")
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    # A path in a .pth file brings no editable install along.
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return site_packages


def files_in(site_packages):
    """Without pip's own records, and without bytecode."""
    files = {}
    for path in site_packages.rglob("*"):
        if path.is_file() and path.suffix != ".pyc" and ".dist-info" not in str(path):
            files[path.relative_to(site_packages)] = path.read_bytes()
    return files


def test_the_tutorial(tmp_path):
    project = copy_of_the_project(tmp_path / "project")
    from_git = install(git_url_of(project), tmp_path / "from-git")
    from_wheel = install(wheel_of(project), tmp_path / "venv")
    shutil.rmtree(project)
    assert files_in(from_git) == files_in(from_wheel)  # So what holds for one holds for the other.

    folder = tmp_path / "empty"
    folder.mkdir()
    variables = {**os.environ, "PATH": f"{tmp_path / 'venv/bin'}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    where = run("python", "-c", "import kpatch; print(kpatch.__file__)", cwd=folder, env=variables)
    assert where.startswith(str(from_wheel))

    commands = re.findall(r"(?ms)^```sh\n(.*?)^```$", (ROOT / "docs/tutorial.md").read_text())
    rest = run("bash", "-ec", "".join(commands), cwd=folder, env=variables)
    for part in EXPECTED:
        assert part in rest
        rest = rest.partition(part)[2]
