"""Barriers, fences and waits. What a wait really covers is read from the assembly: see `emulator.waits`."""

from __future__ import annotations

from kpatch.emulator.ir.model import Op
from kpatch.emulator.native import executor, tracing
from kpatch.emulator.native.loader import routine
from kpatch.emulator.native.state import POLLING, YIELDING
from kpatch.emulator.translate.builder import Builder
from kpatch.emulator.translate.elements import Element, Elements, constant, immediate
from kpatch.emulator.translate.table import amdgcn, handles
from kpatch.emulator.waits import unpack_counts

_NARROW_SCOPES = [
    f"syncscope({name}{suffix})" for name in ("singlethread", "wavefront", "workgroup") for suffix in ("", "-one-as")
]
_WIDE_SCOPES = ["syncscope(agent)", "syncscope(agent-one-as)", "syncscope(one-as)"]
ORDERINGS = ("unordered", "monotonic", "acquire", "release", "acq_rel", "seq_cst", *_NARROW_SCOPES, *_WIDE_SCOPES)


def wait(b: Builder, vector_count: int, lds_count: int) -> None:
    b.emit(routine(tracing.wait), 0, (), vector_count, lds_count)


def barrier(b: Builder, op: Op, condition: Element) -> None:
    b.last_lds_was_write = None
    b.emit(routine(executor.barrier), 0, [condition], b.site(op, "skipped"))


def keep_pace(b: Builder, is_write: bool) -> None:
    """Where a wave turns from reading LDS to writing it, or back, the others catch up.

    On the hardware waves keep roughly in step, and kernels with a race often give the right result by that.
    The checker reports the race either way.
    """
    if b.last_lds_was_write not in (None, is_write):
        b.emit(routine(executor.pause, YIELDING, 0), 0, ())
    b.last_lds_was_write = is_write


def watch_others(b: Builder, is_lds: bool) -> None:
    """Comes before a load that is meant to see what others store while the kernel runs."""
    if not is_lds:
        b.code.synchronises = True
    if b.is_in_loop:
        b.code.polls |= not is_lds
        b.emit(routine(executor.pause, POLLING, 0), 0, ())


@handles(*amdgcn("s.barrier"))
def bare_barrier(b: Builder, op: Op) -> None:
    barrier(b, op, constant(1, 1))


@handles("fence", flags=ORDERINGS)
def fence(b: Builder, op: Op) -> None:
    """The waits that the compiler makes of it are in the assembly. Without a load that watches, it orders no one."""


@handles(*amdgcn("s.waitcnt"))
def packed_wait(b: Builder, op: Op, counts: Elements) -> None:
    wait(b, *unpack_counts(immediate(counts, "a count")))


@handles(*amdgcn("asyncmark"))
def mark(b: Builder, op: Op) -> None:
    b.emit(routine(tracing.mark), 0, ())


@handles(*amdgcn("wait.asyncmark"))
def wait_for_mark(b: Builder, op: Op, left: Elements) -> None:
    b.emit(routine(tracing.wait_for_mark), 0, (), immediate(left, "a count"))
