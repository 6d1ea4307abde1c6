"""Makes a Python of the command into a side. Most of that waits until the target is imported, which few of them do."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import traceback
from types import TracebackType

from kpatch.errors import printable
from kpatch.libraries import launches
from kpatch.process.after_import import when_imported
from kpatch.verifier import machine, seeding, startup
from kpatch.verifier.command import journal
from kpatch.verifier.importing import before_import

_PYTEST_PLUGIN = "kpatch.verifier.command.pytest_plugin"

_installed = contextlib.ExitStack()  # For the life of the process


def start() -> None:
    """Python would print an exception from here and run on unpatched, so a failure ends the process."""
    try:
        _start(journal.of_this_process().settings())
    except Exception as error:
        print(f"kpatch: error: {printable(traceback.format_exception_only(error)[-1])}", file=sys.stderr, flush=True)
        os._exit(1)


def _start(settings: journal.ProbeSettings) -> None:
    startup.begin(settings.job)
    _installed.enter_context(machine.prepared_for(settings.job))
    seeding.seed_as_imported()
    if settings.timed_repeats:
        _installed.enter_context(launches.measured_tuning())
    else:  # It slows torch down.
        when_imported("torch", lambda: _poison_empty_tensors(settings.job.machine.is_gpu))
    _installed.enter_context(before_import(settings.job.packages, lambda: _start_probe(settings)))
    plugins = os.environ.get("PYTEST_PLUGINS", "").split(",")
    os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, dict.fromkeys([*plugins, _PYTEST_PLUGIN])))
    sys.excepthook = _note_uncaught


def _poison_empty_tensors(is_gpu: bool) -> None:
    from kpatch.verifier.allocation import poisoning_empty_tensors

    _installed.enter_context(poisoning_empty_tensors(is_gpu))


def _start_probe(settings: journal.ProbeSettings) -> None:
    from kpatch.verifier.command.probe import Probe

    probe = Probe(settings, journal.of_this_process())
    journal.of_this_process().write(journal.Followed())
    _installed.enter_context(probe.installed())
    atexit.register(probe.stop)


def _note_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    from kpatch.verifier.observations import failure_of

    journal.of_this_process().write(journal.Uncaught(failure_of(error)))
    sys.__excepthook__(kind, error, trace)
