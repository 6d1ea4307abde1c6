"""Watches, inside a side's process, which patched code runs and which kernels are launched."""
# mypy: ignore-errors

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from kpatch.process.after_import import when_imported
from kpatch.runtime import virtual
from kpatch.runtime.live import LivePatch
from kpatch.runtime.session import SESSION
from kpatch.verifier.protocol import Outcome


class Observer:
    def __init__(self) -> None:
        self.seam: Any = None
        self.lowered: dict[Any, str] = {}
        """The FlyDSL code of the last call."""
        self._triton: list[str] = []
        self._ran: set[str] = set()
        self._traced: set[str] = set()
        self._unseen = [(patch, name) for patch in SESSION.patches for name in patch.change.edited_functions]
        when_imported("triton", self._watch_triton)

    def _watch_triton(self) -> None:
        from kpatch.libraries.triton.seam import watch_launches

        watch_launches(self._triton.append)

    @contextlib.contextmanager
    def watching(self, outcome: Outcome) -> Iterator[None]:
        before = {patch: (patch.patched, patch.original) for patch in SESSION.patches}
        self._triton.clear()
        if self.seam:
            self.seam.launched.clear()
        sys.setprofile(self._on_event if self._unseen else None)
        try:
            yield
        finally:
            sys.setprofile(None)
            self.lowered = dict(self.seam.launched) if self.seam else {}
            outcome.code = sorted({*(each.digest for each in self.lowered), *self._triton})
            outcome.traced = set(self._traced)
            for patch, (patched, original) in before.items():
                if patch.original > original:
                    outcome.declined.add(patch.change.label)
                if patch.patched > patched or (patch.original == original and self._has_run(patch, bool(self._triton))):
                    outcome.ran.add(patch.change.label)
                    outcome.selected |= {patch.change.label} if patch.patched > patched else set()

    def _has_run(self, patch: LivePatch, launched_triton: bool) -> bool:
        """Earlier runs count, because a cached function runs once for many calls."""
        change = patch.change
        if change.is_routed:
            return patch.patched > 0
        # A GPU runs no Python of a Triton kernel; there the generated code tells.
        is_compiled = launched_triton and change.edits_kernel
        return patch.is_live and (change.label in self._ran or not change.edited_functions or is_compiled)

    def _on_event(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if event != "call" or virtual.MARK not in code.co_filename:
            return
        path = os.path.realpath(code.co_filename.partition(virtual.MARK)[0])
        for patch, name in list(self._unseen):
            if name == code.co_name and os.path.realpath(patch.change.path) == path:
                self._ran.add(patch.change.label)
                mlir = sys.modules.get("flydsl._mlir.ir")
                if mlir and mlir.Context.current is not None:
                    self._traced.add(patch.change.label)
                self._unseen = [each for each in self._unseen if each[0] is not patch]
        if not self._unseen:
            sys.setprofile(None)
