"""A translated function, on as many virtual registers as it likes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kpatch.emulator.ir.model import Op
from kpatch.emulator.native.lanes import Formula
from kpatch.emulator.native.loader import Routine
from kpatch.emulator.native.locating import LDS
from kpatch.emulator.translate.speculation import SelectSide, Tried


@dataclass(slots=True)
class Instruction:
    routine: Routine
    outputs: Sequence[int]
    inputs: Sequence[int]
    immediates: Sequence[int | Routine] = ()
    is_pure: bool = False
    formula: Formula | None = None
    """What it computes, if each lane does so by itself."""


@dataclass
class FlowEdge:
    target: int
    wanted: int
    """Lanes take it where the block's condition has this value."""
    moves: dict[int, int] = field(default_factory=dict)
    """The source of each register that changes for those lanes. Other lanes keep what they have in it."""


@dataclass
class BlockCode:
    instructions: list[Instruction] = field(default_factory=list)
    condition: int = 0
    edges: list[FlowEdge] = field(default_factory=list)
    site: int = 0
    locations: set[int] = field(default_factory=set)


class Loop(NamedTuple):
    """A range of blocks. The last only jumps back to the first."""

    first: int
    last: int

    def holds(self, block: int) -> bool:
        return self.first <= block <= self.last


@dataclass(frozen=True)
class Given:
    """A register that the launch fills."""

    what: str
    """`workgroup`, `thread`, `block` or `grid` with an axis, or `argument` with a dword."""
    index: int = 0


Preset = int | tuple[int, ...] | Given
"""What a register holds before the function starts: one number, one for each lane, or part of the launch."""


class Site(NamedTuple):
    """A place that a finding can name."""

    op: Op
    action: str
    space: str = ""
    """Empty unless it is an access to memory."""


class Allocation(NamedTuple):
    name: str
    size: int
    """0 for the LDS that is sized at the launch."""
    is_private: bool
    """Whether each thread has so many bytes of its own."""


@dataclass
class FunctionCode:
    blocks: list[BlockCode] = field(default_factory=lambda: [BlockCode()])
    """Block 0 is the prologue: what is the same in every workgroup."""
    loops: list[Loop] = field(default_factory=list)
    """Inner ones first."""
    sides: list[tuple[SelectSide, Tried]] = field(default_factory=list)
    """The sides of selects that are counted, like blocks, when a lane takes them."""
    presets: dict[Preset, int] = field(default_factory=dict)
    register_widths: list[int] = field(default_factory=list)
    """The bits above these are zero."""
    sites: list[Site] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)
    """By LDS slot."""
    constants: bytearray = field(default_factory=bytearray)
    """The tables that the function reads."""
    read_through: set[int] = field(default_factory=set)
    written_through: set[int] = field(default_factory=set)
    """The registers with the upper halves of the addresses in tensors."""
    synchronises: bool = False
    """Whether workgroups may order themselves through memory."""
    polls: bool = False
    """Whether one may wait for another."""

    @functools.cached_property
    def uses_lds(self) -> bool:
        return any(site.space == LDS for site in self.sites)

    def new_register(self, width: int = 32) -> int:
        self.register_widths.append(width)
        return len(self.register_widths) - 1
