"""Puts the start-up hook where a Python without kpatch's .pth file finds it."""

from __future__ import annotations

import os
import site

from kpatch.process import environment

FOLDER = os.path.join(os.path.dirname(__file__), "bootstrap")
_PTH_FILE = "zz-kpatch.pth"


def with_bootstrap(python_path: str | None) -> str:
    others = [entry for entry in (python_path or "").split(os.pathsep) if entry and entry != FOLDER]
    return os.pathsep.join([FOLDER, *others])


def variables() -> dict[str, str]:
    """What a child needs, beside KPATCH, to run the hook."""
    folders = [*site.getsitepackages(), site.USER_SITE or ""]
    if any(os.path.exists(os.path.join(folder, _PTH_FILE)) for folder in folders):
        return {}
    return {"PYTHONPATH": with_bootstrap(environment.own_value("PYTHONPATH"))}
