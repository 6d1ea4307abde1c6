"""The JSON Schema of a recipe, for editors."""

from __future__ import annotations

import dataclasses
import typing
from typing import Any

from kpatch.recipe.model import Recipe
from kpatch.recipe.reader import keys_of, options_of, toml_type

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object", list: "array"}


def json_schema() -> dict[str, Any]:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "kpatch recipe", **_describe(Recipe)}


def _describe(hint: Any) -> dict[str, Any]:
    if hint is Any:
        return {}
    option, *others = options_of(hint)
    if others:
        return {"anyOf": [_describe(each) for each in (option, *others)]}
    kind, arguments = toml_type(option), typing.get_args(option)
    schema: dict[str, Any] = {"type": _JSON_TYPES[kind]}
    if dataclasses.is_dataclass(option):
        keys = keys_of(option)  # type: ignore[arg-type]
        schema["properties"] = {
            name: {"description": key.field.metadata["doc"], **_describe(key.hint)} for name, key in keys.items()
        }
        schema["required"] = [name for name, key in keys.items() if key.is_required]
        schema["additionalProperties"] = False
    elif kind is list:
        schema["items"] = _describe(arguments[0])
    elif kind is dict:
        schema["additionalProperties"] = _describe(arguments[1])
    elif arguments:
        schema["enum"] = list(arguments)
    return schema
