"""`verify` and `bench`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kpatch.cli.printing import print_json, print_labelled, print_table, show
from kpatch.errors import UsageError
from kpatch.libraries.emulation import require_packages
from kpatch.plan.plan import worst
from kpatch.recipe import catalog
from kpatch.verifier.job import Backend
from kpatch.verifier.options import DEFAULT_TIMEOUT, Options
from kpatch.verifier.report import COLUMNS, Count, Report

if TYPE_CHECKING:
    from kpatch.verifier.bench import Benchmark, Timing
    from kpatch.verifier.verify import Verifier

_FAILED = 1
_INCONCLUSIVE = 3
_MOST_ROWS = 40
_MOST_KERNELS = 6
_TIMING_COLUMNS = ("case", "recipe", "original us", "patched us", "speed-up", "95% interval", "")


@contextlib.contextmanager
def _verifier(arguments: Namespace, on: Backend, explore: float = 0) -> Iterator[Verifier]:
    require_packages("numpy")
    from kpatch.verifier.verify import verifier

    for number in (signal.SIGTERM, signal.SIGHUP):  # So that the temporary folder is removed
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    command = tuple(arguments.program)
    timeout = arguments.timeout or DEFAULT_TIMEOUT
    with verifier(Options(arguments.source, on, arguments.full, explore, command, timeout)) as each:
        yield each


def _located(recipes: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(catalog.locate, recipes)))


def verify_command(arguments: Namespace) -> int:
    named = _located(arguments.recipes)
    if arguments.program and not named:
        raise UsageError("name the recipe that the command is to verify: verify RECIPE -- COMMAND")
    paths = named or list(catalog.recipes_in([catalog.bundled("patches")]).values())
    reports: list[Report] = []
    with _verifier(arguments, arguments.on, arguments.explore or 0) as verifier:
        # An invalid recipe is reported before anything runs.
        states = {path: worst(verifier.plans(path)).state for path in paths}
        if arguments.asm:
            _make_folder(arguments.asm)
        for path in paths:
            if not named and states[path] == "absent":
                continue
            report = verifier.verify(path)
            if arguments.asm:
                verifier.write_assembly(report, arguments.asm)
            if not arguments.json:
                _print_report(report, is_first=not reports)
            reports.append(report)
    if arguments.json:
        print_json([_as_json(report) for report in reports])
    return _exit_status(reports, are_named=bool(named))


def _make_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--asm: cannot make the folder {path}: {error.strerror}") from None


def _exit_status(reports: list[Report], are_named: bool) -> int:
    verdicts = [report.verdict for report in reports]
    if "fail" in verdicts:
        return _FAILED
    if are_named:
        is_settled = "inconclusive" not in verdicts and all(report.state != "absent" for report in reports)
    else:
        is_settled = "pass" in verdicts
    return 0 if is_settled else _INCONCLUSIVE


def _as_json(report: Report) -> dict[str, object]:
    return {
        "name": report.name,
        "state": report.state,
        "verdict": report.verdict,
        "hardware": report.hardware,
        "cases": [dict(zip(COLUMNS, row)) for row in report.rows],
        "figures": _counts_as_json(report.figures),
        "kernels": [
            {"name": kernel.name, "case": kernel.case, "figures": _counts_as_json(kernel.counts)}
            for kernel in report.kernels
        ],
        "missing": [rule.value for rule in report.missing],
        "failures": report.failures,
        "doubts": report.doubts,
        "notes": report.notes,
    }


def _counts_as_json(counts: dict[str, Count]) -> dict[str, dict[str, int | None]]:
    return {name: count._asdict() for name, count in counts.items()}


def _print_report(report: Report, is_first: bool) -> None:
    if not is_first:
        show()
    show(f"{report.name}: {report.verdict}  ({report.hardware or report.state})")
    if report.rows:
        show()
        print_table([COLUMNS, *report.rows[:_MOST_ROWS]], "  ")
        _print_remainder(len(report.rows) - _MOST_ROWS, "cases")
    for kernel in report.kernels[:_MOST_KERNELS]:
        show()
        show(f"  {kernel.name}, as compiled for {kernel.case}")
        rows = [(name, *map(_count_text, count)) for name, count in kernel.counts.items()]
        print_table([("counts, not speed", "original", "patched"), *rows], "  ")
    _print_remainder(len(report.kernels) - _MOST_KERNELS, "kernels")
    if report.remarks and report.rows:
        show()
    _print_remarks(report)


def _count_text(count: int | None) -> str:
    return "not launched" if count is None else str(count)


def _print_remainder(count: int, noun: str) -> None:
    if count > 0:
        show(f"  and {count} more {noun}, which --json shows")


def _print_remarks(report: Report) -> None:
    for label, texts in (("FAIL", report.failures), ("unsettled", report.doubts), ("note", report.notes)):
        for text in texts:
            print_labelled(label, text, "  ")
    if report.verdict == "inconclusive" and report.missing:
        print_labelled("missing evidence", "; ".join(rule.value for rule in report.missing), "  ")


def bench_command(arguments: Namespace) -> int:
    paths = _located(arguments.recipes)
    with _verifier(arguments, "gpu") as verifier:
        from kpatch.verifier.bench import bench

        for path in paths:  # A recipe that is invalid or has drifted is reported before anything runs.
            worst(verifier.plans(path)).require()
        benchmarks = [bench(verifier, path) for path in paths]
    if arguments.json:
        print_json([_benchmark_as_json(benchmark) for benchmark in benchmarks])
    else:
        _print_benchmarks(benchmarks)
    untimed = [benchmark.report.verdict for benchmark in benchmarks if not benchmark.timings]
    if "fail" in untimed:
        return _FAILED
    return _INCONCLUSIVE if set(untimed) - {"skipped"} else 0


def _benchmark_as_json(benchmark: Benchmark) -> dict[str, object]:
    timings = [each for each in (*benchmark.timings, benchmark.mean) if each]
    described = [{**dataclasses.asdict(each), "conclusion": each.conclusion} for each in timings]
    return {**_as_json(benchmark.report), "timings": described}


def _print_benchmarks(benchmarks: list[Benchmark]) -> None:
    by_case: dict[str, list[Sequence[str]]] = {}  # The variants of a case stand together.
    means = []
    for benchmark in benchmarks:
        report = benchmark.report
        outcome = report.verdict if benchmark.timings else f"{report.verdict}, and not timed"
        show(f"{report.name}: {outcome}  ({report.hardware or report.state})")
        if report.verdict != "pass":
            _print_remarks(report)
        for timing in benchmark.timings:
            by_case.setdefault(timing.case, []).append(_timing_row(report.name, timing))
        if benchmark.mean:
            means.append(_timing_row(report.name, benchmark.mean))
    if means:
        show()
        print_table([_TIMING_COLUMNS, *(row for rows in by_case.values() for row in rows), *means], "  ")


def _timing_row(recipe: str, timing: Timing) -> Sequence[str]:
    times = f"{timing.original_us:.2f}", f"{timing.patched_us:.2f}"
    interval = f"{timing.low:.3f} to {timing.high:.3f}"
    return (timing.case, recipe, *times, f"{timing.speedup:.3f}x", interval, timing.conclusion)
