"""Times both sides of a recipe on a GPU."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

from kpatch.errors import KpatchError, RecipeError, UnsupportedError, log
from kpatch.plan.plan import plan_with_includes, worst
from kpatch.recipe import catalog, reader
from kpatch.recipe.check import checks_in
from kpatch.sources.folders import sources_for
from kpatch.verifier import verify, workload
from kpatch.verifier.process import Pair, both_sides
from kpatch.verifier.protocol import Case, Failure

ROUNDS, REPEATS = 16, 25
RESOLUTION = 0.01
"""Two processes differ by up to this much for the same code, which no number of rounds averages away."""
_STUDENT_T = 2.131  # 95%, for ROUNDS - 1 degrees of freedom


@dataclass(frozen=True)
class Timing:
    case: str
    original_us: float
    patched_us: float
    speedup: float
    low: float
    high: float

    @property
    def conclusion(self) -> str:
        return "faster" if self.low > 1 + RESOLUTION else "slower" if self.high < 1 - RESOLUTION else "no difference"


@dataclass
class Benchmark:
    name: str
    state: str
    hardware: str = ""
    timings: list[Timing] = field(default_factory=list)
    """One for each case, and last their geometric mean."""


def bench(path: str, source: str | None = None, full: bool = False) -> Benchmark:
    sources = sources_for(source)
    plans, check = plan_with_includes([path], sources), next(iter(checks_in(reader.load(path).check)), None)
    worst(plans).require()
    result = Benchmark(catalog.name_of(path), worst(plans).state)
    if result.state == "not-needed":
        return result
    if check is None:
        raise RecipeError(f"recipe {result.name!r} has no [check] section that names a workload")
    with both_sides(verify.make_job(plans, check, sources, source, "gpu"), log) as pair:
        for started in verify.start(pair):
            _require(started.failure)
            result.hardware = started.hardware
        rounds = {workload.describe(case): _rounds(pair, case) for case in verify.cases_of(check, full)}
    means = [[statistics.geometric_mean(times) for times in zip(*each)] for each in zip(*rounds.values())]
    result.timings = [summarise(name, each) for name, each in (*rounds.items(), ("geometric mean", means))]
    return result


def _require(failure: object) -> None:
    if isinstance(failure, Failure):
        raise {"usage": RecipeError, "unsupported": UnsupportedError, "error": KpatchError}[failure.kind](
            failure.message
        )


def _rounds(pair: Pair, case: Case) -> list[list[float]]:
    """Each round's seconds for the original and the patched side. Who goes first alternates, so drift cancels."""
    rounds = []
    for number in range(ROUNDS + 1):
        seconds = {}
        for side in pair.sides[:: -1 if number % 2 else 1]:
            ((seconds[side],),) = pair.ask([("time", (case, REPEATS))], [workload.describe(case)], (side,))
            _require(seconds[side])
        rounds.append([seconds[side] for side in pair.sides])
    return rounds[1:]  # The first compiles the kernels and wakes the clocks.


def summarise(name: str, rounds: list[list[float]]) -> Timing:
    """The speed-up with its 95% confidence interval, from the paired log ratios."""
    ratios = [math.log(original / patched) for original, patched in rounds]
    mean, margin = statistics.fmean(ratios), _STUDENT_T * statistics.stdev(ratios) / math.sqrt(len(ratios))
    original, patched = (1e6 * statistics.geometric_mean(times) for times in zip(*rounds))
    return Timing(name, original, patched, math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))
