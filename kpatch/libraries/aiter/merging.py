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
    owner: Any = getattr(sys.modules[CORE], "AITER_CONFIG", None)
    merge = getattr(owner, "update_config_files", None)
    if not merge or _SHARED_FOLDER not in merge.__code__.co_consts:
        return
    folder, code = cache.temporary_folder("aiter-tables"), merge.__code__
    merge.__code__ = code.replace(
        co_consts=tuple(folder if each == _SHARED_FOLDER else each for each in code.co_consts)
    )

    def merge_copies(configs: Any, file_path: str, merge_name: str) -> str:
        paths = (file_path or "").split(os.pathsep)
        if len(paths) > 1:
            copies = [shutil.copy(path, tempfile.mkdtemp(dir=folder)) for path in paths if os.path.exists(path)]
            file_path = os.pathsep.join(copies)
        return merge(configs, file_path, merge_name)

    owner.update_config_files = merge_copies
