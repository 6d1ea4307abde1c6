"""Verifies recipes: gathers the evidence of each check, and has it judged."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kpatch.errors import UnsupportedError
from kpatch.libraries.aiter.versions import flydsl_advice
from kpatch.plan.model import Plan
from kpatch.plan.plan import plan_with_includes, worst
from kpatch.recipe import catalog, reader
from kpatch.recipe.check import Check, checks_in
from kpatch.sources.folders import sources_for
from kpatch.verifier import changed_kernels, checking, judging, workload_check
from kpatch.verifier.checking import Checking
from kpatch.verifier.command.check import CommandRunner
from kpatch.verifier.options import Options
from kpatch.verifier.patching import patching_of
from kpatch.verifier.report import Report, Rule, Weight
from kpatch.verifier.trials import CheckEvidence

_STATIC_CHECKS = (
    "the static checks hold: each edit matched, the result compiles, and no name or local call is newly broken"
)


@contextlib.contextmanager
def verifier(options: Options) -> Iterator[Verifier]:
    with tempfile.TemporaryDirectory(prefix="kpatch-verify-", ignore_cleanup_errors=True) as folder:
        yield Verifier(options, folder)


class Verifier:
    """Recipes that are verified by one command share the original's run of it."""

    def __init__(self, options: Options, folder: str) -> None:
        self.options = options
        self._commands = CommandRunner()
        self._folder = folder
        self._sources = sources_for(options.source)

    def plans(self, path: str) -> list[Plan]:
        return plan_with_includes([path], self._sources)

    def verify(self, path: str) -> Report:
        plans = self.plans(path)
        state = worst(plans)
        report = Report(catalog.name_of(path), state.state)
        if state.state == "drifted":
            report.add(Weight.FAILURE, state.reason)
        elif state.state != "applies":
            report.add(Weight.NOTE, state.reason or "upstream already has the change")
        else:
            self._check(report, path, plans)
        if report.verdict == "inconclusive" and Rule.BOTH_SIDES_RAN in report.missing:
            self._advise(report, plans)
        return report

    def checkings(self, path: str, options: Options) -> list[Checking]:
        patching = patching_of(self.plans(path), self._sources)
        return [checking.prepare(path, check, patching, options, self._folder) for check in self._checks(path)]

    def _checks(self, path: str) -> Sequence[Check]:
        checks = checks_in(reader.load(path).check)
        if not self.options.command:
            return checks
        # What the recipe says of its outputs and its GPU holds for any command.
        first = (checks or [Check()])[0]
        return [Check(command=self.options.command, expect=first.expect, tolerance=first.tolerance, arch=first.arch)]

    def _check(self, report: Report, path: str, plans: list[Plan]) -> None:
        try:
            checkings = self.checkings(path, self.options)
        except UnsupportedError as error:
            report.add(Weight.DOUBT, str(error))
            return
        if not checkings:
            report.add(
                Weight.DOUBT, "the recipe has no [check] section; add one, or give a test: verify RECIPE -- COMMAND"
            )
            return
        evidence = [self.gather(each) for each in checkings]
        judging.judge(report, evidence)
        if self.options.on == "auto" and any(map(_launched_on_gpu, evidence)) and not report.failures:
            emulated = Report(report.name, report.state)
            on_cpu = replace(self.options, on="cpu", explore=0)
            judging.judge(emulated, [self.gather(each) for each in self.checkings(path, on_cpu)])
            judging.add_emulation(report, emulated)

    def gather(self, each: Checking) -> CheckEvidence:
        if each.check.command:
            return self._commands.gather(each)
        return workload_check.gather(each)

    def write_assembly(self, report: Report, folder: str) -> None:
        for path in changed_kernels.write_assembly(report, folder):
            self.options.progress(f"wrote {path}, and the assembly of each side beside it")
        if not report.kernels:
            self.options.progress(f"{report.name} changed no kernel that ran, so there is no assembly to write")

    def _advise(self, report: Report, plans: list[Plan]) -> None:
        is_aiter = any(module.startswith("aiter.") for plan in plans for module in plan.modules)
        if is_aiter and (advice := flydsl_advice(self._sources)):
            report.add(Weight.DOUBT, advice)
        if any(plan.patches for plan in plans):
            report.add(Weight.NOTE, _STATIC_CHECKS)


def _launched_on_gpu(evidence: CheckEvidence) -> bool:
    return evidence.setup.machine.is_gpu and any(trial.patched.activity.kernels for trial in evidence.trials)
