"""`run`."""

from __future__ import annotations

import os
import signal
from argparse import Namespace

from kpatch.cli.emulated import run_emulated
from kpatch.errors import UsageError
from kpatch.plan.bundle import bundle_of
from kpatch.plan.plan import plan_with_includes
from kpatch.recipe import catalog
from kpatch.runtime import handover
from kpatch.sources.folders import Checkout, Sources, sources_for


def run_command(options: Namespace) -> int:
    command = options.program
    if command[:1] == ["--"]:
        command = command[1:]
    if not command:
        raise UsageError("give a command after --")
    if not (options.patch or options.emulate):
        raise UsageError("give -p RECIPE, --emulate or both")
    paths = [catalog.locate(recipe) for recipe in options.patch]
    sources = sources_for(options.source)
    plans = plan_with_includes(paths, sources)
    for plan in plans:
        if plan.state != "absent" or options.source:  # The command may have its own way to the target.
            plan.require()
    bundle_of(plans, sources)  # Raises if they conflict, and fills the cache for a Python without libcst.
    variables = _environment(paths, sources)
    try:
        if options.emulate:
            return run_emulated(command, variables, options.arch)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and `exec` would pass that on.
        os.execvpe(command[0], command, variables)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def _environment(paths: list[str], sources: Sources) -> dict[str, str]:
    variables = dict(os.environ)
    folders = sources.search_path if isinstance(sources, Checkout) else []
    variables["PYTHONPATH"] = handover.with_bootstrap(os.pathsep.join([*folders, variables.get("PYTHONPATH", "")]))
    variables["KPATCH"] = handover.encode([*handover.decode(variables.get("KPATCH", "")), *paths])
    return variables
