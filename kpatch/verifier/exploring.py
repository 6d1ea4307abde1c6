"""Searches inside the guard for a case that fails, and shrinks it."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

from kpatch import cache
from kpatch.recipe.check import Case
from kpatch.verifier import case_rules
from kpatch.verifier.case_runner import CaseRunner, PlannedCase
from kpatch.verifier.report import Weight
from kpatch.verifier.trials import CheckEvidence, Role, Trial
from kpatch.verifier.workload import Outline, as_toml, describe, without

_MOST_CHANGES = 4
_QUICK_CASES = 50
"""A case is quick if so many of its kind fit into the time."""
_QUICK_BYTES = 256 << 20
_SHRINKING_RUNS = 40
_SHRINKING_SECONDS = 5
"""Shrinking ends once both are spent."""
_GUESSES_AT_A_SIZE = 30
_DRAWS_FOR_A_NEW_CASE = 1000


class Explorer:
    def __init__(self, runner: CaseRunner, outline: Outline, evidence: CheckEvidence) -> None:
        self._runner = runner
        self._outline = outline
        self._evidence = evidence
        self._random = random.Random(0)
        listed = [trial for trial in evidence.trials if trial.role is Role.LISTED and trial.is_evidence]
        self._bases = [
            without(trial.case, "expect") for trial in listed if not trial.is_refusal and not trial.is_sampled
        ]
        self._choices = self._what_varies()
        self._ceilings = {name: 4 * self._largest_in_use(name) for name in self._choices}
        """Sizes grow only while their cases are quick, since one case could otherwise take all the time or memory."""
        self._seen = {self._identity(trial.case) for trial in evidence.trials}
        inside = map(self._guard_arguments, self._bases)
        self._misjudged = [arguments for arguments in inside if not self._may_be_inside(arguments)]
        """Listed cases that only seem to be outside the guard, as where the target rounds a size up before it asks."""

    def explore(self, seconds: float) -> None:
        if not self._bases:
            self._evidence.note("nothing was explored, since no listed case gave evidence")
            return
        deadline = time.monotonic() + seconds
        refused = outside = 0
        doubtful: list[Trial] = []
        for case in self._cases():
            if time.monotonic() > deadline:
                break
            began = time.monotonic()
            trial = self._run(case)
            if time.monotonic() - began < seconds / _QUICK_CASES and trial.patched.input_bytes < _QUICK_BYTES:
                self._raise_ceilings(case)
            if case_rules.fails(trial) and trial.is_valid:
                self._report_failure(trial)
                return
            if not trial.is_valid:
                refused += 1
            elif trial.patched.activity.declined and not trial.patched.activity.chosen:
                outside += 1
            elif _is_doubtful(trial):
                doubtful.append(trial)
            else:
                self._evidence.explored.append(trial)
        self._report_no_failure(doubtful, outside, refused)

    def _largest_in_use(self, name: str) -> int:
        values = [self._outline.complete(base).get(name) for base in self._bases]
        return max((value for value in values if isinstance(value, int)), default=1)

    def _raise_ceilings(self, case: Case) -> None:
        for name, value in case.items():
            if name in self._ceilings and isinstance(value, int):
                self._ceilings[name] = max(self._ceilings[name], 2 * value)

    def _what_varies(self) -> dict[str, Sequence[Any]]:
        """Without VARIES, flags are flipped and sizes go up to twice the largest in use."""
        choices = dict(self._outline.varies)
        if not choices:
            for name, default in self._outline.complete(self._bases[0] if self._bases else {}).items():
                if isinstance(default, bool):
                    choices[name] = (False, True)
                elif isinstance(default, int) and default > 0 and name not in ("seed", "sample"):
                    choices[name] = range(1, 2 * self._largest_in_use(name) + 1)
        choices.setdefault("extreme", (False, True))
        return choices

    def _cases(self) -> Iterator[Case]:
        """First each option alone, since one that the author forgot is the likeliest fault. Then at random."""
        options = {name: values for name, values in self._choices.items() if not isinstance(values, range)}
        for name in sorted(options, key=lambda name: len(options[name])):
            for value in options[name]:
                case = {**self._bases[len(self._bases) // 2], name: value}
                if self._is_worth_running(case):
                    yield case
        while True:
            drawn = (self._draw() for _ in range(_DRAWS_FOR_A_NEW_CASE))
            found = next(filter(self._is_worth_running, drawn), None)
            if found is None:
                return
            yield found

    def _draw(self) -> Case:
        case = {**self._random.choice(self._bases), "seed": self._random.randrange(1 << 20)}
        count = self._random.randint(1, min(_MOST_CHANGES, len(self._choices)))
        for name in self._random.sample(sorted(self._choices), count):
            case[name] = self._draw_value(name)
        return case

    def _draw_value(self, name: str) -> Any:
        """Sizes favour the small, which are quick, and those beside a power of two, where tiles end."""
        choices = self._choices[name]
        if not isinstance(choices, range):
            return self._random.choice(choices)
        choices = range(choices.start, min(choices.stop, self._ceilings[name] + 1), choices.step) or choices[:1]
        index = int(len(choices) * self._random.random() ** 2)
        if self._random.random() < 0.3:
            beside = 2 ** max(choices[index], 1).bit_length() + self._random.choice((-1, 0, 1))
            if beside in choices:
                return beside
        return choices[index]

    def _is_worth_running(self, case: Case) -> bool:
        if self._identity(case) in self._seen:
            return False
        arguments = self._guard_arguments(case)
        for listed in self._misjudged:
            rest = {name: value for name, value in arguments.items() if listed.get(name) != value}
            if self._may_be_inside(rest):
                return True
        return self._may_be_inside(arguments)

    def _guard_arguments(self, case: Case) -> dict[str, object]:
        complete = self._outline.complete(case)
        arguments = {**complete}
        for name, parameter in self._outline.guard_names.items():
            if parameter in complete:
                arguments[name] = complete[parameter]
        return arguments

    def _may_be_inside(self, arguments: dict[str, object]) -> bool:
        patching = self._evidence.setup.patching
        own = [guard for guard in patching.guards if guard.is_own]
        if not own or not patching.is_all_guarded:
            return True
        ruled_out = {guard.label for guard in own if guard.rules_out(arguments)}
        return any(guard.label not in ruled_out for guard in own)

    def _identity(self, case: Case) -> str:
        return cache.digest(sorted({"extreme": False, **self._outline.defaults, **case}.items()))

    def _run(self, case: Case) -> Trial:
        self._seen.add(self._identity(case))
        return self._runner.run_one(PlannedCase(f"explored: {describe(case)}", case, Role.DERIVED))

    def _report_failure(self, trial: Trial) -> None:
        trial = self._shrunk(trial)
        self._evidence.trials.append(trial)
        headline = f"exploring found a failure after {len(self._evidence.explored)} good cases"
        self._evidence.note(f"{headline}; to keep it, add this to `cases`:\n{as_toml(trial.case)}")

    def _report_no_failure(self, doubtful: list[Trial], outside: int, refused: int) -> None:
        inside = len(self._evidence.explored) + len(doubtful)
        text = f"explored {inside} more cases inside the guard, varying {', '.join(self._choices)}"
        if outside or refused:
            text += f"; {outside} fell outside it, and the workload or the original refused {refused}"
        self._evidence.note(text)
        self._evidence.trials += doubtful[:1]
        if len(doubtful) > 1:
            self._evidence.note(f"{len(doubtful)} of the explored cases were unsettled, and the first is shown")

    def _shrunk(self, trial: Trial) -> Trial:
        """Takes each simplification that still fails, until none does."""
        runs = 0
        deadline = time.monotonic() + _SHRINKING_SECONDS
        is_smaller = True
        while is_smaller:
            is_smaller = False
            for case in self._simpler(trial.case):
                if runs >= _SHRINKING_RUNS and time.monotonic() > deadline:
                    return trial
                if not self._is_worth_running(case):
                    continue
                runs += 1
                attempt = self._run(case)
                if attempt.is_valid and case_rules.fails(attempt):
                    trial, is_smaller = attempt, True
                    break
        return trial

    def _simpler(self, case: Case) -> Iterator[Case]:
        """Without each key, and then with each size smaller."""
        for name in case:
            if not isinstance(self._choices.get(name), range):
                yield without(case, name)
        for smaller_positions in (_halving, self._guessing):
            for name, choices in self._choices.items():
                value = self._outline.complete(case).get(name)
                if isinstance(choices, range) and isinstance(value, int) and value in choices:
                    yield from ({**case, name: choices[each]} for each in smaller_positions(choices.index(value)))

    def _guessing(self, position: int) -> Iterator[int]:
        """A fault of ragged tiles comes and goes as a size grows, so halving passes most of its cases by."""
        guesses = {int(position ** self._random.random()) for _ in range(_GUESSES_AT_A_SIZE)}
        return iter(sorted(guess for guess in guesses if guess < position))


def _halving(position: int) -> Iterator[int]:
    """The least first, then halfway there, and so on."""
    distance = position
    while distance:
        yield position - distance
        distance //= 2


def _is_doubtful(trial: Trial) -> bool:
    return any(remark.weight is Weight.DOUBT for remark in case_rules.remarks_on(trial))
