"""What every process of a side does first, whether it runs a workload or a command."""

from __future__ import annotations

import faulthandler
import gc
import signal
import sys

from kpatch.runtime import api
from kpatch.verifier.job import SideJob

SHOW_STACK = signal.SIGUSR1


def begin(job: SideJob) -> None:
    sys.dont_write_bytecode = True  # A checkout stays as it is.
    gc.set_threshold(200_000, 50)  # Imports and tracing make objects by the million, and hardly any garbage.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
    faulthandler.register(SHOW_STACK, all_threads=False)
    if job.recipe:
        api.apply(job.recipe)
