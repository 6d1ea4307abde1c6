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
from kpatch.verifier import case_rules, changed_kernels, configurations, judging, prepared, workload_check
from kpatch.verifier.command.check import CommandRunner
from kpatch.verifier.options import Options
from kpatch.verifier.patching import patching_of
from kpatch.verifier.prepared import PreparedCheck
from kpatch.verifier.report import Report, Rule, Weight
from kpatch.verifier.trials import CheckEvidence

_NO_CHECK = "the recipe has no [check] section; add one, or give a test: verify RECIPE -- COMMAND"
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
            report.add(Weight.FAILURE, Rule.APPLIES, state.reason)
        elif state.state != "applies":
            report.add(Weight.NOTE, Rule.APPLIES, state.reason or "upstream already has the change")
        else:
            self._check(report, path, plans)
        if report.verdict == "inconclusive" and {Rule.BOTH_SIDES_RAN, Rule.HAS_CASES} & set(report.missing):
            self._advise(report, plans)
        return report

    def prepare(self, path: str, options: Options) -> list[PreparedCheck]:
        patching = patching_of(self.plans(path), self._sources)
        return [prepared.prepare(path, check, patching, options, self._folder) for check in self._checks(path)]

    def _checks(self, path: str) -> Sequence[Check]:
        checks = checks_in(reader.load(path).check)
        if not self.options.command:
            return checks
        # What the recipe says of its outputs and its GPU holds for any command.
        first = (checks or [Check()])[0]
        return [Check(command=self.options.command, expect=first.expect, tolerance=first.tolerance, arch=first.arch)]

    def _check(self, report: Report, path: str, plans: list[Plan]) -> None:
        try:
            checks = self.prepare(path, self.options)
        except UnsupportedError as error:
            report.add(Weight.DOUBT, Rule.BOTH_SIDES_RAN, str(error))
            return
        if not checks:
            report.add(Weight.DOUBT, Rule.HAS_CASES, _NO_CHECK)
            return
        evidence = self._judge(report, checks)
        if self.options.on == "auto" and any(map(_launched_on_gpu, evidence)) and not report.failures:
            emulated = Report(report.name, report.state)
            on_cpu = replace(self.options, on="cpu", explore=0)
            self._judge(emulated, self.prepare(path, on_cpu))
            judging.add_emulation(report, emulated)

    def _judge(self, report: Report, checks: Sequence[PreparedCheck]) -> list[CheckEvidence]:
        evidence = [each for check in checks for each in self.gather_all(check)]
        judging.judge(report, evidence)
        return evidence

    def gather_all(self, check: PreparedCheck) -> list[CheckEvidence]:
        """The check's evidence, and then more for each other configuration of its kernels."""
        first = self._gather(check)
        return [first, *self._with_other_configurations(check, first)]

    def _with_other_configurations(self, check: PreparedCheck, first: CheckEvidence) -> Iterator[CheckEvidence]:
        """A side takes an autotuned kernel's first configuration, but on a GPU any may be the fastest."""
        if any(map(case_rules.fails, first.trials)):
            return
        untried = configurations.untried(first.trials)
        first.remarks += configurations.remarks_on_the_rest(untried)
        for configuration in untried.to_check:
            options = replace(check.options, explore=0)
            evidence = self._gather(replace(check, configuration=configuration, options=options))
            for trial in evidence.trials:
                trial.label += f" with {configurations.abridged(configuration)}"
            yield evidence

    def _gather(self, check: PreparedCheck) -> CheckEvidence:
        if check.section.command:
            return self._commands.gather(check)
        return workload_check.gather(check)

    def write_assembly(self, report: Report, folder: str) -> None:
        for path in changed_kernels.write_assembly(report, folder):
            self.options.progress(f"wrote {path}, and the assembly of each side beside it")
        if not report.kernels:
            self.options.progress(f"{report.name} changed no kernel that ran, so there is no assembly to write")

    def _advise(self, report: Report, plans: list[Plan]) -> None:
        is_aiter = any(module.startswith("aiter.") for plan in plans for module in plan.modules)
        if is_aiter and (advice := flydsl_advice(self._sources)):
            report.add(Weight.DOUBT, Rule.BOTH_SIDES_RAN, advice)
        if any(plan.patches for plan in plans):
            report.add(Weight.NOTE, Rule.APPLIES, _STATIC_CHECKS)


def _launched_on_gpu(evidence: CheckEvidence) -> bool:
    return evidence.setup.machine.is_gpu and any(trial.patched.activity.kernels for trial in evidence.trials)
