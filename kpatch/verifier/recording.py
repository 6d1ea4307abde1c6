"""Records the memory around one call: what it was given, what it returned, and what else it wrote."""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Mapping
from dataclasses import replace
from types import CodeType
from typing import Any

from kpatch.libraries.launches import Launch, Memory
from kpatch.verifier import state, values, views
from kpatch.verifier.snapshots import RETURNED, Array, BareAddress, Snapshot, Store, Text, is_returned

_MOST_POINTERS = 1024
"""In a tensor of them, as a grouped GEMM takes."""


class Recording:
    def __init__(self, store: Store, arguments: object, module_state: Mapping[str, Any] | None = None) -> None:
        """The arrays of `module_state` count only if the call changes them."""
        self._store = store
        self._arguments = arguments
        self._leaves = dict(values.leaves(arguments))
        self._others = dict(module_state or {})
        self.state_names = frozenset(self._others)
        self.unseen: list[str] = []
        """The arguments that are addresses of memory which no tensor holds."""
        self._callbacks = _callbacks_among(self._leaves)
        self._handed: Snapshot = {}
        self.inputs = store.describe(self._leaves.items())
        self._before = {**self.inputs, **store.describe(self._beside_the_arguments().items())}

    def note_pointers(self, launch: Launch) -> None:
        """An argument that is a bare address stands for the memory behind it, which only a launch reveals."""
        for name, leaf in self._leaves.items():
            addresses = _addresses_in(leaf)
            for memory in launch.memory:
                inside = [each for each in addresses if memory.address <= each < memory.address + memory.size]
                if inside:
                    self.inputs[name] = self._before[name] = BareAddress()
                    index = f"[{addresses.index(inside[0])}]" if len(addresses) > 1 else ""
                    self.add_memory(f"the memory at {name}{index}", memory)

    def add_memory(self, name: str, memory: Memory) -> None:
        if memory.tensor is None:
            self.unseen.append(name)
        elif name not in self._others:
            self._others[name] = memory.tensor
            described = self._store.describe([(name, memory.tensor)])
            self._before.update(described)
            self.inputs.update(described)

    def is_callback(self, code: CodeType) -> bool:
        return bool(self._callbacks) and code in self._callbacks

    def note_handed(self, callback: CodeType, arguments: Mapping[str, object]) -> None:
        """The arrays that the call hands to a function of the caller's, which returns nothing, are outputs too."""
        for name, leaf in values.leaves(arguments):
            if values.is_array(leaf):
                place = f"array {len(self._handed) + 1} handed to {self._callbacks[callback]}, as {name}"
                self._handed.update(self._store.keep([(place, leaf)]))

    def places(self, result: object) -> dict[str, Any]:
        """All that may be an output, by the name that it would have."""
        places = dict(values.leaves(result, RETURNED))
        for name, value in {**dict(values.leaves(self._arguments)), **self._beside_the_arguments()}.items():
            places[_apart_from_result(name)] = value
        return places

    def outputs(self, result: object) -> Snapshot:
        before = {_apart_from_result(name): value for name, value in self._before.items()}
        places = self.places(result)
        outputs = dict(self._handed)
        for name, value in places.items():
            if not isinstance(before.get(name), BareAddress):
                after = self._store.keep_changed(value, before.get(name))
                if after != before.get(name):
                    outputs[name] = after
        for name in self._leaves:
            if _apart_from_result(name) not in places:
                outputs[_apart_from_result(name)] = Text("removed")
        self._note_shared_memory(outputs, places)
        return outputs

    def _beside_the_arguments(self) -> dict[str, Any]:
        return {**self._others, **state.behind_methods(self._leaves), **self._around_views()}

    def _around_views(self) -> dict[str, Any]:
        """An argument may be a slice of a larger array, such as a cache, whose other parts a call can overwrite."""
        by_allocation: dict[int, dict[str, views.View]] = {}
        for name, leaf in self._leaves.items():
            if view := views.view_of(leaf):
                by_allocation.setdefault(view.allocation, {})[name] = view
        around = {}
        for named in by_allocation.values():
            if not any(view.is_whole for view in named.values()):
                name = next(iter(named))
                around[f"the memory around {name}"] = views.rest_of_allocation(self._leaves[name], [*named.values()])
        return around

    def _note_shared_memory(self, outputs: Snapshot, places: dict[str, Any]) -> None:
        """A caller who writes to a result must not thereby change an argument, or another result, on one side only."""
        earlier = {name: view for name, leaf in self._leaves.items() if (view := views.view_of(leaf))}
        for name, output in list(outputs.items()):
            view = views.view_of(places[name]) if is_returned(name) else None
            if view is None or not isinstance(output, Array):
                continue
            shared = [other for other in earlier if view.overlaps(earlier[other])]
            if shared:
                outputs[name] = replace(output, layout=f"{output.layout} in the memory of {shared[0]}")
            earlier[name] = view


def _callbacks_among(leaves: Mapping[str, object]) -> dict[CodeType, str]:
    functions = {name: leaf.__func__ if inspect.ismethod(leaf) else leaf for name, leaf in leaves.items()}
    return {function.__code__: name for name, function in functions.items() if inspect.isfunction(function)}


def _apart_from_result(name: str) -> str:
    if is_returned(name):
        return f"the argument {name}"
    return name


def _addresses_in(leaf: Any) -> list[int]:
    """The numbers in an argument that may be addresses."""
    candidates = [leaf]
    if values.is_list_of_numbers(leaf):
        candidates = leaf
    elif values.is_tensor(leaf) and str(leaf.dtype).endswith("int64") and leaf.numel() <= _MOST_POINTERS:
        candidates = leaf.flatten().tolist()
    elif values.is_code(leaf) and not callable(leaf):  # FlyDSL wraps a pointer or a tensor in an object of its own.
        candidates = [_address(member) for member in getattr(leaf, "__dict__", {}).values()]
    return [each for each in candidates if type(each) is int]


def _address(value: object) -> object:
    if isinstance(value, ctypes.c_void_p):
        return value.value
    if view := views.view_of(value):
        return view.allocation + view.offset
    return value
