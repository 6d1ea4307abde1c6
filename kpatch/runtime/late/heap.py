"""Finds what the defs of running modules have made, wherever a decorator or another module has put it."""

from __future__ import annotations

import bisect
import functools
import inspect
import os
from collections import defaultdict
from collections.abc import Mapping
from types import CodeType, FunctionType

from kpatch import cache
from kpatch.process.modules import Namespace
from kpatch.rewrite import difference
from kpatch.rewrite.rendered import RenderedFile
from kpatch.rewrite.source import Source, decode, read_source
from kpatch.sources.folders import Sources
from kpatch.support import routing
from kpatch.support.launches import objects_of

Cache = functools._lru_cache_wrapper


class Made:
    """The objects of one def. There are several after a reload, or if the file is imported under two names."""

    def __init__(self) -> None:
        self.functions: list[FunctionType] = []
        self.kernels: list[object] = []
        self.caches: list[Cache[object]] = []
        self.inner_caches: list[Cache[object]] = []
        """Those of the functions that its calls have made."""

    def add(self, made: object) -> None:
        if isinstance(made, FunctionType):
            self.functions.append(made)
        elif isinstance(made, Cache):
            self.caches.append(made)
        else:
            self.kernels.append(made)


class Heap:
    """One look at every function, cache and kernel. It takes some 0.1 s once torch is imported."""

    def __init__(self, served: Mapping[str, RenderedFile]) -> None:
        self._served = served
        self.kernels: list[object] = []
        self._by_file: dict[str, list[object]] = defaultdict(list)
        for each in objects_of(lambda kind: kind in (FunctionType, Cache) or routing.kernel_form(kind) is not None):
            if type(each) is FunctionType:  # Nearly all are.
                self._by_file[each.__code__.co_filename].append(each)
                continue
            if not isinstance(each, Cache):
                self.kernels.append(each)
            if function := _function_in(each):
                self._by_file[function.__code__.co_filename].append(each)
        self._files: dict[str, list[str]] = defaultdict(list)
        for filename in self._by_file:
            self._files[os.path.basename(filename)].append(filename)
        self._installed_file = functools.cache(cache.installed_file)
        self.source_of = functools.cache(self._source_of)
        self.made_in = functools.cache(self._made_in)

    def _source_of(self, filename: str) -> Source:
        """The text that code of this file name was compiled from."""
        file = self._served.get(filename)
        return read_source(decode(file.content if file else Sources().read(filename)), filename)

    def _filenames_of(self, real: str) -> list[str]:
        filenames = []
        for name in {os.path.basename(each) for each in (real, *self._served)}:
            filenames += [each for each in self._files.get(name, ()) if self._installed_file(each) == real]
        return filenames

    def namespaces_of(self, real: str) -> list[Namespace]:
        """The globals of each module that has run a file, in `sys.modules` or not."""
        found = {}
        for filename in self._filenames_of(real):
            for each in self._by_file[filename]:
                if not isinstance(each, FunctionType):
                    continue
                namespace = each.__globals__
                if self._installed_file(namespace.get("__file__") or filename) == real:
                    found[id(namespace)] = namespace
        return list(found.values())

    def made_by(self, real: str, key: str) -> Made:
        return self.made_in(real).get(key, Made())

    def _made_in(self, real: str) -> Mapping[str, Made]:
        """By the key of each def."""
        made: dict[str, Made] = defaultdict(Made)
        for filename in self._filenames_of(real):
            nodes = difference.functions_of(self.source_of(filename))
            keys, first_lines = list(nodes), list(map(difference.first_line_of, nodes.values()))
            for each in self._by_file[filename]:
                function = _function_in(each)
                assert function
                code = function.__code__
                index = bisect.bisect_right(first_lines, code.co_firstlineno) - 1
                if index < 0:
                    continue
                key = keys[index]
                if _is_code_of(code, nodes[key], is_kernel=routing.kernel_form(type(each)) is not None):
                    made[key].add(each)
                elif isinstance(each, Cache) and code.co_firstlineno <= (nodes[key].end_lineno or 0):
                    made[key].inner_caches.append(each)
        return made


def _function_in(made: object) -> FunctionType | None:
    """What a def made, given that or the cache or kernel that holds it."""
    function = made
    if form := routing.kernel_form(type(made)):
        function = vars(made).get("_original_func") or vars(made).get(form.function)
    elif isinstance(made, Cache):
        function = inspect.unwrap(made)
        function = getattr(function, "__func__", function)
    return function if isinstance(function, FunctionType) else None


def _is_code_of(code: CodeType, node: difference.Function, is_kernel: bool) -> bool:
    if code.co_name != node.name:
        return False
    first = difference.first_line_of(node)
    if is_kernel:  # FlyDSL compiles it anew, without its decorators.
        return first <= code.co_firstlineno <= node.body[0].lineno
    return code.co_firstlineno == first
