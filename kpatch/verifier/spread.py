"""How far the original differs from itself, and what that allows the patched side on a GPU."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from kpatch.emulator.machine_code import MachineCode
from kpatch.verifier.comparison import Mismatch

_MARGIN = 2
_REORDERED_STEPS = 2
_REORDERED_SHARE = 0.01
_REORDERED_COUNT = 8
# In AMD's assembly and in PTX
_FLOAT_ATOMIC = re.compile(
    r"_atomic_(pk_)?add_(f|bf)\d|\bds_(pk_)?add(_rtn)?_(f|bf)\d|\b(atom|red)\.\S*add\S*\.(f|bf)\d"
)


def has_float_atomics(code: MachineCode) -> bool:
    return _FLOAT_ATOMIC.search(code.assembly) is not None


@dataclass(frozen=True)
class Spread:
    differences: list[Mismatch]
    is_gpu: bool
    may_reorder: bool
    """A GPU adds floats atomically here, in an order that a few runs may happen not to vary."""

    def of(self, name: str) -> list[Mismatch]:
        return [each for each in self.differences if each.name == name]

    def allows(self, difference: Mismatch) -> bool:
        if not self.is_gpu or not math.isfinite(difference.peak):
            return False
        own = [each for each in self.of(difference.name) if math.isfinite(each.peak)]
        error = max((each.error for each in own), default=0.0)
        peak = max((each.peak for each in own), default=0.0)
        if own and difference.error <= _MARGIN * error and difference.peak <= _MARGIN * peak:
            return True
        return (self.may_reorder or bool(own)) and self._is_like_reordering(difference, own)

    def _is_like_reordering(self, difference: Mismatch, own: list[Mismatch]) -> bool:
        """A few values are off by a rounding step or two, where a patch that rounds otherwise moves most of them."""
        count = max((each.count for each in own), default=0)
        most = max(_REORDERED_COUNT, _REORDERED_SHARE * difference.size, _MARGIN * count)
        return difference.count <= most and difference.own_peak <= _REORDERED_STEPS * difference.precision.step

    def is_beyond_measure(self, name: str) -> bool:
        """Whether the original varies in a way that gives no allowance, so that a difference shows nothing."""
        own = self.of(name)
        if self.is_gpu:
            return any(not math.isfinite(each.peak) or each.error > 0.1 for each in own)
        return bool(own)
