"""Runs the smallest cases of aiter's or FlyDSL's own tests, unchanged, in the emulator, and prints what came of them.

    python benchmarks/upstream_tests.py CHECKOUT --results DIR [--only WORD...] [--again OUTCOME...]

CHECKOUT is aiter or FlyDSL, and the flydsl, triton and tabulate that it needs must be importable. A file's cases are
ordered by the product of the whole numbers among their parameters, and run in that order until two were not skipped by
upstream. Cases without such numbers come last. A script's cases are the calls that its `main` makes to its `test_` and
`run_` functions. A case also fails if it only logs a mismatch, or returns False. Results stay in DIR, and a second run
goes on where the first stopped.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import faulthandler
import functools
import importlib
import inspect
import json
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from unittest import mock

import psutil
import pytest

from kpatch.libraries import launches
from kpatch.process.after_import import when_imported
from kpatch.verifier.observations import unsupported_cause

AITER_FILES = (
    "op_tests/triton_tests/**/test_*.py",
    "op_tests/flydsl_tests/test_*.py",
    "op_tests/test_*flydsl*.py",
    "aiter/ops/flydsl/test_*.py",
)
FLYDSL_FILES = ("tests/kernels/test_*.py",)
PASSED, FAILED, UNSUPPORTED, TOO_SLOW = OUTCOMES = ("passed", "failed", "unsupported", "too slow")
NOT_FOR_GFX950 = ("test_flydsl_mla_reduce.py",)
"""Upstream runs it as a script, which stops at once on this card."""
IS_EMULATED = "KPATCH_BENCHMARK_IS_EMULATED"


@dataclass
class Result:
    case: str
    outcome: str
    cause: str = ""
    seconds: float = 0.0
    launches: int = 0
    findings: list[str] = field(default_factory=list)


@dataclass
class Journal:
    """One test file's results. It is saved before each case too, so that a case which ends the process is known."""

    path: Path
    results: list[Result] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    running: str = ""
    is_complete: bool = False

    @classmethod
    def load(cls, path: Path) -> Journal:
        if not path.exists():
            return cls(path)
        stored = json.loads(path.read_text())
        results = [Result(**each) for each in stored.pop("results")]
        return cls(path, results, **stored)

    def save(self) -> None:
        fields = asdict(self)
        del fields["path"]
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps(fields, indent=1))
        partial.replace(self.path)


def numbers_in(value: object) -> list[int]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [number for item in value for number in numbers_in(item)]
    if type(value) is int and value > 0:
        return [value]
    return []


def size_of(item: pytest.Function) -> float:
    numbers = numbers_in(item.callspec.params if hasattr(item, "callspec") else getattr(item, "arguments", ()))
    return math.prod(numbers) if numbers else math.inf


def needs_a_script(item: pytest.Function) -> bool:
    """It has parameters that pytest cannot fill, or that aiter's `benchmark` decorator hides."""
    if hasattr(item, "callspec"):
        return False
    is_hidden = item.function.__module__ == "aiter.test_common"
    return is_hidden or any(name not in item._fixtureinfo.name2fixturedefs for name in item._fixtureinfo.argnames)


def script_cases(file: pytest.Module) -> list[pytest.Function]:
    """Runs `main` with the functions that it would test replaced by ones that only note their arguments."""
    module, cases = file.obj, []

    def note(name: str, function: Callable[..., object], *args: object, **kwargs: object) -> dict:
        case = pytest.Function.from_parent(
            file, name=f"{name}[{len(cases)}]", callobj=lambda: function(*args, **kwargs)
        )
        case.arguments = [args, kwargs]
        cases.append(case)
        return {}

    stand_ins = {}
    for name, function in vars(module).items():
        if name.startswith(("test_", "run_")) and name != "run_perftest":
            stand_ins[name] = functools.partial(note, name, function)
    with mock.patch.dict(vars(module), stand_ins), contextlib.suppress(SystemExit):
        module.main()
    return cases


