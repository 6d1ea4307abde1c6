"""The hardware's modes that change what an instruction computes."""

from __future__ import annotations

from dataclasses import dataclass

from kpatch.emulator.machine_code import MachineCode
from kpatch.errors import UnsupportedError

_FLUSH, _KEEP = "0", "3"
_IMPLEMENTED = {
    "float_round_mode_32": ("0",),
    "float_round_mode_16_64": ("0",),
    "float_denorm_mode_32": (_FLUSH, _KEEP),
    "float_denorm_mode_16_64": (_KEEP,),
    "ieee_mode": ("1",),
    "fp16_overflow": ("0",),
    "tg_split": ("0",),
    "wavefront_size32": ("0",),
}


@dataclass(frozen=True)
class Modes:
    arch: str
    flushes_subnormals: bool = False
    """Of float32."""
    clamps_overflow: bool = False
    """FP16_OVFL: a finite value that is too large for fp16 or fp8 becomes the largest one."""


def modes_at_start(arch: str, code: MachineCode) -> Modes:
    for name, allowed in _IMPLEMENTED.items():
        if code.settings.get(name, allowed[0]) not in allowed:
            raise UnsupportedError(
                f"the emulator cannot run {code.name}: the mode {name} = {code.settings[name]} is not implemented"
            )
    return Modes(arch, flushes_subnormals=code.settings.get("float_denorm_mode_32") == _FLUSH)
