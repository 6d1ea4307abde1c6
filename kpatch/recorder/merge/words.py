"""Syntax as a flat sequence of words, to compare code by. The first character says what a word is."""

from __future__ import annotations

import ast

NAME = "$"
"""A variable with the attributes that follow it, such as `$fx.gpu.barrier`."""
_LITERAL = "="
"""A constant, or an identifier that is no variable, such as the keyword of an argument."""

_IGNORED_FIELDS = ("ctx", "kind", "type_comment")
_BINDING_FIELDS = {
    ("arg", "arg"),
    ("FunctionDef", "name"),
    ("AsyncFunctionDef", "name"),
    ("ClassDef", "name"),
    ("Global", "names"),
    ("Nonlocal", "names"),
}


def words_of(node: ast.AST) -> tuple[str, ...]:
    words: list[str] = []
    _add_words(node, words)
    return tuple(words)


def _add_words(node: ast.AST, words: list[str]) -> None:
    if dotted := dotted_name(node):
        words.append(NAME + dotted)
        return
    if isinstance(node, ast.Constant):
        words.append(_LITERAL + _constant_word(node.value))
        return
    kind = type(node).__name__
    words.append(kind)
    for field in node._fields:
        value = getattr(node, field, None)
        if value is None or value == [] or field in _IGNORED_FIELDS:
            continue
        items = [value]
        if isinstance(value, list):
            words.append(f"{field}[{len(value)}]")
            items = value
        for item in items:
            if isinstance(item, ast.AST):
                _add_words(item, words)
            elif (kind, field) in _BINDING_FIELDS:
                words.append(f"{NAME}{item}")
            else:
                words.append(f"{_LITERAL}{item}")
    if isinstance(node, (ast.Slice, ast.arguments)):  # Their optional parts look alike.
        words.append(str([field for field in node._fields if getattr(node, field)]))


def _constant_word(value: object) -> str:
    if type(value) is int:
        return hex(value)  # Python refuses to write a very long number in decimal.
    return repr(value)


def dotted_name(node: ast.AST) -> str | None:
    """`a.b.c`, if that is all that the node is."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (owner := dotted_name(node.value)):
        return f"{owner}.{node.attr}"
    return None


def is_content(word: str) -> bool:
    """Whether a word is a name or a constant, and not just grammar."""
    return word[0] in (NAME, _LITERAL)


def shape_of(words: tuple[str, ...]) -> tuple[str, ...]:
    """What stays when variables are renamed."""
    return tuple(NAME if word[0] == NAME else word for word in words)
