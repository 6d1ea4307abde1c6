"""What an export runs when it is imported. It stands where `session` does in kpatch, above the same installer."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
from collections.abc import Mapping

from kpatch import cache
from kpatch.errors import KpatchError
from kpatch.plan.bundle import Bundle
from kpatch.plan.portable import Portable
from kpatch.process.after_import import when_imported
from kpatch.runtime import handover, workers
from kpatch.runtime.installer import Installer
from kpatch.runtime.status import Status, status_of
from kpatch.sources.folders import Sources

_FOLDER = os.path.dirname(__file__)
_FOR_CHILDREN = os.path.join(_FOLDER, "recipes.pickle")


class _Export:
    def __init__(self, portable: Portable, is_inherited: bool) -> None:
        self._portable = portable
        self._is_inherited = is_inherited
        self._process = os.getpid()
        self.can_patch_late = portable.can_patch_late
        self.installer = Installer(self)
        when_imported("multiprocessing.spawn", lambda: workers.follow(_start_in_worker))

    def refresh(self) -> None:
        with self.installer.hook.paused():
            bundle = self._portable.bundle(Sources())
        if bundle != self.installer.roster.bundle:
            self.install(bundle)

    def install(self, bundle: Bundle) -> None:
        self.installer.change(lambda: self.installer.install(bundle))

    def variables_for_children(self) -> Mapping[str, str]:
        return {}

    def is_inherited(self, path: str) -> bool:
        return self._is_inherited or os.getpid() != self._process


_export: _Export | None = None


def apply(portable: Portable) -> None:
    """Raises if the sources are not those that it was made for."""
    global _export
    _export = _export or _Export(portable, is_inherited=False)
    _export.refresh()
    cache.ensure_file(_FOR_CHILDREN, pickle.dumps(portable))
    os.environ["PYTHONPATH"] = handover.with_bootstrap(os.environ.get("PYTHONPATH"))


def start() -> None:
    """In a child, as Python starts. One whose sources do not fit runs as usual, unless it goes on to import them."""
    global _export
    if _export:
        return
    variables = dict(os.environ)
    try:
        with open(_FOR_CHILDREN, "rb") as file:
            portable = pickle.load(file)
        _export = _Export(portable, is_inherited=True)
        _export.install(Bundle(modules=portable.modules))
    except Exception as error:  # Python would print it and run on unpatched.
        print(f"kpatch: error: cannot apply the parent's export: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)
    with contextlib.suppress(KpatchError):
        _export.refresh()
        _export.installer.start_script_patched(variables)


def _start_in_worker() -> workers.FirstCall:
    root = os.path.dirname(os.path.dirname(_FOLDER))
    code = f"import sys; sys.path.append({root!r}); import {__name__} as export; export.start()"
    return workers.FirstCall(exec, code, {})


def status() -> Status:
    """For each patch: its state, and how often its guard chose each side."""
    assert _export
    return status_of(_export.installer.roster)
