"""Merges two changes to a list inside one line: of arguments, parameters, entries, elements or operands."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from kpatch.recorder.alignment import ALIKE, align, overlap
from kpatch.recorder.merge.words import is_content, words_of

T = TypeVar("T")
U = TypeVar("U")

DIVISIBLE_EXPRESSIONS = (ast.Call, ast.Attribute, ast.Dict, ast.List, ast.Tuple, ast.Set, ast.BoolOp)
"""Changes to different parts of these can merge. Any other expression is a formula, and one whole."""


class Clash(Exception):
    """Both sides changed the same part."""


class Named(ast.AST):
    """An entry of a dict, or a parameter with its default. `ast` keeps their halves in two lists."""

    _fields = ("key", "value")

    def __init__(self, key: ast.AST | None = None, value: ast.AST | None = None) -> None:
        self.key = key
        self.value = value


@dataclass(frozen=True)
class Sides(Generic[T]):
    """One thing in each of the three versions."""

    old: T
    patched: T
    target: T

    def __iter__(self) -> Iterator[T]:
        return iter((self.old, self.patched, self.target))

    def map(self, function: Callable[[T], U]) -> Sides[U]:
        return Sides(function(self.old), function(self.patched), function(self.target))

    @property
    def needs_no_merge(self) -> bool:
        return is_same(self.old, self.patched) or is_same(self.patched, self.target) or is_same(self.old, self.target)

    @property
    def changed_side(self) -> T:
        """The result, where there is no need to merge."""
        return self.patched if is_same(self.old, self.target) else self.target


def is_same(one: object, other: object) -> bool:
    """Each is a node, a list of nodes, an identifier or None."""
    return _comparable(one) == _comparable(other)


def differs_only_in_annotations(one: object, other: object) -> bool:
    return is_same(_without_annotations(one), _without_annotations(other))


def merge_items(lists: Sides[list[T]], merge_item: Callable[[Sides[T]], T], keep_order: bool = False) -> list[T]:
    """Raises Clash. With `keep_order`, the order matters even among items that have names."""
    old, patched, target = lists
    in_patched = dict(align(old, patched, _identity, _likeness))
    in_target = dict(align(old, target, _identity, _likeness))

    merged = []
    start = Sides(0, 0, 0)
    for index in sorted(in_patched.keys() & in_target.keys()):
        shared = Sides(index, in_patched[index], in_target[index])
        merged += _merge_stretch(_between(lists, start, shared), merge_item, keep_order)
        merged.append(merge_item(Sides(old[shared.old], patched[shared.patched], target[shared.target])))
        start = shared.map(lambda position: position + 1)
    merged += _merge_stretch(_between(lists, start, lists.map(len)), merge_item, keep_order)

    labels = list(filter(None, map(_label, merged)))
    if len(set(labels)) < len(labels):
        raise Clash
    if patched and target and not merged:
        raise Clash  # Each side has kept what the other removed.
    return merged


def _between(lists: Sides[list[T]], start: Sides[int], stop: Sides[int]) -> Sides[list[T]]:
    return Sides(
        lists.old[start.old : stop.old],
        lists.patched[start.patched : stop.patched],
        lists.target[start.target : stop.target],
    )


def _merge_stretch(stretch: Sides[list[T]], merge_item: Callable[[Sides[T]], T], keep_order: bool) -> list[T]:
    """The items between two that all three versions have."""
    if stretch.needs_no_merge:
        return stretch.changed_side
    old, patched, target = stretch
    if len(old) == len(patched) == len(target) and not any(map(_label, old)):
        return [merge_item(Sides(*versions)) for versions in zip(old, patched, target)]

    items = stretch.map(_by_identity)
    added_by_patch = _added(items.old, items.patched)
    added_by_target = _added(items.old, items.target)
    for identity in added_by_patch.keys() & added_by_target.keys():
        if not is_same(added_by_patch.pop(identity), added_by_target[identity]):
            raise Clash
    added = [*added_by_target.values(), *added_by_patch.values()]

    if keep_order or not all(map(_label, added)):
        patch_only_appends = bool(old) and is_same(patched[: len(old)], old)
        if added_by_patch and added_by_target and not patch_only_appends:
            raise Clash  # Nothing tells whose new items come first.
        gone_from_both = items.old.keys() - items.patched.keys() - items.target.keys()
        if gone_from_both and added:
            raise Clash  # One side replaced what the other removed, or replaced otherwise.
    return added


def _by_identity(items: Sequence[T]) -> dict[Hashable, T]:
    found = {_identity(item): item for item in items}
    if len(found) < len(items):
        raise Clash  # An item is there twice.
    return found


def _added(old: dict[Hashable, T], new: dict[Hashable, T]) -> dict[Hashable, T]:
    """What one side has added. The other side has removed the old items that this one keeps."""
    added = {}
    for identity, item in new.items():
        if identity not in old:
            added[identity] = item
        elif not differs_only_in_annotations(old[identity], item):
            raise Clash  # This change would be lost.
    return added


def _comparable(value: object) -> Hashable:
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    if isinstance(value, ast.AST):
        return words_of(value)
    return value


def _without_annotations(value: object) -> object:
    if not isinstance(value, ast.AST):
        return value
    bare = copy.deepcopy(value)
    for node in ast.walk(bare):
        for field in ("annotation", "returns"):
            if hasattr(node, field):
                setattr(node, field, None)
    return bare


def _label(item: object) -> Hashable:
    """What an item goes by, if its place in the list does not matter."""
    match item:
        case ast.keyword(arg=name) | Named(key=ast.arg(arg=name)):
            return name
        case ast.alias():
            return item.name, item.asname
        case Named():
            return _comparable(item.key)
    return None


def _identity(item: object) -> Hashable:
    return _label(item) or _comparable(item)


def _likeness(one: object, other: object) -> float:
    if not isinstance(one, DIVISIBLE_EXPRESSIONS) or not isinstance(other, type(one)):
        return 0.0
    return overlap(_vocabulary(one), _vocabulary(other)) + ALIKE / 2


def _vocabulary(node: ast.AST) -> frozenset[str]:
    return frozenset(filter(is_content, words_of(node)))
