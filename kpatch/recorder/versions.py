"""Two trees of sources, as the merge reads them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from kpatch.recipe.model import Patch
from kpatch.recorder.layout import module_name, module_path, package_path
from kpatch.rewrite import difference
from kpatch.rewrite.source import decode, read_source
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

    def target_function(self, patch: Patch) -> difference.Function | None:
        """The function that a patch names, if the target has it."""
        file = self.target.find(patch.module)
        if file is None:
            return None
        source = read_source(decode(self.target.read(file)), file)
        return difference.functions_of(source).get(patch.function or "")

    def changed_paths(self) -> list[str]:
        """The Python files that differ, or that only one of the trees has."""
        paths = [package_path(name, self.target) for name in self._changed_names()]
        return list(filter(module_name, paths))

    def with_old_text(self, path: str, text: str) -> Versions:
        return Versions(self.old, self.target, self._changed_names, {**self._old_texts, path: text})


def _text(tree: Checkout, path: str) -> str | None:
    module = module_name(path)
    if module is None:
        return None
    file = tree.find(module)
    if file is None or module_path(module, file) != path:
        return None
    return decode(tree.read(file))
