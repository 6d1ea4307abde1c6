"""Merges two changes to one simple statement or header.

Changes merge where they are to different arguments, parameters, entries and the like. A formula is one whole: two
changes to it conflict, even to different operands.
"""

from __future__ import annotations

import ast
import contextlib
import copy
from collections.abc import Hashable, Sequence
from typing import Any

from kpatch.recorder.merge.alignment import ALIKE, align, overlap
from kpatch.recorder.merge.outline import Piece
from kpatch.recorder.merge.words import is_content, words_of

_DIVISIBLE_EXPRESSIONS = (ast.Call, ast.Attribute, ast.Dict, ast.List, ast.Tuple, ast.Set, ast.BoolOp)
_ANNOTATIONS = ("annotation", "returns")


class Clash(Exception):
    """Both sides changed the same part."""


class _Entry(ast.AST):
    """An entry of a dict, or a parameter with its default. `ast` keeps their halves in two lists."""

    _fields = ("key", "value")
    key: Any
    value: Any


def merge_head(old: Piece, patched: Piece, target: Piece) -> Piece:
    """The target's head with the patch's change. Raises Clash."""
    if target.words == old.words:
        return patched
    head = _merge(old.head, patched.head, target.head)
    return target.with_head(head, spell(head, [patched, target]))


def spell(head: ast.AST, origins: Sequence[Piece]) -> str:
    """The text of a head. Constants stay as they were typed, where `ast.unparse` would turn 0xFF into 255."""
    typed: dict[int, Any] = {}
    for piece in origins:
        for node in _constants(piece.head) if piece.head else ():
            if node.lineno == node.end_lineno:
                typed[id(node)] = ast.Name(piece.source.code(node))
    return ast.unparse(copy.deepcopy(head, memo=typed)).strip()


def _constants(node: ast.AST) -> list[ast.Constant]:
    if isinstance(node, ast.Constant):
        return [node]
    if isinstance(node, (ast.JoinedStr, ast.Attribute)):  # There the typed text could not stand as it is.
        return []
    return [constant for child in ast.iter_child_nodes(node) for constant in _constants(child)]


def differs_only_in_annotations(one: ast.AST | None, other: ast.AST | None) -> bool:
    return _is_same(_without_annotations(one), _without_annotations(other))


def _without_annotations(node: ast.AST | None) -> ast.AST | None:
    bare = copy.deepcopy(node)
    for inner in ast.walk(bare) if bare else ():
        for field in _ANNOTATIONS:
            if hasattr(inner, field):
                setattr(inner, field, None)
    return bare


def _comparable(value: Any) -> Hashable:
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    return words_of(value) if isinstance(value, ast.AST) else value


def _is_same(one: Any, other: Any) -> bool:
    return _comparable(one) == _comparable(other)


def _merge(old: Any, patched: Any, target: Any) -> Any:
    """Each is a node, a list of nodes, an identifier or None."""
    if _is_same(old, patched) or _is_same(patched, target):
        return target
    if _is_same(old, target):
        return patched
    if isinstance(old, list):
        return _merge_items(old, patched, target)
    if not isinstance(old, ast.AST) or not type(old) is type(patched) is type(target):
        raise Clash
    return _merge_parts(old, patched, target)


def _merge_parts(old: Any, patched: Any, target: Any) -> ast.AST:
    """All three are nodes of one type."""
    if isinstance(old, ast.expr) and not isinstance(old, _DIVISIBLE_EXPRESSIONS):
        raise Clash
    if _assigned_name(old) != _assigned_name(target):  # They may be two statements that only look alike.
        raise Clash
    if isinstance(old, (ast.BoolOp, ast.AugAssign)) and not _is_same([old.op, old.op], [patched.op, target.op]):
        raise Clash
    if _assigned_name(old) == "__all__" and all(_lists_constants(each) for each in (old, patched, target)):
        return _merge_exports(old, patched, target)
    if isinstance(old, ast.Dict):
        entries = _merge(*(_entries(each.keys, each.values) for each in (old, patched, target)))
        return ast.Dict([entry.key for entry in entries], [entry.value for entry in entries])
    if isinstance(old, ast.arguments):
        return _merge_parameters(old, patched, target)
    merged = copy.copy(target)
    for field in old._fields:
        setattr(merged, field, _merge(*(getattr(each, field, None) for each in (old, patched, target))))
    return merged


def _assigned_name(node: ast.AST) -> str | None:
    assigned = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return assigned.id if isinstance(assigned, ast.Name) else None


def _lists_constants(statement: ast.AST) -> bool:
    value = getattr(statement, "value", None)
    return isinstance(value, ast.List) and all(isinstance(item, ast.Constant) for item in value.elts)


def _merge_exports(old: Any, patched: Any, target: Any) -> ast.AST:
    """`__all__` is a set, which tools like to sort."""
    merged = copy.copy(target)
    with contextlib.suppress(Clash):
        merged.value = _merge(old.value, patched.value, target.value)
        return merged
    before, after, present = ({item.value for item in each.value.elts} for each in (old, patched, target))
    kept = [item for item in target.value.elts if item.value not in before - after]
    added = [item for item in patched.value.elts if item.value not in before | present]
    merged.value = ast.List(kept + added, ast.Load())
    return merged


