"""Parses the Python with holes that recipes are written in."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kpatch.errors import RecipeError
from kpatch.rewrite.forms import Form
from kpatch.rewrite.source import Source, mask, unix_lines
from kpatch.rewrite.tree import Node, Run, root_of

MAX_HOLES = 64
MAX_NESTING = 100

_HOLE = re.compile(r"(\$\$\$|\$)([A-Za-z_]\w*)?")
_PLACEHOLDER = re.compile(r"__hole(s?)\d+_(\w*)")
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
        holes.append(Hole("" if found[2] in (None, "_") else found[2], many=found[1] != "$"))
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
    parts = [child for group in node.groups for child in group.nodes]
    hole = hole_of(parts[0])
    if hole is None or any(part.atom != parts[0].atom for part in parts):
        return None
    return hole if hole.many or node.kind not in ("keyword", "entry") else None


def tidy(text: str) -> str:
    """A snippet without the margin and the blank lines that its TOML string added."""
    text = unix_lines(text)
    if re.match(r"(?:[ \t]*(?:#.*)?\n)*[ \t]+[^\s#]", text):
        text = textwrap.dedent(text)
    return text.strip()


def parse_as(text: str, form: Form) -> Run:
    """Raises SyntaxError if the snippet does not have that form."""
    return reparse(form.prefix + _with_placeholders(form.prefix + text)[len(form.prefix) :] + form.suffix, form)


def reparse(framed: str, form: Form) -> Run:
    return form.run_in(root_of(Source(framed)))


def readings(text: str, forms: Iterable[Form]) -> Iterator[tuple[Form, Run]]:
    """The snippet in each of the forms that it fits. It is an error if there is none."""
    complaint, fits = "", False
    for form in forms:
        try:
            yield form, parse_as(text, form)
            fits = True
        except SyntaxError as error:
            lines = text.splitlines() or [""]
            line = lines[max(0, min((error.lineno or 1) - form.prefix.count("\n"), len(lines)) - 1)]
            complaint = complaint or f"not valid Python: {error.msg}\n  at  {line.strip()[:200]}"
    if not fits:
        raise RecipeError(complaint)


def first_reading(text: str, forms: Iterable[Form]) -> tuple[Form, Run]:
    return next(readings(text, forms))


def check_nesting(run: Run) -> None:
    level = run.nodes
    for _ in range(MAX_NESTING):
        level = [child for node in level for group in node.groups for child in group.nodes]
    if level:
        raise RecipeError(f"it nests deeper than the limit of {MAX_NESTING} levels")


def _with_placeholders(text: str) -> str:
    """Spell each hole as a name that is valid Python where it stands."""
    masked = mask(text)
    parts, position = [], 0
    for number, (found, hole) in enumerate(zip(_HOLE.finditer(masked), holes_in(text))):
        name = f"__hole{'s' * hole.many}{number}_{hole.name}"
        if hole.many:
            opener, earlier, later = _neighbours(masked, found.start())
            if opener == "{" and (
                re.search(r":|\*\*", earlier + later) or not _HOLE.sub("", earlier + later).strip(", \n")
            ):
                name = f"**{name}"
            elif opener == "(" and re.search(r"(?<![=!<>:])=(?!=)|(?:^|,)\s*\*\*", earlier):
                name = f"{name}={name}"  # Nothing positional may follow a keyword or a default.
        parts += [text[position : found.start()], name]
        position = found.end()
    return "".join([*parts, text[position:]])


def _neighbours(masked: str, position: int) -> tuple[str, str, str]:
    """The bracket around a position, and its own text on either side, without what is nested in it."""

    def own_text(characters: Iterable[str], deeper: str, shallower: str) -> tuple[str, str]:
        depth = 0
        kept: list[str] = []
        for character in characters:
            depth += (character in deeper) - (character in shallower)
            if depth < 0:
                return character, "".join(kept)
            kept += character if depth == 0 else ""
        return "", ""

    opener, earlier = own_text(reversed(masked[:position]), ")]}", "([{")
    return opener, earlier[::-1], own_text(masked[position:], "([{", ")]}")[1]
