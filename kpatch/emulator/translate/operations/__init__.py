"""The handlers. Importing this package fills the table."""

from kpatch.emulator.translate.operations import (
    accesses,
    conversions,
    crosslane,
    floats,
    inline_assembly,
    integers,
    launch,
    mfma,
    ordering,
    pointers,
    structure,
)
from kpatch.emulator.translate.operations.pointers import address_of_variable

__all__ = [
    "accesses",
    "address_of_variable",
    "conversions",
    "crosslane",
    "floats",
    "inline_assembly",
    "integers",
    "launch",
    "mfma",
    "ordering",
    "pointers",
    "structure",
]
