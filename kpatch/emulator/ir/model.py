"""Functions, blocks and operations as plain objects."""

from __future__ import annotations

from dataclasses import dataclass, field

from kpatch.emulator.ir.types import VOID, IrType

LAUNCH = "kpatch.launch"
"""A launcher calls this with the kernel's number, the grid, the block, the dynamic LDS and the kernel's arguments."""
LAUNCH_OPERANDS = 8


@dataclass(eq=False, slots=True)
class IrValue:
    """A parameter, or the result of an operation."""

    type: IrType


@dataclass(eq=False, slots=True)
class Constant(IrValue):
    scalars: tuple[int, ...]
    """The bits of each. What LLVM leaves undefined is 0."""


@dataclass(eq=False, slots=True)
class Symbol(IrValue):
    """The address of a global variable."""

    name: str


@dataclass(eq=False, slots=True)
class Expression(IrValue):
    """An operation on constants that stands in the place of an operand."""

    op: Op


@dataclass(eq=False, slots=True)
class Op:
    name: str
    """An instruction, such as `add`, or for a call the callee."""
    operands: list[IrValue] = field(default_factory=list)
    type: IrType = VOID
    result: IrValue | None = None
    flags: list[str] = field(default_factory=list)
    """Keywords that qualify it, such as `nsw`, `volatile`, a predicate, an ordering or `syncscope(agent)`."""
    blocks: list[BasicBlock] = field(default_factory=list)
    """Where a terminator goes, or where each operand of a phi comes from."""
    element_type: IrType = VOID
    """What `getelementptr` steps over, or `alloca` allocates."""
    indices: tuple[int, ...] = ()
    assembly: str = ""
    constraints: str = ""
    location: int = -1
    """The number of its debug location."""


@dataclass(eq=False)
class BasicBlock:
    phis: list[Op] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    @property
    def terminator(self) -> Op:
        return self.ops[-1]


@dataclass(eq=False)
class Function:
    name: str
    parameters: list[IrValue]
    blocks: list[BasicBlock]


@dataclass(frozen=True)
class GlobalVariable:
    """A global variable: an allocation in LDS, or a table of constants."""

    name: str
    is_lds: bool
    size: int
    """0 for the LDS that is sized at the launch."""
    content: bytes = b""
