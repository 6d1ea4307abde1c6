"""Starts the probe in each Python that a verified command runs. It is found through PYTHONPATH."""

import contextlib
import importlib
import importlib.util
import os
import sys

sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != os.path.dirname(os.path.abspath(__file__))]

# This file hides the installation's own sitecustomize.
_this = sys.modules.pop("sitecustomize")
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module("sitecustomize")
sys.modules.setdefault("sitecustomize", _this)

if sys.prefix == os.environ.get("KPATCH_PROBE_PREFIX"):  # kpatch may be run from a checkout, without being installed.
    sys.path.append(os.environ["KPATCH_PROBE_HOME"])
_has_kpatch = importlib.util.find_spec("kpatch") is not None  # A helper under another Python runs as usual.
if os.environ.get("KPATCH_PROBE") and _has_kpatch:
    importlib.import_module("kpatch.verifier.command.start").start()
