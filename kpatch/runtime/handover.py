"""Carries the applied recipes to child processes as they were when they were applied."""

import contextlib
import marshal
import os
import site
from collections.abc import Sequence
from typing import NamedTuple

from kpatch import cache
from kpatch.process import environment

VARIABLE = "KPATCH_PARENT"
"""The digest of KPATCH, that of the recipes, and the file that holds the handover, with colons in between."""

_BOOTSTRAP = os.path.join(os.path.dirname(__file__), "bootstrap")
_PTH_FILE = "zz-kpatch.pth"
_MARSHAL_VERSION = 2  # Every Python reads it, and equal values give equal bytes.


class Handover(NamedTuple):
    requested: tuple[str, ...]
    files: dict[str, bytes]
    """Each recipe, and what was read beside it."""
    included: dict[str, tuple[str, ...]]
    """For each recipe, those that it includes."""
    modules: tuple[str, ...]
    """Every module that the recipes looked for."""
    ancestors: tuple[str, ...] = ()

    def packed(self) -> bytes:
        """Without the ancestors, which differ from run to run."""
        return marshal.dumps((self.requested, self.files, self.included, self.modules), _MARSHAL_VERSION)

    @classmethod
    def unpacked(cls, content: bytes) -> "Handover":
        return cls(*marshal.loads(content))

    @property
    def digest(self) -> str:
        """Of the recipes alone, so that it is the same wherever their targets are."""
        return cache.digest(sorted((path, cache.digest(content)) for path, content in self.files.items()))


def encode(paths: Sequence[str]) -> str:
    """As a value of KPATCH."""
    return ",".join(path.replace("%", "%25").replace(",", "%2C") for path in paths)


def decode(value: str) -> list[str]:
    names = filter(None, map(str.strip, value.split(",")))
    return [name.replace("%2C", ",").replace("%25", "%") for name in names]


def variables(handover: Handover) -> dict[str, str]:
    """The environment that makes new interpreters apply the same."""
    if not handover.requested:
        return {"KPATCH": ""} if environment.own_value("KPATCH") else {}  # The user's own have been reverted.
    recipes = encode(handover.requested)
    parent = f"{cache.digest(recipes)}:{handover.digest}:{_stored(handover)}"
    values = {"KPATCH": recipes, VARIABLE: parent}
    if not _has_start_up_hook():
        values["PYTHONPATH"] = with_bootstrap(environment.own_value("PYTHONPATH"))
    return values


def _has_start_up_hook() -> bool:
    folders = [*site.getsitepackages(), site.USER_SITE or ""]
    return any(os.path.exists(os.path.join(folder, _PTH_FILE)) for folder in folders)


def with_bootstrap(python_path: str | None) -> str:
    """A value of PYTHONPATH by which a Python without kpatch's .pth file finds the start-up hook."""
    others = [entry for entry in (python_path or "").split(os.pathsep) if entry and entry != _BOOTSTRAP]
    return os.pathsep.join([_BOOTSTRAP, *others])


def _stored(handover: Handover) -> str:
    """Empty if there is no room. Children then read the recipes again, and check them against the digest."""
    content = handover.packed()
    name = cache.digest(content)
    with contextlib.suppress(OSError):
        folder = cache.filled_folder(f"handover-{name}", lambda folder: cache.ensure_file(f"{folder}/{name}", content))
        return f"{folder}/{name}"
    return ""


def from_parent() -> Handover | None:
    """None unless KPATCH is as a parent left it, and its file is in reach, which on another machine it is not."""
    _, _, path = _parents_value().partition(":")
    with contextlib.suppress(OSError), open(path, "rb") as file:
        content = file.read()
        if cache.digest(content) == os.path.basename(path):
            return Handover.unpacked(content)
    return None


def parents_digest() -> str:
    """That of the recipes that a parent applied; empty unless KPATCH is as it left it."""
    digest, _, _ = _parents_value().partition(":")
    return digest


def _parents_value() -> str:
    recipes, _, rest = os.environ.get(VARIABLE, "").partition(":")
    return rest if recipes == cache.digest(os.environ.get("KPATCH", "")) else ""
