"""`run --emulate`: runs a command on the emulator, and ends with the findings."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile

from kpatch.emulator.findings import UNPROVEN
from kpatch.errors import KpatchError, UnsupportedError, log
from kpatch.process import environment

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def run_emulated(command: list[str], variables: dict[str, str], arch: str) -> int:
    from kpatch.libraries.emulation import collect_findings, require_packages

    require_packages("llvmlite")
    with tempfile.TemporaryDirectory(prefix="kpatch-") as folder:
        process = subprocess.Popen(command, env={**variables, environment.EMULATE: f"{arch}:{folder}"})
        for number in _FORWARDED:
            signal.signal(number, lambda number, frame: _forward(process, number))
        status = process.wait()
        findings = collect_findings(folder)
    faults = unproven = 0
    for finding in findings or ():
        log(str(finding))
        if finding.kind == UNPROVEN:
            unproven += 1
        else:
            faults += 1
    log("no kernel was launched, so nothing was checked" if findings is None else _summary(faults, unproven))
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    if status:
        return status
    if faults:
        return KpatchError.exit_code
    return UnsupportedError.exit_code if unproven else 0


def _summary(faults: int, unproven: int) -> str:
    parts = []
    if faults:
        parts.append("1 finding" if faults == 1 else f"{faults} findings")
    if unproven:
        parts.append(f"{unproven} unproven: the checks cannot tell whether there is a race")
    return ", and ".join(parts) or "no findings"


def _forward(process: subprocess.Popen[bytes], number: int) -> None:
    """A terminal sends its keys' signals to the command itself."""
    is_from_terminal = (
        number in (signal.SIGINT, signal.SIGQUIT) and sys.stdin.isatty() and os.tcgetpgrp(0) == os.getpgrp()
    )
    if not is_from_terminal:
        process.send_signal(number)
