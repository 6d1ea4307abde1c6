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
_root, _package = os.path.split(os.path.dirname(os.path.dirname(_here)))
_is_export = _package != "kpatch"
_is_asked = _is_export or any(map(os.environ.get, ("KPATCH", "KPATCH_PARENT", "KPATCH_EMULATE")))
if _is_asked and sys.hexversion >= 0x030A0000:  # An older Python cannot run the targets either.
    if _package not in sys.modules:
        _run(_package, [_root])
    importlib.import_module(_package + (".runtime.exported" if _is_export else ".runtime.children")).start()

# This file hides any other sitecustomize further down the path.
_folders = [os.path.abspath(folder) for folder in sys.path]
_run("sitecustomize", [folder for folder in _folders[_folders.index(_here) :] if folder != _here])
