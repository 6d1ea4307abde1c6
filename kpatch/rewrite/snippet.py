"""Parses the Python with holes that recipes are written in."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kpatch.errors import RecipeError
from kpatch.rewrite.forms import CodeForm
from kpatch.rewrite.source import Source, mask, unix_lines
from kpatch.rewrite.tree import Node, Run, root_of

MAX_HOLES = 64
MAX_NESTING = 100

_HOLE = re.compile(r"(\$\$\$|\$)([A-Za-z_]\w*)?")
_PLACEHOLDER = re.compile(r"__hole(s?)\d+_(\w*)")
_KEYWORD = re.compile(r"(?<![=!<>:])=(?!=)|(?:^|,)\s*\*\*")
_WRAPPERS = ("Expr", "parameter", "keyword", "entry", "alias", "withitem")


class Hole(NamedTuple):
    name: str
    """Empty for `$_` and `$$$`, which capture nothing."""
    many: bool

    def __str__(self) -> str:
        return f"{'$$$' if self.many else '$'}{self.name or '_'}"


def holes_in(text: str) -> list[Hole]:
    """The holes of a snippet, in order. A `$` in a string or a comment is just text."""
    holes = []
    for found in _HOLE.finditer(mask(text)):
        if found[0] == "$":
            raise RecipeError("a hole is written $NAME for one node, or $$$NAME for any number")
        dollars, name = found.groups(default="")
        holes.append(Hole("" if name == "_" else name, many=dollars == "$$$"))
    if len(holes) > MAX_HOLES:
        raise RecipeError(f"it has {len(holes)} holes, and the limit is {MAX_HOLES}")
    return holes


def hole_of(node: Node) -> Hole | None:
    """The hole that a node stands for. A statement or list item that holds only a hole is that hole."""
    if node.kind == "Name":
        found = _PLACEHOLDER.fullmatch(str(node.atom))
        return Hole(found[2], many=bool(found[1])) if found else None
    if node.kind not in _WRAPPERS or node.atom:
        return None
    parts = node.children
    hole = hole_of(parts[0])
    if hole is None or any(part.atom != parts[0].atom for part in parts):
        return None
    if node.kind in ("keyword", "entry") and not hole.many:  # `**$X` is a hole inside an item.
        return None
    return hole


def tidy(text: str) -> str:
    """A snippet without the margin and the blank lines that its TOML string added."""
    text = unix_lines(text)
    if re.match(r"(?:[ \t]*(?:#.*)?\n)*[ \t]+[^\s#]", text):
        text = textwrap.dedent(text)
    return text.strip()


def parse_as(text: str, form: CodeForm) -> Run:
    """Raises SyntaxError if the snippet does not have that form."""
    return reparse(_with_placeholders(form.prefix + text) + form.suffix, form)


def reparse(framed: str, form: CodeForm) -> Run:
    return form.run_in(root_of(Source(framed)))


def readings(text: str, forms: Iterable[CodeForm]) -> Iterator[tuple[CodeForm, Run]]:
    """The snippet in each of the forms that it fits. It is an error if there is none."""
    complaint, fits = "", False
    for form in forms:
        try:
            yield form, parse_as(text, form)
            fits = True
        except SyntaxError as error:
            complaint = complaint or _complaint(error, text, form)
    if not fits:
        raise RecipeError(complaint)


def _complaint(error: SyntaxError, text: str, form: CodeForm) -> str:
    lines = text.splitlines() or [""]
    number = (error.lineno or 1) - form.prefix.count("\n")
    line = lines[max(1, min(number, len(lines))) - 1]
    return f"not valid Python: {error.msg}\n  at  {line.strip()[:200]}"


def first_reading(text: str, forms: Iterable[CodeForm]) -> tuple[CodeForm, Run]:
    return next(readings(text, forms))


def check_nesting(run: Run) -> None:
    level = run.nodes
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in node.children]
    if level:
        raise RecipeError(f"it nests deeper than the limit of {MAX_NESTING} levels")


def _with_placeholders(text: str) -> str:
    """Spell each hole as a name that is valid Python where it stands."""
    masked = mask(text)
    parts, position = [], 0
    for number, (found, hole) in enumerate(zip(_HOLE.finditer(masked), holes_in(text))):
        if hole.many:
            spelling = _as_item(f"__holes{number}_{hole.name}", masked, found.start())
        else:
            spelling = f"__hole{number}_{hole.name}"
        parts += [text[position : found.start()], spelling]
        position = found.end()
    return "".join([*parts, text[position:]])


def _as_item(name: str, masked: str, position: int) -> str:
    """A name, spelt as an item of the list that it stands in."""
    opener, earlier, later = _neighbours(masked, position)
    if opener == "{":
        has_entries = re.search(r":|\*\*", earlier + later)
        has_only_holes = not _HOLE.sub("", earlier + later).strip(", \n")
        if has_entries or has_only_holes:
            return f"**{name}"
    if opener == "(" and _KEYWORD.search(earlier):  # Nothing positional may follow a keyword or a default.
        return f"{name}={name}"
    return name


def _neighbours(masked: str, position: int) -> tuple[str, str, str]:
    """The bracket around a position, and its own text on either side, without what is nested in it."""

    def own_text(characters: Iterable[str], deeper: str, shallower: str) -> tuple[str, str]:
        depth = 0
        kept: list[str] = []
        for character in characters:
            if character in deeper:
                depth += 1
            elif character in shallower:
                depth -= 1
            if depth < 0:
                return character, "".join(kept)
            if depth == 0:
                kept.append(character)
        return "", ""

    opener, earlier = own_text(reversed(masked[:position]), ")]}", "([{")
    return opener, earlier[::-1], own_text(masked[position:], "([{", ")]}")[1]