def _entries(keys: Sequence[Any], values: Sequence[Any]) -> list[_Entry]:
    return [_Entry(key, value) for key, value in zip(keys, values)]  # type: ignore[call-arg]


def _merge_parameters(old: ast.arguments, patched: ast.arguments, target: ast.arguments) -> ast.arguments:
    def positional(spec: ast.arguments) -> list[_Entry]:
        parameters = spec.posonlyargs + spec.args
        return _entries(parameters, [None] * (len(parameters) - len(spec.defaults)) + spec.defaults)

    versions = (old, patched, target)
    if any(not _is_same(each.posonlyargs, old.posonlyargs) for each in versions):
        raise Clash
    ordered = _merge_items(positional(old), positional(patched), positional(target), keep_order=True)
    named = _merge(*(_entries(each.kwonlyargs, each.kw_defaults) for each in versions))
    has_default = [entry.value is not None for entry in ordered]
    if has_default != sorted(has_default):
        raise Clash
    return ast.arguments(
        posonlyargs=old.posonlyargs,
        args=[entry.key for entry in ordered[len(old.posonlyargs) :]],
        vararg=_merge(*(each.vararg for each in versions)),
        kwonlyargs=[entry.key for entry in named],
        kw_defaults=[entry.value for entry in named],
        kwarg=_merge(*(each.kwarg for each in versions)),
        defaults=[entry.value for entry in ordered if entry.value is not None],
    )


def _label(item: Any) -> Hashable:
    """What an item goes by, if its place in the list does not matter."""
    if isinstance(item, ast.keyword):
        return item.arg
    if isinstance(item, ast.alias):
        return item.name, item.asname
    if isinstance(item, _Entry):
        return item.key.arg if isinstance(item.key, ast.arg) else _comparable(item.key)
    return None


def _identity(item: Any) -> Hashable:
    return _label(item) or _comparable(item)


def _likeness(one: Any, other: Any) -> float:
    if _label(one) or _label(other) or type(one) is not type(other) or not isinstance(one, _DIVISIBLE_EXPRESSIONS):
        return 0.0
    vocabularies = [frozenset(filter(is_content, words_of(each))) for each in (one, other)]
    return overlap(*vocabularies) + ALIKE / 2


def _merge_items(old: list[Any], patched: list[Any], target: list[Any], keep_order: bool = False) -> list[Any]:
    in_patched = dict(align(old, patched, _identity, _likeness))
    in_target = dict(align(old, target, _identity, _likeness))
    merged = []
    old_start = patched_start = target_start = 0
    for index in sorted(in_patched.keys() & in_target.keys()):
        stretches = old[old_start:index], patched[patched_start : in_patched[index]]
        merged += _merge_stretch(*stretches, target[target_start : in_target[index]], keep_order)
        merged.append(_merge(old[index], patched[in_patched[index]], target[in_target[index]]))
        old_start, patched_start, target_start = index + 1, in_patched[index] + 1, in_target[index] + 1
    merged += _merge_stretch(old[old_start:], patched[patched_start:], target[target_start:], keep_order)
    labels = [label for label in map(_label, merged) if label]
    if len(set(labels)) < len(labels):
        raise Clash
    if patched and target and not merged:
        raise Clash  # Each side has kept what the other removed.
    return merged


def _merge_stretch(old: list[Any], patched: list[Any], target: list[Any], keep_order: bool) -> list[Any]:
    """The items between two that all three versions have."""
    if _is_same(old, patched) or _is_same(patched, target):
        return target
    if _is_same(old, target):
        return patched
    if len(old) == len(patched) == len(target) and not any(map(_label, old)):
        return [_merge(*items) for items in zip(old, patched, target)]
    old_items, patched_items, target_items = (
        {_identity(item): item for item in items} for items in (old, patched, target)
    )
    if (len(old_items), len(patched_items), len(target_items)) != (len(old), len(patched), len(target)):
        raise Clash  # An item is there twice.
    _require_unchanged(old_items, patched_items)
    _require_unchanged(old_items, target_items)
    added_by_patch = {key: item for key, item in patched_items.items() if key not in old_items}
    added_by_target = {key: item for key, item in target_items.items() if key not in old_items}
    for key in added_by_patch.keys() & added_by_target.keys():
        if not _is_same(added_by_patch.pop(key), added_by_target[key]):
            raise Clash
    added = [*added_by_target.values(), *added_by_patch.values()]
    order_matters = keep_order or not all(map(_label, added))
    gone_from_both = old_items.keys() - patched_items.keys() - target_items.keys()
    if order_matters and added_by_patch and added_by_target and not _follows_all_old_items(old, patched):
        raise Clash
    if gone_from_both and added and order_matters:
        raise Clash  # One side replaced what the other removed or replaced otherwise.
    return added


def _follows_all_old_items(old: list[Any], patched: list[Any]) -> bool:
    """Whether the patch only appends to items that the target has replaced."""
    return bool(old) and _is_same(patched[: len(old)], old)


def _require_unchanged(old: dict[Hashable, Any], kept: dict[Hashable, Any]) -> None:
    """The other side has removed these items, and a change to one of them would be lost."""
    for key in old.keys() & kept.keys():
        if not differs_only_in_annotations(old[key], kept[key]):
            raise Clash