class SmallestCases:
    """The pytest plugin that picks and records the cases. It also watches the launches."""

    def __init__(self, journal: Journal, options: argparse.Namespace) -> None:
        self.journal, self.options = journal, options
        self.current = Result("", PASSED)
        self.file: pytest.Module | None = None

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self.file = collector

    def pytest_sessionstart(self) -> None:
        when_imported("aiter.test_common", self.watch_comparisons)

    def watch_comparisons(self) -> None:
        """Where too many values differ, aiter's comparison only logs that it has failed."""
        common = sys.modules["aiter.test_common"]
        compare = common.checkAllclose

        def compare_and_note(*args: object, **kwargs: object) -> float:
            call = inspect.signature(compare).bind(*args, **kwargs)
            call.apply_defaults()
            share = compare(*args, **kwargs)
            if share > call.arguments["tol_err_ratio"]:
                self.current.outcome, self.current.cause = FAILED, f"checkAllclose: {share:.1%} of the values differ"
            return share

        common.checkAllclose = compare_and_note

    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool:
        arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
        returned = pyfuncitem.obj(**arguments)
        verdict = returned[0] if isinstance(returned, tuple) else returned
        assert verdict is not False, "the test returned False"
        return True

    def before(self, launch: launches.Launch) -> launches.Portion:
        return launches.Portion()

    def after(self, launch: launches.Launch, outcome: launches.Outcome | None) -> None:
        self.current.launches += 1
        for finding in outcome.findings if outcome else ():
            if str(finding) not in self.current.findings[:20]:
                self.current.findings.append(str(finding))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self.journal.skipped[report.nodeid] = report.longrepr[2]

    def pytest_exception_interact(self, node: pytest.Collector | pytest.Item, call: pytest.CallInfo) -> None:
        if call.when == "collect":
            self.current = Result(node.nodeid, PASSED)
            self.note_error(call.excinfo.value)
            self.journal.results.append(self.current)

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo) -> None:
        if not excinfo.errisinstance(SystemExit):  # That is how a script for another card stops.
            self.journal.results.append(Result(self.file.nodeid, FAILED, repr(excinfo.value)))

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        done = {*self.journal.skipped, *(result.case for result in self.journal.results)}
        items = [item for item in session.items if not needs_a_script(item)]
        is_script = not items or len(items) < len(session.items)
        if is_script and self.file.nodeid not in done and hasattr(self.file.obj, "main"):
            items += script_cases(self.file)
        for item in sorted(items, key=size_of):
            if len(self.journal.results) >= self.options.cases:
                break
            if item.nodeid not in done:
                self.run_case(item)
        return True

    def run_case(self, item: pytest.Item) -> None:
        self.current = Result(item.nodeid, PASSED)
        self.journal.running = item.nodeid
        self.journal.save()
        started = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, self.options.seconds)  # Its signal ends the process, in native code too.
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        signal.setitimer(signal.ITIMER_PROF, 0)
        self.current.seconds = round(time.process_time() - started, 1)
        if item.nodeid not in self.journal.skipped:
            self.journal.results.append(self.current)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo) -> object:
        report = yield
        if report.skipped:
            self.journal.skipped[item.nodeid] = str(call.excinfo.value)[:100]
        elif call.excinfo:
            self.note_error(call.excinfo.value)
        return report

    def note_error(self, error: BaseException) -> None:
        refusal = unsupported_cause(error)
        self.current.outcome = UNSUPPORTED if refusal else FAILED
        cause = refusal or error
        self.current.cause = f"{type(cause).__name__}: {' '.join(str(cause).split())[:300]}"


def run_file(file: Path, journal: Journal, options: argparse.Namespace) -> None:
    """In a forked process, which has the imports and cannot spoil them for the next file."""
    with journal.path.with_suffix(".log").open("a") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    # The log then shows where a case that is too slow was at the end.
    faulthandler.register(signal.SIGPROF, file=os.dup(sys.stderr.fileno()), all_threads=False, chain=True)
    sys.argv = [str(file)]  # Some tests parse it.
    plugin = SmallestCases(journal, options)
    arguments = [str(file), f"--rootdir={options.checkout}", "-q", "--tb=short", "-p", "no:cacheprovider"]
    with launches.watched_by(plugin):
        pytest.main(arguments, plugins=[plugin])
    journal.running, journal.is_complete = "", True
    journal.save()
    sys.stdout.flush()


def wait_within_memory(child: psutil.Process, gibibytes: int) -> int:
    """Its exit status. A limit on address space would not do, since the emulator maps far more than it touches."""
    while True:
        try:
            return child.wait(timeout=0.2)
        except psutil.TimeoutExpired:
            if child.memory_info().rss > gibibytes << 30:
                child.kill()


