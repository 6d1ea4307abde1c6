import functools
import subprocess

import pytest
from support import required


@pytest.fixture(scope="session")
def repository():
    return required("KPATCH_AITER_REPO", "a git clone of aiter, with its tags")


@pytest.fixture(scope="session")
def aiter_at(repository, tmp_path_factory):
    """A folder with that revision's Python and tables, read from the clone."""

    @functools.cache
    def unpack(revision):
        folder = tmp_path_factory.mktemp("aiter")
        command = ["git", "-C", repository, "archive", revision, "aiter", "csrc", "setup.py"]
        subprocess.run(["tar", "x", "-C", folder], input=subprocess.check_output(command), check=True)
        return folder

    return unpack
