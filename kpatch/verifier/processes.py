"""Child processes that end when the verifier does, however it ends."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kpatch.process import environment
from kpatch.verifier.startup import SHOW_STACK

QUIET_SECONDS = 5
"""After so long, the user is told what a side is doing."""

_OF_THE_CALLER = ("_", "OLDPWD", "PYTEST_CURRENT_TEST")
_GRACE_SECONDS = 1
# The keeper's input closes when the verifier ends. An interrupt comes first, so that cleanup code can run.
_KEEPER = f'read _; kill -INT "-$1" && sleep {_GRACE_SECONDS} && kill -KILL "-$1"'
_TAIL_BYTES = 1500


def side_environment() -> dict[str, str]:
    """Whatever is applied or emulated here must reach neither side."""
    variables = environment.without_recipes()
    for name in (environment.EMULATE, *_OF_THE_CALLER):
        variables.pop(name, None)
    return variables


class Child:
    """A command in a process group of its own, with its output in a file."""

    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        folder: str | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it.)
        self.process = subprocess.Popen(
            command,
            env=variables,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            pass_fds=descriptors,
            start_new_session=True,
        )
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, "sh", str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def output_size(self) -> int:
        return os.fstat(self._output.fileno()).st_size

    def tail(self, since: int = 0) -> str:
        """The last lines that it has printed."""
        start = max(since, self.output_size() - _TAIL_BYTES)
        text = os.pread(self._output.fileno(), _TAIL_BYTES, start).decode(errors="replace")
        if start > since:
            text = text.partition("\n")[2]
        return text.strip()

    def ending(self) -> str:
        status = self.process.wait()
        if status < 0:
            return f"was killed by {signal.Signals(-status).name}"
        return f"exited with {status}"

    def describe_hang(self, seconds: float) -> str:
        """With where its Python is, innermost first."""
        printed = self.output_size()
        self.process.send_signal(SHOW_STACK)
        time.sleep(0.3)
        text = os.pread(self._output.fileno(), _TAIL_BYTES, printed).decode(errors="replace")
        headline = f"it hangs: no progress in {seconds:.0f} s, a limit that `--timeout` sets"
        own_folder = os.path.dirname(__file__)  # The tracer's frames come on top of the line that it is told of.
        lines = [line for line in text.splitlines() if own_folder not in line]
        return "\n".join([headline, *lines[:4]])

    def clock(self) -> float:
        """Seconds, less those that it has spent waiting for a free core: a busy machine must not look like a hang."""
        waited = 0.0
        with contextlib.suppress(OSError), open(f"/proc/{self.process.pid}/schedstat") as file:
            waited = int(file.read().split()[1]) / 1e9
        return time.monotonic() - waited

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self.process.pid, signal.SIGINT)
            self.process.wait(_GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._keeper.kill()
        self._keeper.communicate()
        self._output.close()


@dataclass(frozen=True)
class Patience:
    """How long a side may go without a sign of life."""

    seconds: float
    is_gpu: bool

    def beside(self, original_seconds: float | None) -> float:
        """The original's time says what to expect, except on a GPU, where a patch may cause a build of minutes."""
        if original_seconds is None or self.is_gpu:
            return self.seconds
        return min(self.seconds, 60 + 10 * original_seconds)
