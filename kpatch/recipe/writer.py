"""A recipe as TOML that reads as if typed: keys in the model's order, and code in literal strings."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterator
from typing import Any

from kpatch.recipe.model import Edit, Patch, Recipe, Table
from kpatch.recipe.reader import keys_of

_SECTIONS = (Patch, Edit, Table)  # Everything else is written inline.


def dumps(recipe: Recipe) -> str:
    return "\n".join(_section(recipe, "")).lstrip() + "\n"


def _given(part: Any) -> dict[str, Any]:
    kind: type = type(part)
    values = {name: (getattr(part, key.field.name), key.field.default) for name, key in keys_of(kind).items()}
    return {name: value for name, (value, default) in values.items() if value != default}


def _section(part: Any, prefix: str) -> Iterator[str]:
    given = _given(part)
    nested = [name for name, value in given.items() if isinstance(value, tuple) and isinstance(value[0], _SECTIONS)]
    yield from (f"{name} = {_value(value)}" for name, value in given.items() if name not in (*nested, "check"))
    for name in nested:
        for child in given[name]:
            yield f"\n[[{prefix}{name}]]"
            yield from _section(child, f"{prefix}{name}.")
    if "check" in given:
        yield "\n[check]"
        yield from _section(given["check"], "check.")


def _value(value: Any) -> str:
    if dataclasses.is_dataclass(value):
        value = _given(value)
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, dict):
        keys = (name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name) for name in value)
        return "{ " + ", ".join(f"{name} = {_value(item)}" for name, item in zip(keys, value.values())) + " }"
    if isinstance(value, (tuple, list)):
        items = [_value(item) for item in value]
        one_line = f"[{', '.join(items)}]"
        return one_line if len(one_line) < 100 else "[\n" + "".join(f"  {item},\n" for item in items) + "]"
    return str(value).lower()


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _string(text: str) -> str:
    if re.search(r"[\x00-\x08\x0b-\x1f\x7f]|'''|'\Z", text) or not re.search(r'["\\\n]', text):
        return _quoted(text)
    if "\n" in text:
        return f"'''\n{text}'''"
    return f"'''{text}'''" if "'" in text else f"'{text}'"
