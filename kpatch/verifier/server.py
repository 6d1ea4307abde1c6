"""The main loop of a side's process, which answers the verifier's requests."""

from __future__ import annotations

import contextlib
import os
import sys
from multiprocessing.connection import Connection
from typing import NoReturn

from kpatch.verifier import machine, startup
from kpatch.verifier.dependencies import Dependencies
from kpatch.verifier.job import SideJob


def main() -> NoReturn:
    connection = Connection(int(sys.argv[1]))
    with contextlib.suppress(EOFError, OSError, KeyboardInterrupt), contextlib.ExitStack() as stack:
        job: SideJob = connection.recv()
        workload: str = connection.recv()
        search_path: list[str] = connection.recv()
        sys.path[:] = search_path
        _serve(connection, job, workload, stack)
    os._exit(0)  # Taking torch and MLIR down in order takes a second and gains nothing.


def _serve(connection: Connection, job: SideJob, workload: str, stack: contextlib.ExitStack) -> None:
    dependencies = Dependencies() if job.recipe is None else None
    error: BaseException | None = None
    try:
        startup.begin(job)
    except Exception as caught:
        error = caught

    # These import numpy, which must not come before a recipe that sets its variables.
    from kpatch.verifier.observations import failure_of
    from kpatch.verifier.observer import Observer
    from kpatch.verifier.requests import ListSources, Progress, Time
    from kpatch.verifier.side import Side

    if error:
        connection.send(failure_of(error))
        return
    try:
        stack.enter_context(machine.prepared_for(job))
        observer = Observer(job)
        stack.enter_context(observer.installed())
        side = Side(job, observer, workload, lambda text: connection.send(Progress(text)))
    except (Exception, SystemExit) as caught:
        connection.send(failure_of(caught))
        return
    connection.send(side.started)
    while True:
        request = connection.recv()
        if isinstance(request, Time):
            connection.send(side.time(request))
        elif isinstance(request, ListSources):
            connection.send(dependencies and dependencies.paths())
        else:
            connection.send(side.work(request))
