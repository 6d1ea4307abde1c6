"""The start-up hook for a Python in which kpatch is not installed. It is found through PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys


def _run(name: str, folders: "list[str]") -> None:
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


_here = os.path.dirname(os.path.abspath(__file__))
_is_asked = os.environ.get("KPATCH") or os.environ.get("KPATCH_EMULATE")
if _is_asked and sys.hexversion >= 0x030A0000:  # An older Python cannot run the targets either.
    if "kpatch" not in sys.modules:
        _run("kpatch", [os.path.dirname(os.path.dirname(os.path.dirname(_here)))])
    importlib.import_module("kpatch.runtime.children").start()
# This file hides the installation's own sitecustomize.
_run("sitecustomize", [folder for folder in sys.path if os.path.abspath(folder) != _here])
