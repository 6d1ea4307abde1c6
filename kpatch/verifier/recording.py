"""Records the memory around one call: what it was given, what it returned, and what else it wrote."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

from kpatch.libraries.launches import Launch, Memory
from kpatch.verifier import values
from kpatch.verifier.observations import RETURNED
from kpatch.verifier.snapshots import Snapshot, Store, Text


class Recording:
    def __init__(self, store: Store, arguments: object, surroundings: Mapping[str, object] | None = None) -> None:
        """`surroundings` are the function's globals and closure, whose arrays count only if the call changes them."""
        self._store = store
        self._arguments = arguments
        self._leaves = dict(values.leaves(arguments))
        self.inputs = store.describe(self._leaves.items())
        self._others = {name: value for name, value in (surroundings or {}).items() if values.is_array(value)}
        self._others_before = store.describe(self._others.items())

    def note_pointers(self, launch: Launch) -> None:
        """An argument that is a bare address stands for the memory behind it, which only a launch reveals."""
        for name, leaf in self._leaves.items():
            for memory in launch.memory:
                if _points_into(leaf, memory):
                    self.inputs[name] = Text("an address")
                    self.add_memory(f"the memory at {name}", memory)

    def add_memory(self, name: str, memory: Memory) -> None:
        if memory.tensor is not None and name not in self._others:
            self._others[name] = memory.tensor
            described = self._store.describe([(name, memory.tensor)])
            self._others_before.update(described)
            self.inputs.update(described)

    def outputs(self, result: object) -> Snapshot:
        outputs = self._store.keep(values.leaves(result, RETURNED))
        leaves = dict(values.leaves(self._arguments))
        for name in self._leaves.keys() - leaves.keys():
            outputs[name] = Text("removed")
        before = {**self.inputs, **self._others_before}
        for name, value in {**leaves, **self._others}.items():
            if before.get(name) == Text("an address"):
                continue
            after = self._store.keep_changed(value, before.get(name))
            if after != before.get(name):
                outputs[_apart_from_result(name)] = after
        return outputs


def is_returned(name: str) -> bool:
    return name == RETURNED or name.startswith((f"{RETURNED}.", f"{RETURNED}["))


def _apart_from_result(name: str) -> str:
    if is_returned(name):
        return f"the argument {name}"
    return name


def _points_into(leaf: Any, memory: Memory) -> bool:
    candidates = [leaf]
    if values.is_list_of_numbers(leaf):
        candidates = leaf
    elif values.is_code(leaf) and not callable(leaf):  # FlyDSL wraps a pointer or a tensor in an object of its own.
        candidates = [_address(member) for member in getattr(leaf, "__dict__", {}).values()]
    return any(type(each) is int and memory.address <= each < memory.address + memory.size for each in candidates)


def _address(value: Any) -> object:
    if isinstance(value, ctypes.c_void_p):
        return value.value
    if values.is_tensor(value):
        return value.untyped_storage().data_ptr() + value.storage_offset() * value.element_size()
    return value
