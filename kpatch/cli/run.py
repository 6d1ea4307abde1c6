"""`run`."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from argparse import Namespace

from kpatch.errors import UsageError, log
from kpatch.recipe import catalog
from kpatch.runtime import children
from kpatch.runtime.plan import plan_with_includes
from kpatch.runtime.sources import Checkout, sources_for

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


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
            return _emulate(command, variables, options.arch)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and `exec` would pass that on.
        os.execvpe(command[0], command, variables)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def _emulate(command: list[str], variables: dict[str, str], arch: str) -> int:
    from kpatch.targets.emulation import collect_findings, require_packages

    require_packages("numba")
    with tempfile.TemporaryDirectory(prefix="kpatch-") as folder:
        process = subprocess.Popen(command, env={**variables, children.EMULATE: f"{arch}:{folder}"})
        for number in _FORWARDED:
            signal.signal(number, lambda number, frame: _forward(process, number))
        status = process.wait()
        findings = collect_findings(folder)
    for finding in findings:
        log(str(finding))
    faults = sum(finding.kind != "unproven" for finding in findings)
    log(f"{faults or 'no'} finding{'s' * (faults != 1)}")
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status or (1 if faults else 3 if findings else 0)


def _forward(process: subprocess.Popen[bytes], number: int) -> None:
    """A terminal sends its keys' signals to the command itself."""
    is_from_terminal = (
        number in (signal.SIGINT, signal.SIGQUIT) and sys.stdin.isatty() and os.tcgetpgrp(0) == os.getpgrp()
    )
    if not is_from_terminal:
        process.send_signal(number)
