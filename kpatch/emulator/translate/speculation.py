"""Finds the branches that the compiler has turned into a `select`.

Such a branch's instructions always run, but it has been tried only once a lane has taken their result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from kpatch.emulator.ir.model import BasicBlock, IrValue, Op

T = TypeVar("T")


class SelectSide(NamedTuple):
    """The operand that a `select` takes where its condition has the wanted value."""

    condition: IrValue
    wanted: int


@dataclass
class Tried:
    """What has been tried once a lane has taken a side. The numbers are debug locations."""

    locations: set[int] = field(default_factory=set)
    """Those whose operations all serve just this side."""
    selects: set[int] = field(default_factory=set)
    """Those whose selects all have this condition, as the ones that stand for an `if` do."""
    has_work: bool = False
    """Whether any operation serves just this side."""


def sides_in(block: BasicBlock, used_elsewhere: Collection[IrValue]) -> dict[SelectSide, Tried]:
    served_by_value: dict[IrValue | None, set[SelectSide | None]] = defaultdict(set)
    served_at: dict[int, set[SelectSide | None]] = defaultdict(set)
    conditions_at: dict[int, set[IrValue]] = defaultdict(set)
    for op in reversed(block.ops):
        side = None
        if op.result not in used_elsewhere and not _may_have_effect(op):
            side = _only(served_by_value[op.result])
        served_at[op.location].add(side)
        is_select = op.name == "select" and not op.operands[0].type.is_vector
        if is_select:
            conditions_at[op.location].add(op.operands[0])
        for position, operand in enumerate(op.operands):
            if is_select and position > 0:
                served_by_value[operand].add(SelectSide(op.operands[0], wanted=int(position == 1)))
            else:
                served_by_value[operand].add(side)

    sides: dict[SelectSide, Tried] = defaultdict(Tried)
    for location, served in served_at.items():
        if side := _only(served):
            sides[side].locations.add(location)
    for location, conditions in conditions_at.items():
        if condition := _only(conditions):
            for wanted in (0, 1):
                sides[SelectSide(condition, wanted)].selects.add(location)
    with_work = set().union(*served_at.values())
    for side, reach in sides.items():
        reach.has_work = side in with_work
    return sides


def _only(items: set[T]) -> T | None:
    return next(iter(items)) if len(items) == 1 else None


def _may_have_effect(op: Op) -> bool:
    return op.name in ("asm", "cmpxchg") or "atomic" in op.name
