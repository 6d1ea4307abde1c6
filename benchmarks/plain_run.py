"""Runs upstream's tests on a checkout as it is on disk, in the emulator, and hashes what they compute.

It shares no code with `verify`, whose verdicts the benchmarks hold against it.
"""

import contextlib
import ctypes
import hashlib
import importlib
import multiprocessing
import os
import random
import sys
from dataclasses import dataclass, field

import numpy
import pytest
import torch

import kpatch
from kpatch.libraries import launches

SECONDS = 300

for library in (
    "torch._dynamo",
    "torch._inductor.standalone_compile",
    "pandas",
    "triton",
    "flydsl.compiler",
    "flydsl.expr",
):
    importlib.import_module(library)  # Once, and not in every fork
importlib.import_module("flydsl._mlir.dialects.llvm")


@dataclass
class Plain:
    """All but `lines` go by test."""

    passed: dict[str, bool] = field(default_factory=dict)
    memory: dict[str, list[str]] = field(default_factory=dict)
    """After each launch, a hash of all the memory that it was given."""
    checked: dict[str, list[str]] = field(default_factory=dict)
    """A hash of each tensor that the test held against its reference."""
    lines: set[tuple[str, int]] = field(default_factory=set)
    findings: set[str] = field(default_factory=set)
    has_ended: bool = False

    @property
    def all_passed(self):
        return self.has_ended and bool(self.passed) and all(self.passed.values())


class Hasher:
    """A pytest plugin, and a watcher of launches."""

    def __init__(self):
        self.result = Plain()
        self.test = ""

    def pytest_runtest_setup(self, item):
        self.test = item.nodeid
        for seed in (random.seed, numpy.random.seed, torch.manual_seed):
            seed(0)

    def pytest_runtest_logreport(self, report):
        if report.failed or (report.passed and report.when == "call"):
            self.result.passed[report.nodeid] = report.passed

    def before(self, launch):
        return launches.Portion()

    def after(self, launch, outcome):
        everything = hashlib.sha256()
        for memory in launch.memory:
            everything.update(ctypes.string_at(memory.address, memory.size))
        hashes = self.result.memory.setdefault(self.test, [])
        if everything.hexdigest() not in hashes:
            hashes.append(everything.hexdigest())
        self.result.lines.update((os.path.realpath(line.file), line.number) for line in outcome.lines_run)
        self.result.findings.update(finding.kind for finding in outcome.findings)

    def hashing(self, compare):
        def hash_and_compare(*arguments, **options):
            for tensor in arguments[:2]:
                if isinstance(tensor, torch.Tensor):
                    raw = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
                    self.result.checked.setdefault(self.test, []).append(hashlib.sha256(raw).hexdigest())
            return compare(*arguments, **options)

        return hash_and_compare


def _run_here(checkout, arguments, connection):
    os.chdir(checkout)
    sys.path.insert(0, checkout)
    sys.dont_write_bytecode = True
    silence = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(silence, descriptor)
    torch.use_deterministic_algorithms(True, warn_only=True)  # torch.empty then always gives the same bytes.
    hasher = Hasher()
    torch.testing.assert_close = hasher.hashing(torch.testing.assert_close)
    for name in ("allclose", "isclose", "equal"):
        setattr(torch, name, hasher.hashing(getattr(torch, name)))
    with kpatch.emulate(check=False), launches.watched_by(hasher):
        status = pytest.main([*arguments, "-p", "no:cacheprovider"], plugins=[hasher])
    hasher.result.has_ended = status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    connection.send(hasher.result)


def run(checkout, arguments):
    """`arguments` are pytest's. A run that crashes or takes too long has not ended."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run_here, args=(str(checkout), arguments, theirs))
    process.start()
    theirs.close()
    result = Plain()
    with contextlib.suppress(EOFError):
        if ours.poll(SECONDS):
            result = ours.recv()
    process.kill()
    process.join()
    return result
