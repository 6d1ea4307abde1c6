"""Counts the choices of a rendered module's guards, without getting in the way of any compiler."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType

from kpatch.process.after_import import when_imported
from kpatch.process.modules import Namespace
from kpatch.rewrite.rendered import GuardFunction
from kpatch.runtime.live import LivePatch

Test = Callable[..., bool]

# The test is written in, and not called, because a second call would cost as much as all the rest.
_COUNTING = """\
def _kpatch_make(_kpatch_patch):
    def {name}({parameters}):
        try:
            if {test}:
                {count_patched}
                return True
        except Exception as _kpatch_error:
            _kpatch_patch.declined(f"its guard raised {{_kpatch_error!r}}")
        {count_original}
        return False
    return {name}
"""
_COUNT = (
    "_kpatch_counts = _kpatch_patch.counts; _kpatch_counts[{side}] = _kpatch_count = _kpatch_counts[{side}] + 1; "
    "_kpatch_count == 1 and _kpatch_patch.note_first_choice({side} == 0)"
)


def counting(guard: GuardFunction, patch: LivePatch, test: FunctionType, holds: Test) -> Test:
    """What takes the place of a guard's function. `test` is that function, and `holds` the same without exceptions."""
    count = _COUNT if guard.is_counted else "pass"
    code = _COUNTING.format(
        name=guard.name,
        parameters=", ".join(guard.parameters),
        test=guard.test,
        count_patched=count.format(side=0),
        count_original=count.format(side=1),
    )
    scope: Namespace = {}
    exec(compile(code, "<kpatch guard>", "exec", dont_inherit=True), test.__globals__, scope)
    function = scope["_kpatch_make"](patch)
    # Compilers get the bare test: a count in a graph would break it, or have it compiled again for each call.
    function.__prepare_scriptable__ = lambda: test
    function._torchdynamo_inline = _traced(patch, holds) if guard.is_counted else holds
    when_imported("numba", functools.partial(_show_to_numba, function, test))
    return function


def _traced(patch: LivePatch, holds: Test) -> Test:
    """What torch.compile traces. It counts one choice for each graph."""

    def count(patched: bool) -> None:
        patch.count(patched)

    vars(count)["_dynamo_marked_constant"] = True  # What `torch.compiler.assume_constant_result` sets

    def traced(*arguments: object) -> bool:
        if holds(*arguments):
            count(True)
            return True
        count(False)
        return False

    return traced


def _show_to_numba(function: Test, test: Test) -> None:
    sys.modules["numba"].extending.overload(function, strict=False)(lambda *types: test)
