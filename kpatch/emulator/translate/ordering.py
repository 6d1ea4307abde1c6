"""Barriers, fences and waits."""

from __future__ import annotations

from kpatch.emulator import ir
from kpatch.emulator.native import executor, races
from kpatch.emulator.translate.builder import Builder, Element, Site, constant, immediate
from kpatch.emulator.translate.table import Elements, arguments, handles

NO_VECTOR_WAIT, NO_LDS_WAIT = 63, 15
_ACQUIRE = 4  # In MLIR's AtomicOrdering


def wait(b: Builder, vector_count: int, lds_count: int) -> None:
    """s_waitcnt. LDS accesses complete at once here, so only the first count has an effect."""
    b.facts.waits.append(f"wait {vector_count} {lds_count}")
    if b.checks_races and vector_count < NO_VECTOR_WAIT:
        b.emit((races.wait,), 0, (), vector_count)


@handles(r"rocdl\.s\.barrier")
def bare_barrier(b: Builder, op: ir.Op, condition: Element | None = None) -> None:
    b.facts.waits.append("barrier")
    b.last_lds_was_write = None
    b.panels.clear()  # The other waves use them meanwhile.
    b.emit((executor.barrier,), 0, [condition or constant(1)], b.site(Site(op, "barrier")))


@handles(r"llvm\.fence")
def fence(b: Builder, op: ir.Op) -> None:
    scope = op.string("syncscope").removesuffix("one-as").strip("-")
    b.facts.synchronises |= scope in ("", "agent")
    if op.integer("ordering") != _ACQUIRE and scope not in ("wavefront", "singlethread"):
        _release(b)


def _release(b: Builder) -> None:
    """LLVM places the waits that a release needs, transfers into LDS included."""
    b.facts.waits.append("fence")
    if b.checks_races:
        b.emit((races.wait,), 0, (), 0)


@handles(r"rocdl\.barrier")
def fenced_barrier(b: Builder, op: ir.Op) -> None:
    _release(b)
    bare_barrier(b, op)


@handles(r"rocdl\.s\.waitcnt")
def packed_wait(b: Builder, op: ir.Op, *operands: Elements) -> None:
    bits = immediate(arguments(op, operands, "bitfield")[0])
    wait(b, bits & 15 | (bits >> 14 & 3) << 4, bits >> 8 & 15)
