"""What a kernel needs of a call. `check` asks with what the recipe shows, and a running rule with the real call."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kpatch.libraries.aiter.moe.choice import DeclinedError

FP4 = "torch.float4_e2m1fn_x2"

Facts = Mapping[str, Collection[str]]
"""How each argument of `get_2stage_cfgs`, and `block_m`, may print. One that is missing can be anything."""


@dataclass(frozen=True)
class StageKernel:
    library: str
    name: str = ""
    """Empty where the library chooses."""
    needs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The values that it allows, as they print."""
    divisors: dict[str, int] = field(default_factory=dict)
    """What sizes must be multiples of."""
    split_k: int = 0
    fused_quant: str = ""
    """The format, `fp4` or `fp8`, to which a stage 1 quantises its own output."""

    @property
    def title(self) -> str:
        if self.split_k > 1:
            return f"{self.name or self.library} with ksplit {self.split_k}"
        return self.name or self.library

    def misfits(self, facts: Facts) -> list[str]:
        found = []
        for name, allowed in self.needs.items():
            if name in facts and set(allowed).isdisjoint(facts[name]):
                found.append(f"{self.title} needs {name} = {' or '.join(allowed)}, not {' or '.join(facts[name])}")
        for name, divisor in self.divisors.items():
            if name in facts and all(int(size) % divisor for size in facts[name]):
                found.append(f"{self.title} needs {name} to be a multiple of {divisor}, not {' or '.join(facts[name])}")
        return found


def pick(candidates: Sequence[StageKernel], facts: Facts) -> StageKernel:
    """The first that fits. Otherwise it raises DeclinedError, about the one that comes nearest."""
    nearest = min(candidates, key=lambda kernel: len(kernel.misfits(facts)))
    misfits = nearest.misfits(facts)
    if misfits:
        raise DeclinedError(misfits[0])
    return nearest
