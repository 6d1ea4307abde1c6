"""A mirror is a folder in the cache that stands for the root of the file system. In it each patched file is real,
and all around it are links to what is installed, so that a module finds its neighbours through `__file__`."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kpatch import cache
from kpatch.errors import KpatchError
from kpatch.rewrite.rendered import RenderedFile, import_root
from kpatch.sources.folders import LAYOUTS, Sources

if TYPE_CHECKING:
    from kpatch.changes.interface import DataFile

# aiter builds into this folder. It has to stay a link, so that what is built there is neither lost nor built again.
_BUILD_FOLDERS = (os.path.join("aiter", "jit"),)


class MirroredFile:
    def __init__(self, path: str, content: bytes, top: str, digest: str = "") -> None:
        self.path = path
        self.content = content
        self.top = top
        """The highest folder above it that has links."""
        self.digest = digest or cache.digest(content)


class Mirror:
    """It is written when it is first needed: most helper processes never import a target."""

    def __init__(self, entries: Sequence[MirroredFile]) -> None:
        self._entries = entries
        self._root = ""

    def path_of(self, installed: str) -> str:
        if not self._root or not os.path.exists(self._root + installed):
            self._root = self._write()
        return self._root + installed

    def _write(self) -> str:
        name = cache.digest([(entry.path, entry.digest, entry.top) for entry in self._entries])
        try:
            folder = cache.filled_folder(f"mirror-{name}", self._fill)
        except OSError as error:
            raise KpatchError(
                f"cannot write the patched {self._entries[0].path}: {error.strerror}\n"
                "  set KPATCH_CACHE_DIR to a folder that has room"
            ) from None
        return os.path.join(folder, cache.MIRROR_ROOT)

    def _fill(self, folder: str) -> None:
        root = os.path.join(folder, cache.MIRROR_ROOT)
        linked = set()
        for entry in self._entries:  # Before any link is made, so that no file is ever written through one
            cache.ensure_file(root + entry.path, entry.content)
            parent = entry.path
            while parent != entry.top and parent != os.sep:
                parent = os.path.dirname(parent)
                linked.add(parent)
        for installed in filter(os.path.isdir, linked):
            for name in set(os.listdir(installed)) - {"__pycache__", *os.listdir(root + installed)}:
                with contextlib.suppress(FileExistsError):  # Another process is at it too.
                    os.symlink(os.path.join(installed, name), os.path.join(root + installed, name))


def entry_of(file: RenderedFile) -> MirroredFile:
    root = import_root(file.module, file.path)
    if b"__file__" in file.content or file.path.endswith("__init__.py"):  # Others look at a package's file too.
        top = _with_neighbours(root)
    else:
        top = os.path.join(root, os.path.relpath(file.path, root).split(os.sep)[0])
    return MirroredFile(file.path, file.content, top, file.digest)


def entries_of(data: Sequence["DataFile"]) -> list[MirroredFile]:
    """The files, with copies of the modules that, through `..` or a link, would find the installed ones."""
    sources = Sources()
    entries = []
    for package in dict.fromkeys(file.package for file in data):
        folder = sources.folder(package) or os.sep
        top = _with_neighbours(os.path.dirname(folder))
        entries += [MirroredFile(file.path, file.content, top) for file in data if file.package == package]
        for path in _modules_in(folder):
            content = sources.read(path)
            if b"__file__" in content or path == os.path.join(folder, "__init__.py"):
                entries.append(MirroredFile(path, content, top))
    return entries


def _with_neighbours(root: str) -> str:
    """The folder in which a package may look for files outside itself, as aiter does for `csrc`."""
    return os.path.dirname(root) if os.path.basename(root) in LAYOUTS else root


def _modules_in(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        if parent.endswith(_BUILD_FOLDERS):
            folders.clear()
            continue
        yield from (os.path.join(parent, name) for name in sorted(names) if name.endswith(".py"))
