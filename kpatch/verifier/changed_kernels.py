"""Pairs each kernel that a patch changes with its original."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterator, Sequence

from kpatch.errors import UsageError
from kpatch.verifier.observations import KernelRun
from kpatch.verifier.report import Count, KernelChange, Report
from kpatch.verifier.trials import Trial


def changed_kernels(trials: Sequence[Trial]) -> list[KernelChange]:
    """Each once, although one name may stand for several, compiled for different cases."""
    changes: dict[tuple[str, str], KernelChange] = {}
    for trial in trials:
        if trial.is_outside or trial.original.failure or trial.patched.failure:
            continue
        before, after = trial.original.activity.kernels, trial.patched.activity.kernels
        for original, patched in _paired(_not_among(before, after), _not_among(after, before)):
            digests = (original.code.digest if original else "", patched.code.digest if patched else "")
            changes.setdefault(digests, _change(trial.label, original, patched))
    return list(changes.values())


def _paired(before: list[KernelRun], after: list[KernelRun]) -> Iterator[tuple[KernelRun | None, KernelRun | None]]:
    """By name, and the rest by their order if there are as many on both sides."""
    unpaired = []
    for patched in after:
        namesakes = [kernel for kernel in before if kernel.name == patched.name]
        if namesakes:
            before.remove(namesakes[0])
            yield namesakes[0], patched
        else:
            unpaired.append(patched)
    if len(before) == len(unpaired):
        yield from zip(before, unpaired)
    else:
        yield from ((kernel, None) for kernel in before)
        yield from ((None, kernel) for kernel in unpaired)


def _not_among(kernels: list[KernelRun], others: list[KernelRun]) -> list[KernelRun]:
    known = {_code_of(kernel) for kernel in others}
    return list({_code_of(kernel): kernel for kernel in kernels if _code_of(kernel) not in known}.values())


def _code_of(kernel: KernelRun) -> tuple[str, int]:
    return kernel.code.digest, kernel.shape.dynamic_lds


def _change(case: str, original: KernelRun | None, patched: KernelRun | None) -> KernelChange:
    names = dict.fromkeys(kernel.name for kernel in (original, patched) if kernel)
    before, after = _counts(original), _counts(patched)
    counts = {name: Count(before.get(name), after.get(name)) for name in {**before, **after}}
    return KernelChange(" -> ".join(names), case, counts, _assembly(original), _assembly(patched))


def _counts(kernel: KernelRun | None) -> dict[str, int]:
    if kernel is None:
        return {}
    counts = dict(kernel.code.counts)
    counts["LDS bytes"] = counts.get("LDS bytes", 0) + kernel.shape.dynamic_lds
    return counts


def _assembly(kernel: KernelRun | None) -> str:
    return kernel.code.assembly if kernel else ""


def write_assembly(report: Report, folder: str) -> list[str]:
    """For each changed kernel, its assembly on both sides and their diff. Returns the diffs' paths."""
    diffs = []
    for number, kernel in enumerate(report.kernels, 1):
        name = re.sub(r"[^\w.-]+", "_", f"{report.name}-{number}-{kernel.name}")[:150]
        diff = difflib.unified_diff(
            kernel.original_assembly.splitlines(keepends=True),
            kernel.patched_assembly.splitlines(keepends=True),
            f"{name}.original.s",
            f"{name}.patched.s",
        )
        files = {"original.s": kernel.original_assembly, "patched.s": kernel.patched_assembly, "diff": "".join(diff)}
        for ending, text in files.items():
            _write(os.path.join(folder, f"{name}.{ending}"), text)
        diffs.append(os.path.join(folder, f"{name}.diff"))
    return diffs


def _write(path: str, text: str) -> None:
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"--asm: cannot write {path}: {error.strerror}") from None
