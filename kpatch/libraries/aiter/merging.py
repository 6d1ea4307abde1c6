"""Keeps aiter's own merging of tables inside one process, while kpatch verifies or emulates.

aiter writes the result to a fixed path, which a server or another version of aiter may be reading. On a duplicate row
it also rewrites the files that it merges.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from typing import Any

from kpatch import cache

CORE = "aiter.jit.core"
_SHARED_FOLDER = "/tmp/aiter_configs/"


def make_private() -> None:
    """Call it once `CORE` has been imported."""
    owner: Any = getattr(sys.modules[CORE], "AITER_CONFIG", None)
    merge = getattr(owner, "update_config_files", None)
    if not merge or _SHARED_FOLDER not in merge.__code__.co_consts:
        return
    folder = cache.temporary_folder("aiter-tables")
    constants = list(merge.__code__.co_consts)
    constants[constants.index(_SHARED_FOLDER)] = folder
    merge.__code__ = merge.__code__.replace(co_consts=tuple(constants))

    def merge_copies(configs: Any, file_path: str, merge_name: str) -> str:
        paths = (file_path or "").split(os.pathsep)
        if len(paths) > 1:  # A single file is never rewritten.
            copies = [shutil.copy(path, tempfile.mkdtemp(dir=folder)) for path in paths if os.path.exists(path)]
            file_path = os.pathsep.join(copies)
        return merge(configs, file_path, merge_name)

    owner.update_config_files = merge_copies
