"""`run`."""

from __future__ import annotations

import os
import signal
from argparse import Namespace

from kpatch.cli.emulated import run_emulated
from kpatch.errors import UsageError
from kpatch.plan.plan import plan_with_includes
from kpatch.recipe import catalog
from kpatch.runtime import children
from kpatch.sources.folders import Checkout, sources_for


def run_command(options: Namespace) -> int:
    command = options.program[options.program[:1] == ["--"] :]
    if not command:
        raise UsageError("give a command after --")
    if not (options.patch or options.emulate):
        raise UsageError("give -p RECIPE, --emulate or both")
    paths, sources = [catalog.locate(recipe) for recipe in options.patch], sources_for(options.source)
    for plan in plan_with_includes(paths, sources):
        if plan.state != "absent" or options.source:  # The command may have its own way to the target.
            plan.require()
    variables = dict(os.environ)
    search_path = [sources.root] if isinstance(sources, Checkout) else []
    variables["PYTHONPATH"] = children.with_bootstrap(os.pathsep.join([*search_path, variables.get("PYTHONPATH", "")]))
    variables["KPATCH"] = ",".join(filter(None, [variables.get("KPATCH"), children.encode(paths)]))
    try:
        if options.emulate:
            return run_emulated(command, variables, options.arch)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and `exec` would pass that on.
        os.execvpe(command[0], command, variables)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
