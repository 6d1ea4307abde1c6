"""What the tests share."""

import importlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from kpatch.recipe.model import Edit, Patch
from kpatch.recorder.modules import OneFile
from kpatch.rewrite import resolver
from kpatch.rewrite.combining import apply_splices

ROOT = Path(__file__).parent.parent


def block(text):
    return textwrap.dedent(text).lstrip("\n")


def rewrite(source, *edits, function=None, **edit):
    """The source after edits, which have passed every check."""
    patch = Patch("m", function, edits=tuple(Edit(**each) for each in edits or [edit]))
    resolver.validate(patch, "test")
    finder = resolver.Resolver(OneFile("m", "m.py", source.encode()), None)
    return apply_splices(source, finder.resolve(patch, "test").splices)


class Project:
    def __init__(self, folder, package="lib"):
        self.folder, self.package = folder, package
        self.write(f"{package}/__init__.py", "")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else block(text).replace("LIB", self.package).encode())
        importlib.invalidate_caches()
        return str(path)

    def module(self, name, text):
        return self.write(f"{self.package}/{name}.py", text)

    def recipe(self, name, text):
        return self.write(f"{name}.toml", text)

    def simple(self, name, find, replace, function="f", module="m", **keys):
        """A recipe with one edit. `keys` are more lines of its patch, as TOML."""
        lines = ["[[patch]]", f'module = "LIB.{module}"', *([f'function = "{function}"'] if function else [])]
        lines += [f"{key} = {value}" for key, value in keys.items()]
        return self.recipe(
            name, "\n".join([*lines, f"edit = [{{ find = {json.dumps(find)}, replace = {json.dumps(replace)} }}]"])
        )

    def planted(self, header, edits, check, name="planted"):
        """A recipe of a patch's header, edits as dicts, and the lines of its [check]."""
        tables = ["".join(f"{key} = {json.dumps(value)}\n" for key, value in each.items()) for each in edits]
        return self.recipe(name, "[[patch.edit]]\n".join([f"[[patch]]\n{header}\n", *tables]) + f"[check]\n{check}")

    def load(self, name="m"):
        return importlib.import_module(f"{self.package}.{name}")

    def start(self, *command, **variables):
        path = os.pathsep.join(
            filter(None, [str(self.folder), variables.pop("path", ""), os.environ.get("PYTHONPATH")])
        )
        variables = {**os.environ, "PYTHONPATH": path, "KPATCH_PATH": str(self.folder), **variables}
        return subprocess.Popen(
            command, cwd=self.folder, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )

    def run(self, *command, **variables):
        with self.start(*command, **variables) as process:
            out, errors = process.communicate(timeout=900)
        return subprocess.CompletedProcess(command, process.returncode, out, errors)

    def python(self, code, **variables):
        """The output of a script that must succeed."""
        done = self.run(sys.executable, self.write("script.py", code), **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def kpatch(self, *arguments, **variables):
        done = self.run(sys.executable, "-m", "kpatch", *map(str, arguments), **variables)
        assert "kpatch/cli/main.py" not in done.stderr, done.stderr  # No traceback
        return done

    def verify(self, *arguments, **variables):
        """The exit code, and the report of the one recipe."""
        done = self.kpatch("verify", "--json", *arguments, **variables)
        (report,) = json.loads(done.stdout)["recipes"] or [done.stderr]
        return done.returncode, report

    def verify_all(self, *arguments, **variables):
        """The report of each recipe."""
        done = self.kpatch("verify", "--json", *arguments, **variables)
        assert done.returncode != 2, done.stderr
        return json.loads(done.stdout)["recipes"]

    def git(self, *arguments):
        done = self.run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message="change"):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", message)
        return self.git("rev-parse", "HEAD")


def edit(find, replace=None, scope=None, **keys):
    """For `Project.planted`. Without a replacement or another action, the match is deleted."""
    has_action = replace or {"before", "after"} & {*keys}
    keys |= {"in": scope, "find": find, "replace": replace, "delete": None if has_action else True}
    return {key: value for key, value in keys.items() if value}


def required(variable, meaning):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {meaning}")
    return os.environ[variable]


def flydsl_path(version):
    """A folder with that flydsl in it; for "installed", none."""
    if version == "installed":
        return ""
    folder = Path(
        required("KPATCH_FLYDSL_VERSIONS", "a folder with a `pip install --target` of each flydsl version"), version
    )
    if not folder.is_dir():
        pytest.skip(f"there is no {folder}")
    return str(folder)


FLYDSL_VERSIONS = ("0.1.7", "0.2.4", "0.3.1", "installed")
