"""Finds what the defs of running modules have made, wherever a decorator or another module has put it."""

from __future__ import annotations

import functools
import inspect
import os
from collections import defaultdict
from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any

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
        self.kernels: list[Any] = []
        self.caches: list[Any] = []


class Heap:
    """One look at every object. It takes some 50 ms once torch is imported."""

    def __init__(self, served: Mapping[str, RenderedFile]) -> None:
        self._served = served
        self._by_file: dict[str, list[tuple[Any, FunctionType]]] = defaultdict(list)
        for each in objects_of(lambda kind: kind in (FunctionType, Cache) or routing.kernel_form(kind) is not None):
            function = _function_in(each)
            if isinstance(function, FunctionType):
                self._by_file[function.__code__.co_filename].append((each, function))
        self._files: dict[str, list[str]] = defaultdict(list)
        for filename in self._by_file:
            self._files[os.path.basename(filename)].append(filename)
        self._real_path = functools.cache(real_path_of)
        self.source_of = functools.cache(self._source_of)
        self.made_in = functools.cache(self._made_in)

    def _source_of(self, filename: str) -> Source:
        """The text that code of this file name was compiled from."""
        file = self._served.get(filename)
        return read_source(decode(file.content if file else Sources().read(filename)), filename)

    def _filenames_of(self, real: str) -> list[str]:
        names = {os.path.basename(real), *(os.path.basename(each) for each in self._served)}
        return [each for name in names for each in self._files.get(name, ()) if self._real_path(each) == real]

    def namespaces_of(self, real: str) -> list[Namespace]:
        """The globals of each module that has run a file, in `sys.modules` or not."""
        found = {}
        for filename in self._filenames_of(real):
            for each, function in self._by_file[filename]:
                namespace = function.__globals__
                if each is function and self._real_path(namespace.get("__file__") or filename) == real:
                    found[id(namespace)] = namespace
        return list(found.values())

    def _made_in(self, real: str) -> Mapping[str, Made]:
        """By the key of each def."""
        made: dict[str, Made] = defaultdict(Made)
        for filename in self._filenames_of(real):
            keys_by_name: dict[str, dict[str, difference.Function]] = defaultdict(dict)
            for key, node in difference.functions_of(self.source_of(filename)).items():
                keys_by_name[node.name][key] = node
            for each, function in self._by_file[filename]:
                code = function.__code__
                is_kernel = routing.kernel_form(type(each)) is not None
                for key, node in keys_by_name.get(code.co_name, {}).items():
                    if _is_code_of(code, node, is_kernel):
                        _list_for(each, made[key]).append(each)
        return made


def real_path_of(filename: str) -> str:
    return os.path.realpath(cache.unmirrored(filename))


def _function_in(each: Any) -> object:
    if isinstance(each, FunctionType):
        return each
    form = routing.kernel_form(type(each))
    if form:
        return vars(each).get("_original_func") or vars(each).get(form.function)
    function = inspect.unwrap(each)
    return getattr(function, "__func__", function)


def _is_code_of(code: CodeType, node: difference.Function, is_kernel: bool) -> bool:
    first = difference.first_line_of(node)
    if is_kernel:  # FlyDSL compiles it anew, without its decorators.
        return first <= code.co_firstlineno <= node.body[0].lineno
    return code.co_firstlineno == first


def _list_for(each: object, made: Made) -> list[Any]:
    if isinstance(each, FunctionType):
        return made.functions
    return made.caches if isinstance(each, Cache) else made.kernels
