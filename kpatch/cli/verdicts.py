"""`verify` and `bench`."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from typing import Any

from kpatch.cli.printing import print_json, print_labelled, print_table, show
from kpatch.plan.plan import plan_with_includes, worst
from kpatch.recipe import catalog
from kpatch.sources.folders import sources_for
from kpatch.verifier.bench import bench
from kpatch.verifier.report import Report
from kpatch.verifier.verify import verify


def verify_command(options: Namespace) -> int:
    named = list(dict.fromkeys(map(catalog.locate, options.recipes)))
    paths = named or list(catalog.recipes_in([catalog.bundled("patches")]).values())
    # An invalid recipe is reported before anything runs.
    states = [worst(plan_with_includes([path], sources_for(options.source))).state for path in paths]
    reports = []
    for path in (path for path, state in zip(paths, states) if named or state != "absent"):
        reports.append(verify(path, options.source, options.on, options.full))
        if not options.json:
            _print_report(reports[-1], is_first=len(reports) == 1)
    if options.json:
        print_json([_as_json(report) for report in reports])
    verdicts = [report.verdict for report in reports]
    if "fail" in verdicts:
        return 1
    if named:
        return 3 if "inconclusive" in verdicts or "absent" in states else 0
    return 0 if "pass" in verdicts else 3


def _as_json(report: Report) -> dict[str, Any]:
    return {
        "name": report.name,
        "state": report.state,
        "verdict": report.verdict,
        "hardware": report.hardware,
        "cases": [dict(zip(report.columns, row)) for row in report.rows],
        "figures": {
            name: {"original": original, "patched": patched} for name, (original, patched) in report.figures.items()
        },
        "failures": report.failures,
        "doubts": report.doubts,
        "notes": report.notes,
    }


def _print_report(report: Report, is_first: bool) -> None:
    if not is_first:
        show()
    show(f"{report.name}: {report.verdict}" + (f"  ({report.hardware or report.state})"))
    if report.rows:
        show()
        print_table([report.columns, *report.rows], "  ")
    if report.figures:
        show()
        rows = [(name, *map(str, counts)) for name, counts in report.figures.items()]
        print_table([("counts, not speed", "original", "patched"), *rows], "  ")
    remarks = [
        (label, text)
        for label, texts in (("FAIL", report.failures), ("unsettled", report.doubts), ("note", report.notes))
        for text in texts
    ]
    if remarks and report.rows:
        show()
    for label, text in remarks:
        print_labelled(label, text, "  ")


def bench_command(options: Namespace) -> int:
    result = bench(catalog.locate(options.recipe), options.source, options.full)
    if options.json:
        timings = [{**dataclasses.asdict(each), "conclusion": each.conclusion} for each in result.timings]
        print_json([{**dataclasses.asdict(result), "timings": timings}])
        return 0
    show(f"{result.name}: {result.hardware or result.state}")
    rows = [
        (
            each.case,
            f"{each.original_us:.2f}",
            f"{each.patched_us:.2f}",
            f"{each.speedup:.3f}x",
            f"{each.low:.3f} to {each.high:.3f}",
            each.conclusion,
        )
        for each in result.timings
    ]
    if rows:
        print_table([("case", "original us", "patched us", "speed-up", "95% interval", ""), *rows], "  ")
    return 0
