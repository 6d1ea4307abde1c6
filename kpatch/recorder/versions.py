"""Two trees of sources, as the merge reads them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence

from kpatch.recorder.layout import module_name, package_path
from kpatch.rewrite.source import decode
from kpatch.sources.folders import Checkout


class Versions:
    """An old tree and a target. Paths begin with the top package's folder."""

    def __init__(
        self,
        old: Checkout,
        target: Checkout,
        changed_names: Callable[[], Sequence[str]] = list,
        old_texts: Mapping[str, str] | None = None,
    ) -> None:
        """`changed_names` lists the files that differ, from the trees' root. `old_texts` stand in for old files."""
        self.old = old
        self.target = target
        self._changed_names = functools.cache(changed_names)
        self._old_texts = old_texts or {}

    def old_text(self, path: str) -> str | None:
        if path in self._old_texts:
            return self._old_texts[path]
        return _text(self.old, path)

    def target_text(self, path: str) -> str | None:
        return _text(self.target, path)

    def changed_paths(self) -> list[str]:
        paths = [package_path(name, self.target) for name in self._changed_names()]
        return list(filter(module_name, paths))

    def with_old_text(self, path: str, text: str) -> Versions:
        return Versions(self.old, self.target, self._changed_names, {**self._old_texts, path: text})


def path_of(module: str, file: str) -> str:
    """The merge's path for a module that was found in a file."""
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py" if os.path.basename(file) == "__init__.py" else f"{stem}.py"


def _text(tree: Checkout, path: str) -> str | None:
    module = module_name(path)
    if module is None:
        return None
    file = tree.find(module)
    if file is None or path_of(module, file) != path:
        return None
    return decode(tree.read(file))
