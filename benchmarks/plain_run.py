"""Runs upstream's tests on a checkout as it is on disk, in the emulator, and hashes what they compute.

The benchmarks hold the verdicts of `verify` against it. It uses the same emulator, but no recipe and no code of
kpatch/verifier.
"""

import contextlib
import ctypes
import gc
import hashlib
import importlib
import multiprocessing
import os
import random
import signal
import sys
import time
from dataclasses import dataclass, field

import numpy
import pytest
import torch

import kpatch
from kpatch.libraries import launches

CASE_SECONDS = 20
"""Of CPU time. A case that takes longer ends the run."""

for library in ("torch._dynamo", "torch._inductor.standalone_compile", "pandas", "triton"):
    importlib.import_module(library)  # Once, and not in every fork
gc.freeze()


@dataclass
class Case:
    outcome: str = "cut short"
    """Or "passed", "failed" or "skipped"."""
    error: str = ""
    seconds: float = CASE_SECONDS
    memory: list[str] = field(default_factory=list)
    """After each launch, a hash of all the memory that it was given."""
    checked: list[str] = field(default_factory=list)
    """A hash of each tensor that the test held against its reference."""
    lines: set[tuple[str, int]] = field(default_factory=set)
    """Those that ran in the watched files, as Python or in a kernel."""
    findings: set[str] = field(default_factory=set)


class Hasher:
    """A pytest plugin, and a watcher of launches. It sends each case as it begins, and again when it has ended."""

    def __init__(self, connection, watched_files):
        self.case = Case()
        self._connection = connection
        self._watched = {os.path.abspath(path): path for path in watched_files}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.case = Case()
        self._connection.send((item.nodeid, self.case))
        for seed in (random.seed, numpy.random.seed, torch.manual_seed):
            seed(0)
        began = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)  # Its signal ends the process, in native code too.
        sys.settrace(self._trace if self._watched else None)
        result = yield
        sys.settrace(None)
        signal.setitimer(signal.ITIMER_PROF, 0)
        self.case.seconds = time.process_time() - began
        self._connection.send((item.nodeid, self.case))
        return result

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.case.outcome = report.outcome
            self.case.error = report.longreprtext[-1000:]

    def _trace(self, frame, event, argument):
        path = self._watched.get(frame.f_code.co_filename)
        if path is None:
            return None
        if event == "line":
            self.case.lines.add((path, frame.f_lineno))
        return self._trace

    def before(self, launch):
        return launches.Portion()

    def after(self, launch, outcome):
        everything = hashlib.sha256()
        for memory in launch.memory:
            everything.update((ctypes.c_char * memory.size).from_address(memory.address))
        if everything.hexdigest() not in self.case.memory:
            self.case.memory.append(everything.hexdigest())
        for line in outcome.lines_run:
            if path := self._watched.get(os.path.abspath(line.file)):
                self.case.lines.add((path, line.number))
        self.case.findings.update(finding.kind for finding in outcome.findings)

    def hashing(self, compare):
        def hash_and_compare(*arguments, **options):
            for tensor in arguments[:2]:
                if isinstance(tensor, torch.Tensor):
                    raw = tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
                    self.case.checked.append(hashlib.sha256(raw.view(torch.uint8).numpy()).hexdigest())
            return compare(*arguments, **options)

        return hash_and_compare


def silence_output():
    silence = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(silence, descriptor)


def _run_here(connection, checkout, arguments, watched_files, plugins):
    os.chdir(checkout)
    sys.path.insert(0, checkout)
    sys.dont_write_bytecode = True
    silence_output()
    torch.use_deterministic_algorithms(True, warn_only=True)  # torch.empty then always gives the same bytes.
    hasher = Hasher(connection, watched_files)
    torch.testing.assert_close = hasher.hashing(torch.testing.assert_close)
    for name in ("allclose", "isclose", "equal"):
        setattr(torch, name, hasher.hashing(getattr(torch, name)))
    with kpatch.emulate(check=False), launches.watched_by(hasher):
        pytest.main([*arguments, "--tb=short", "-p", "no:cacheprovider"], plugins=[hasher, *plugins])


def run(checkout, arguments, watched_files=(), plugins=()):
    """The cases by their ids. `arguments` are pytest's, and files go by their paths in the checkout."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run_here, args=(theirs, str(checkout), arguments, watched_files, plugins))
    process.start()
    theirs.close()
    cases = {}
    with contextlib.suppress(EOFError):
        while True:
            name, case = ours.recv()
            cases[name] = case
    process.join()
    return cases