def complete(file: Path, journal: Journal, options: argparse.Namespace) -> Journal:
    while not journal.is_complete:
        sys.stdout.flush()
        child = os.fork()
        if child == 0:
            try:
                run_file(file, journal, options)
            finally:
                os._exit(0)
        status = wait_within_memory(psutil.Process(child), options.memory)
        journal = Journal.load(journal.path)
        if not journal.is_complete:
            case = journal.running or str(file.relative_to(options.checkout))
            if status == -signal.SIGPROF:
                journal.results.append(Result(case, TOO_SLOW, f"over {options.seconds} CPU seconds", options.seconds))
            elif status == -signal.SIGKILL:
                journal.results.append(Result(case, TOO_SLOW, f"over {options.memory} GiB of memory"))
            else:
                journal.results.append(Result(case, FAILED, f"the process ended with status {status}"))
            journal.is_complete = not journal.running or len(journal.results) >= options.cases
            journal.running = ""
            journal.save()
    return journal


def sweep(options: argparse.Namespace) -> dict[str, Journal]:
    is_aiter = (options.checkout / "aiter").is_dir()
    patterns = AITER_FILES if is_aiter else FLYDSL_FILES
    files = sorted({file for pattern in patterns for file in options.checkout.glob(pattern)})
    files = [file for file in files if file.name not in NOT_FOR_GFX950]
    journals = {}
    for file in files:
        name = str(file.relative_to(options.checkout))
        journal = Journal.load(options.results / f"{name.removesuffix('.py').replace('/', '.')}.json")
        if not options.only or any(word in name for word in options.only):
            kept = [result for result in journal.results if result.outcome not in options.again]
            if len(kept) < len(journal.results):
                journal = Journal(journal.path, kept, journal.skipped)
                journal.path.with_suffix(".log").unlink(missing_ok=True)
            if not journal.is_complete:
                for module in ("torch", "pandas", "aiter" if is_aiter else "flydsl.compiler"):
                    importlib.import_module(module)
                journal = complete(file, journal, options)
                print(name, *(result.outcome for result in journal.results), sep="  ", file=sys.stderr)
        if journal.is_complete:
            journals[name] = journal
    return journals


def print_report(journals: dict[str, Journal]) -> None:
    results = [result for journal in journals.values() for result in journal.results]
    counts = collections.Counter(result.outcome for result in results)
    cells = {"files": len(journals), "cases": len(results), **{each: counts[each] for each in OUTCOMES}}
    cells["files without a case"] = sum(not journal.results for journal in journals.values())
    cells["passed with no launch"] = sum(result.outcome == PASSED and not result.launches for result in results)
    cells["with findings"] = sum(bool(result.findings) for result in results)
    print(f"| {' | '.join(cells)} |\n|{'---|' * len(cells)}\n| {' | '.join(map(str, cells.values()))} |\n")
    for result in results:
        if result.outcome != PASSED:
            print(f"{result.outcome}: {result.case}\n    {result.cause}")
    for result in results:
        for finding in result.findings[:3]:
            print(f"finding: {result.case}\n    {finding}")
    for name, journal in journals.items():
        if not journal.results:
            print(f"no case: {name}")
    reasons = {reason for journal in journals.values() for reason in journal.skipped.values()}
    print("Upstream's reasons to skip:", *sorted(reasons), sep="\n    ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("--results", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--only", nargs="+", default=[], help="run only the files with one of these in their path")
    parser.add_argument("--again", nargs="+", default=[], choices=OUTCOMES, help="run cases with these outcomes again")
    parser.add_argument("--cases", type=int, default=2, help="the cases to run from each file")
    parser.add_argument("--seconds", type=int, default=120, help="the CPU seconds that one case may take")
    parser.add_argument("--memory", type=int, default=12, help="the GiB that one case may take")
    options = parser.parse_args()

    if IS_EMULATED not in os.environ:
        command = [sys.executable, "-m", "kpatch", "run", "--emulate", "--", sys.executable, "-B", *sys.argv]
        os.execve(sys.executable, command, {**os.environ, IS_EMULATED: "1"})
    options.results.mkdir(parents=True, exist_ok=True)
    os.chdir(options.results)  # Some tests write files where they run.
    sys.path.insert(0, str(options.checkout))
    print_report(sweep(options))


if __name__ == "__main__":
    main()
