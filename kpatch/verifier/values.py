"""Finds the tensors and plain values inside arguments and results, at any depth."""

from __future__ import annotations

import copy
import ctypes
import enum
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

SCALARS = (type(None), bool, int, float, str)

_MAX_DEPTH = 100
# Objects of these packages are kernels, streams and the like: they hold code or handles, and no results.
_MACHINERY = ("flydsl", "logging", "threading", "_thread", "_pytest")
_WITHOUT_PARTS = (*SCALARS, complex, bytes, bytearray, enum.Enum, set, frozenset)


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "Tensor", ()))


def is_ndarray(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray) and not value.dtype.hasobject


def is_array(value: object) -> bool:
    return is_tensor(value) or is_ndarray(value)


def is_code(value: object) -> bool:
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return True
    package = package_of(value)
    if package in ("triton", "functools"):  # Triton also has objects that hold a tensor or settings.
        return callable(value) or hasattr(type(value), "run")
    return package in _MACHINERY


def package_of(value: object) -> str:
    """Of a class, or of an object's class."""
    kind = value if isinstance(value, type) else type(value)
    return str(kind.__module__).partition(".")[0]


def is_list_of_numbers(value: object) -> bool:
    if not isinstance(value, (list, tuple)) or hasattr(value, "_fields"):
        return False
    return {type(item) for item in value} in ({int}, {float})


def leaves(value: object, name: str = "") -> Iterator[tuple[str, Any]]:
    """Everything in containers and objects that has no parts of its own, each with a name such as `output.y[0]`."""
    yield from _leaves(value, name, ancestors=())


def _leaves(value: object, name: str, ancestors: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if id(value) in ancestors:  # Its parts are already on their way.
        return
    own_parts = parts(value, name) if len(ancestors) < _MAX_DEPTH else []
    if not own_parts:
        yield name or "the input", value
    for part_name, part in own_parts:
        yield from _leaves(part, part_name, (*ancestors, id(value)))


def parts(value: Any, name: str) -> list[tuple[str, object]]:
    if isinstance(value, _WITHOUT_PARTS) or is_array(value) or is_code(value) or is_list_of_numbers(value):
        return []
    if isinstance(value, Mapping):
        return [(_member_name(name, key), item) for key, item in value.items()]
    if isinstance(value, (list, tuple, deque)):
        return [(f"{name}[{index}]", item) for index, item in enumerate(value)]
    if type(value).__name__ == "ndarray":  # Of objects, since one of numbers is a leaf.
        return [(f"{name}[{index}]", item) for index, item in enumerate(value.flat)]
    if isinstance(value, ctypes.c_void_p):
        return [(name, value.value)]
    return [(_member_name(name, key), item) for key, item in _attributes(value).items()]


def _member_name(owner: str, key: object) -> str:
    if not isinstance(key, str) or not key.isidentifier():
        return f"{owner}[{key!r}]"
    if not owner:
        return key
    return f"{owner}.{key}"


def _attributes(value: object) -> dict[str, object]:
    attributes = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, member in vars(base).items():
            if "__slots__" in vars(base) and inspect.ismemberdescriptor(member) and hasattr(value, name):
                attributes[name] = getattr(value, name)
    return attributes


def copied(value: T, transfer: Callable[[Any], Any] = lambda tensor: tensor.clone()) -> T:
    """A copy with no array in common. `transfer` copies a tensor, perhaps to another device."""
    replacements: dict[int, Any] = {}
    storages: dict[int, Any] = {}
    for _, leaf in leaves(value):
        if is_tensor(leaf):
            replacements[id(leaf)] = _copied_tensor(leaf, transfer, storages)
        elif is_ndarray(leaf) or isinstance(leaf, (list, dict, set, bytearray)):
            replacements[id(leaf)] = copy.deepcopy(leaf)
    return rebuilt(value, replacements)


def rebuilt(value: T, replacements: dict[int, Any]) -> T:
    """New containers with the same leaves, but for those that are replaced. They go by their ids."""
    kept = {id(leaf): leaf for _, leaf in leaves(value)}
    return copy.deepcopy(value, {**kept, **replacements})


def is_strided(tensor: Any) -> bool:
    return bool(tensor.layout == sys.modules["torch"].strided and not tensor.is_quantized and tensor.numel())


def _copied_tensor(tensor: Any, transfer: Callable[[Any], Any], storages: dict[int, Any]) -> Any:
    """Views of one storage stay views of one storage, with their strides and offsets."""
    if not is_strided(tensor):
        return transfer(tensor)
    address = tensor.untyped_storage().data_ptr()
    if address not in storages:
        storages[address] = transfer(storage_bytes(tensor))
    whole_elements = len(storages[address]) // tensor.element_size() * tensor.element_size()
    elements = storages[address][:whole_elements].view(tensor.dtype)
    result = elements.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    vars(result).update(vars(tensor))  # aiter marks shuffled weights with an attribute.
    return result.requires_grad_(tensor.requires_grad)


def storage_bytes(tensor: Any) -> Any:
    """All the memory that a tensor is a view of, as a tensor of bytes."""
    import torch

    storage = tensor.untyped_storage()
    with torch._C.DisableTorchFunction():
        return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
