import contextlib
import io
import subprocess

import pytest
from support import Project

from kpatch.cli.main import main


class InProcessProject(Project):
    """These commands import nothing of the target, so they need no process of their own."""

    def kpatch(self, *arguments):
        out, errors = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
            status = main([*map(str, arguments)])
        return subprocess.CompletedProcess(arguments, status, out.getvalue(), errors.getvalue())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return InProcessProject(tmp_path)
