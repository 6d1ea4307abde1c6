"""Keeps aiter's builds of HIP and CK modules from leaving anything behind, while kpatch verifies on a GPU."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from typing import Any

from kpatch import cache
from kpatch.process.after_import import when_imported

_LOCK_MODULES = ("file_baton", "aiter.jit.utils.file_baton")  # aiter imports one file under both names.
_REMOVE_UNLESS_RELEASED = 'read released || rm -f -- "$1"'


def contain(source: str | None) -> None:
    """Call it before aiter is imported. `source` is the checkout that is used in the place of an installed aiter."""
    for name in _LOCK_MODULES:
        when_imported(name, functools.partial(_tie_locks_to_process, name))
    if source and os.path.isdir(os.path.join(source, "aiter")):
        _build_outside(source)


def _build_outside(checkout: str) -> None:
    folder = cache.private_folder(f"aiter-build-{cache.digest(_native_sources(checkout))}")
    os.environ.setdefault("AITER_JIT_DIR", os.path.join(folder, "jit"))
    os.environ.setdefault("FLYDSL_RUNTIME_CACHE_DIR", os.path.join(folder, "flydsl"))
    if not os.path.isdir(os.path.join(checkout, "3rdparty", "HipKittens")):  # aiter would clone it to there.
        os.environ.setdefault("HIP_KITTENS_DIR", os.path.join(folder, "HipKittens"))


def _native_sources(checkout: str) -> list[tuple[str, int]]:
    """aiter never rebuilds a module that it finds, so each state of the C++ needs a folder of its own."""
    files = []
    for folder, _, names in os.walk(os.path.join(os.path.realpath(checkout), "csrc")):
        for name in names:
            path = os.path.join(folder, name)
            if not name.endswith(".pyc"):
                files.append((path, os.lstat(path).st_mtime_ns))
    return sorted(files)


def _tie_locks_to_process(module: str) -> None:
    """aiter's lock is a file that outlives a killed builder, and up to v0.1.14 later builders wait for it for ever.

    While the lock is held, a shell outside this process group waits on a pipe. However this process ends, the pipe
    closes and the shell removes the file.
    """
    lock_class = sys.modules[module].FileBaton
    try_acquire, release = lock_class.try_acquire, lock_class.release
    removers: dict[str, subprocess.Popen[bytes]] = {}

    def acquire_with_remover(lock: Any) -> bool:
        if not try_acquire(lock):
            return False
        command = ["/bin/sh", "-c", _REMOVE_UNLESS_RELEASED, "sh", lock.lock_file_path]
        removers[lock.lock_file_path] = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        return True

    def release_and_dismiss(lock: Any) -> None:
        remover = removers.pop(lock.lock_file_path, None)
        if remover:
            remover.communicate(b"released\n")
        release(lock)

    lock_class.try_acquire, lock_class.release = acquire_with_remover, release_and_dismiss
