"""Carries what is applied to child processes, and applies it there at start-up."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Sequence
from typing import Any

from kpatch.errors import KpatchError, printable
from kpatch.process import environment
from kpatch.recipe import catalog
from kpatch.runtime.adapters import adapter

BOOTSTRAP = os.path.join(os.path.dirname(__file__), "bootstrap")
_PTH_FILE = "zz-kpatch.pth"
_is_started = False
_is_child = "KPATCH_PARENT" in os.environ
_process = os.getpid()


def is_root() -> bool:
    return not _is_child and os.getpid() == _process


def encode(paths: Sequence[str]) -> str:
    return ",".join(path.replace("%", "%25").replace(",", "%2C") for path in paths)


def with_bootstrap(python_path: str | None) -> str:
    """A PYTHONPATH on which even a Python without kpatch's .pth file finds the start-up hook."""
    others = [entry for entry in (python_path or "").split(os.pathsep) if entry and entry != BOOTSTRAP]
    return os.pathsep.join([BOOTSTRAP, *others])


def variables(requested: Sequence[str]) -> dict[str, str]:
    """The environment that makes new interpreters apply these recipes."""
    if not requested:
        return {"KPATCH": ""} if environment.own_value("KPATCH") else {}
    values = {"KPATCH": encode(requested), "KPATCH_PARENT": "1"}
    folders = [*site.getsitepackages(), site.USER_SITE or ""]
    if not any(os.path.exists(os.path.join(folder, _PTH_FILE)) for folder in folders):
        values["PYTHONPATH"] = with_bootstrap(environment.own_value("PYTHONPATH"))
    return values


def start() -> None:
    """Apply $KPATCH. Python would print an exception from here and run on unpatched, so a failure ends the process."""
    global _is_started
    if _is_started or _is_kpatch_itself():
        return
    _is_started = True
    names = [name.strip().replace("%2C", ",").replace("%25", "%") for name in os.environ.get("KPATCH", "").split(",")]
    try:
        if paths := [catalog.locate(name) for name in names if name]:
            inherit(paths)
        if os.environ.get(environment.EMULATE):
            adapter("emulation").start_from_environment()
    except BaseException as error:
        reason = str(error) if isinstance(error, KpatchError) else f"{type(error).__name__}: {error}"
        print(
            f"kpatch: error: {printable(reason)}\n  KPATCH={printable(os.environ.get('KPATCH', ''))}",
            file=sys.stderr,
            flush=True,
        )
        os._exit(getattr(error, "exit_code", 1))


def _is_kpatch_itself() -> bool:
    """The commands must work in a shell where KPATCH names a drifted recipe."""
    command = sys.orig_argv[1:3]
    return command == ["-m", "kpatch"] or (bool(command) and os.path.basename(command[0]) == "kpatch")


def inherit(paths: list[str]) -> None:
    from kpatch.runtime.session import SESSION

    SESSION.move(lambda _: list(dict.fromkeys(paths)), may_be_absent=True)


class _Inheritance:
    """Unpickled first of all in a child of `multiprocessing`. A fork server's environment is that of its own start."""

    def __reduce__(self) -> tuple[Any, ...]:
        from kpatch.runtime.session import SESSION

        return _inherit_in_worker, (SESSION.requested,)


def _inherit_in_worker(paths: list[str]) -> None:
    global _is_child
    _is_child = True
    inherit(paths)


def follow_multiprocessing() -> None:
    spawn: Any = sys.modules["multiprocessing.spawn"]
    stock = spawn.get_preparation_data
    if stock.__module__ != __name__:
        spawn.get_preparation_data = lambda name: {**stock(name), "kpatch": _Inheritance()}
