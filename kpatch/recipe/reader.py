"""TOML to the dataclasses of `model`, with an error that says where for anything that does not fit."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
import typing
from typing import Any, Literal, NamedTuple

from kpatch.errors import RecipeError, suggestion
from kpatch.recipe import catalog
from kpatch.recipe.model import Recipe
from kpatch.recipe.rules import check_rules

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_TYPE_NAMES = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a table",
    list: "a list",
}


class Key(NamedTuple):
    field: dataclasses.Field[Any]
    hint: Any

    @property
    def is_required(self) -> bool:
        return self.field.default is dataclasses.MISSING


@functools.cache
def keys_of(model: Any) -> dict[str, Key]:
    """A model class's fields, by their spelling in TOML."""
    hints = typing.get_type_hints(model)
    return {field.metadata["name"] or field.name: Key(field, hints[field.name]) for field in dataclasses.fields(model)}


def options_of(hint: Any) -> list[Any]:
    """The members of a union, without None."""
    if typing.get_origin(hint) not in (typing.Union, types.UnionType):
        return [hint]
    return [option for option in typing.get_args(hint) if option is not type(None)]


def toml_type(hint: Any) -> type:
    if dataclasses.is_dataclass(hint):
        return dict
    origin = typing.get_origin(hint)
    if origin is tuple:
        return list
    if origin is Literal:
        return str
    return origin or hint


def load(path: str) -> Recipe:
    return parse(catalog.read(path), path)


def parse(content: bytes, path: str) -> Recipe:
    where = f"recipe {catalog.name_of(path)!r}"
    text = catalog.text_of(content, path)
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise RecipeError(f"{where} is not valid TOML: {error}\n  in {path}{_unseen_cause(text)}") from None
    except RecursionError:
        raise RecipeError(f"{where} nests its tables or lists too deeply") from None
    recipe = _build(Recipe, document, where)
    check_rules(recipe, where)
    return recipe


def _unseen_cause(text: str) -> str:
    """What an editor does not show."""
    if "\N{NO-BREAK SPACE}" in text:
        return ", which has a no-break space, as text from a web page may; type a plain one"
    if "\r" in text and "\n" not in text:
        return ", whose lines end in CR alone; save it with LF or CRLF"
    return ""


def _build(model: Any, table: dict[str, Any], where: str) -> Any:
    keys = keys_of(model)
    for name in table:
        if name not in keys:
            raise RecipeError(f"{where}: unknown key {name!r}{suggestion(name, keys)}")
    values = {}
    for name, key in keys.items():
        if name in table:
            values[key.field.name] = _convert(key.hint, table[name], where, name)
        elif key.is_required:
            raise RecipeError(f"{where}: the key {name!r} is missing")
    return model(**values)


def _convert(hint: Any, value: Any, where: str, name: str) -> Any:
    if hint is Any:
        return value
    options = {toml_type(option): option for option in options_of(hint)}
    if type(value) is int and int not in options and float in options:
        return float(value)
    if type(value) not in options:
        raise RecipeError(f"{where}: {name!r} must be {_complaint(value, list(options))}")
    chosen = options[type(value)]
    arguments = typing.get_args(chosen)
    if dataclasses.is_dataclass(chosen):
        return _build(chosen, value, f"{where}, {name}")
    if isinstance(value, list):
        return tuple(_convert(arguments[0], item, where, f"{name} {number}") for number, item in enumerate(value, 1))
    if isinstance(value, dict):
        return {column: _convert(arguments[1], item, f"{where}, {name}", column) for column, item in value.items()}
    if arguments and value not in arguments:
        raise RecipeError(f"{where}: {name!r} cannot be {value!r}{suggestion(value, arguments)}")
    return value


def _complaint(value: object, wanted: list[type]) -> str:
    complaint = " or ".join(_TYPE_NAMES[kind] for kind in wanted)
    complaint += f", not {_TYPE_NAMES.get(type(value), 'a date')}"
    if list in wanted and isinstance(value, dict):
        complaint += "; a list of tables is written [[...]]"
    return complaint
