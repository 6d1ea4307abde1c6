import pytest
from support import edit

from kpatch.verifier.options import Options
from kpatch.verifier.verify import verifier


@pytest.fixture
def verify(project, monkeypatch):
    """Verifies a recipe of the project from this process, which spares starting the command line."""
    monkeypatch.chdir(project.folder)

    def run(recipe, *command, **options):
        options = {"source": str(project.folder), "on": "cpu", "command": command, **options}
        with verifier(Options(**options, progress=lambda text: None)) as each:
            return each.verify(str(recipe))

    return run


@pytest.fixture
def plant(project):
    """A recipe with one edit to lib.m.f."""

    def write(find, replace=None, check='workload = "work.py"', guard="", **keys):
        header = f'module = "lib.m"\nfunction = "f"\n{guard}'
        return project.planted(header, [edit(find, replace, **keys)], check)

    return write
