"""Applies KPATCH as Python starts."""

from __future__ import annotations

import os
import sys

from kpatch.errors import DriftError, KpatchError, printable
from kpatch.process import environment

_is_started = False


def start() -> None:
    """Python would print an exception from here and run on unpatched, so a failure ends the process."""
    global _is_started
    if _is_started or _is_kpatch_itself():
        return
    _is_started = True
    try:
        environment.take_over_inherited()
        if os.environ.get("KPATCH"):
            _apply()
        else:
            environment.assign({})
        if os.environ.get(environment.EMULATE):
            from kpatch.libraries import emulation

            emulation.start_from_environment()
    except BaseException as error:
        reason = str(error) if isinstance(error, KpatchError) else f"{type(error).__name__}: {error}"
        message = f"kpatch: error: {reason}\n  KPATCH={os.environ.get('KPATCH', '')}"
        print(printable(message), file=sys.stderr, flush=True)
        os._exit(getattr(error, "exit_code", 1))


def _apply() -> None:
    from kpatch.recipe import catalog
    from kpatch.runtime import handover
    from kpatch.runtime.session import SESSION

    variables = dict(os.environ)
    if given := handover.from_parent():
        SESSION.inherit(given)
    else:
        expected = handover.parents_digest()
        paths = [catalog.locate(name) for name in handover.decode(os.environ["KPATCH"])]
        SESSION.move(lambda _: paths, may_be_absent=True)
        if expected and SESSION.handover().digest != expected:
            raise DriftError("a recipe has changed since the parent of this process applied it; start that again")
    SESSION.installer.start_script_patched(variables)


def _is_kpatch_itself() -> bool:
    """The commands must work in a shell where KPATCH names a drifted recipe."""
    command = sys.orig_argv[1:3]
    return command == ["-m", "kpatch"] or (bool(command) and os.path.basename(command[0]) == "kpatch")
