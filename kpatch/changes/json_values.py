"""JSON documents: reading, merging and comparing them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TypeAlias

Json: TypeAlias = "dict[str, Json] | list[Json] | str | int | float | bool | None"
KeyPath = tuple[str, ...]


def parse_json(content: bytes | str) -> Json:
    """Raises ValueError."""
    try:
        return json.loads(content.decode("utf-8-sig") if isinstance(content, bytes) else content)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8; save it as UTF-8") from None
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def is_same(one: Json, other: Json) -> bool:
    """Unlike `==`, it tells 1 from 1.0 and from true."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def change_of_type(old: Json, new: Json) -> str | None:
    """One that is likely a mistake, since the file's reader would not expect it. Null may stand for anything."""
    if old is None or new is None:
        return None
    if isinstance(old, dict) != isinstance(new, dict):
        return "between an object and a value"
    if type(old) in (int, float) and isinstance(new, str):
        return f"from a number to the text {json.dumps(new)}"
    if type(old) is int and isinstance(new, float) and new.is_integer():
        return f"from a whole number to {new}"
    return None


def merged(base: Json, settings: Json) -> Json:
    """Objects merge key by key, at any depth. Any other value replaces what was there."""
    if not isinstance(base, dict) or not isinstance(settings, dict):
        return settings
    # Some readers take the first key that fits, so a new key goes before the next old one that follows it.
    new_keys_before: dict[str, list[str]] = {}
    pending: list[str] = []
    for key in settings:
        if key in base:
            new_keys_before[key], pending = pending, []
        else:
            pending.append(key)
    order = []
    for key in base:
        order += [*new_keys_before.get(key, ()), key]
    values = dict(base)
    for key, value in settings.items():
        values[key] = merged(base.get(key), value)
    return {key: values[key] for key in order + pending}


def without(document: Json, path: Sequence[str]) -> Json:
    """The document less one key, if it has that."""
    key, *below = path
    if not isinstance(document, dict) or key not in document:
        return document
    if below:
        return {**document, key: without(document[key], below)}
    return {name: value for name, value in document.items() if name != key}


def leaves(document: Json, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Json]]:
    """Each value that is no object, with the keys that lead to it."""
    if not isinstance(document, dict):
        yield path, document
        return
    for key, value in document.items():
        yield from leaves(value, (*path, key))


def spelt(path: KeyPath) -> str:
    return ".".join(path) or "the whole file"
