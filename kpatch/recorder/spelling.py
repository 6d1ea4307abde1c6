"""Writes code as a recipe holds it: as a pattern, as a short sketch of one, or as a replacement."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator

from kpatch.errors import RecipeError
from kpatch.rewrite import forms
from kpatch.rewrite.forms import Code
from kpatch.rewrite.matcher import pattern_for
from kpatch.rewrite.source import mask, unix_lines
from kpatch.rewrite.tree import DEFINITIONS, Node, Run

_SHORT = 100
_FEWEST_MOVED = 4

Omission = tuple[Run, str]
"""Statements inside a run, and the hole that stands for them."""


def _squeezed(code: str) -> str | None:
    """The code on one line, without comments; None if it holds a string that spans lines."""
    masked = mask(code)
    if any("\n" in code[slice(*found.span())] for found in re.finditer('"+', masked)):
        return None
    kept = "".join(character if shown == '"' else shown for character, shown in zip(code, masked))
    return re.sub(
        r",?\s*\n\s*(?=[)\]}])(?<!\n\n\n)|(?<=[(\[{])\s*\n\s*|(\s*\\?\n\s*)",
        lambda gap: " " if gap[1] else "," * gap[0].startswith(","),
        kept,
    ).strip()


def is_short(code: str) -> bool:
    return len(code) < 4 * _SHORT and len(" ".join(code.split())) <= _SHORT


def header_of(node: Node) -> str:
    start, end = node.header
    form = forms.HEADER_FORMS[{"Elif": 1, "ExceptHandler": 2}.get(node.kind, 0)]
    return _compact(Code(unix_lines(node.source.text[start:end]), form, node.source.indent_at(start)).at(""))


def _compact(code: str) -> str:
    line = _squeezed(code) if is_short(code) else None
    return code if line is None else line


def code_of(run: Run, omitted: Omission | None = None, with_comments: bool = False) -> str:
    """The run's text at the left margin. `with_comments` brings those above it and at its end along."""
    source, (start, end), code = run.source, run.span, Code.of(run)
    if with_comments and run.group.sort == "statement" and source.starts_line(start) and source.ends_line(end):
        end += len(source.text[end : source.next_line_start(end)].rstrip())
        while (above := source.line_start(max(source.line_start(start) - 1, 0))) and source.text.startswith(
            f"{code.indent}#", above
        ):
            if source.masked[above : source.line_start(start)].strip():
                break
            start = above + len(code.indent)
    text = source.text[start:end]
    if omitted:
        first, last = omitted[0].span
        text = source.text[start:first] + omitted[1] + source.text[last:end]
    if run.group.sort in ("operand", "part"):
        return (
            _compact(f"({text})")[1:-1]
            if is_short(text) and _squeezed(text)
            else Code(f"({unix_lines(text)})", code.form, code.indent).at("")
        )
    # A hole is no Python, so it goes through libcst under another name.
    laid_out = (
        code._replace(text=unix_lines(text).replace("$$$MOVED", "MOVED_________"))
        .at("")
        .replace("MOVED_________", "$$$MOVED")
    )
    is_one_piece = run.group.sort not in ("statement", "decorator") or (
        len(run.nodes) == 1 and not run.nodes[0].field("body")
    )
    return _compact(laid_out) if is_one_piece and not (with_comments and "#" in laid_out) else laid_out


def pattern_of(run: Run, omitted: Omission | None = None) -> str:
    code = code_of(run, omitted)
    if run.group.sort in forms.ITEM_FORMS:
        return f"{code},"
    return f"{code};" if mask(code).rstrip().endswith(",") else code  # A final comma would make it list items.


def can_spell(old: Run, new: Run) -> bool:
    """Whether a pattern can name the old code, or for an insertion a neighbour."""
    if not all(node.has_span and node.kind != "Slice" for node in (*old.nodes, *new.nodes)):
        return False
    if old.group.sort in ("statement", "decorator"):
        return True
    anchor = old if old.nodes else old._replace(start=max(old.start - 1, 0), stop=max(old.start, 1))
    try:
        return any(match.run.nodes == anchor.nodes for match in pattern_for(pattern_of(anchor)).search(anchor.parent))
    except (RecipeError, SyntaxError):
        return False


def sketches(node: Node) -> Iterator[str]:
    """Patterns that match a node, the shortest first. They only show the way, so they may leave much out."""
    if not node.has_span or node.kind in ("Try", "TryStar", "Match"):
        if node.kind == "Try":
            yield (
                "try: $$$\n"
                + "".join(f"{header_of(each)} $$$\n" for each in node.field("handlers"))
                + "".join(
                    f"{word}: $$$\n"
                    for word, field in (("else", "orelse"), ("finally", "finalbody"))
                    if node.field(field)
                )
            )
        return
    if node.kind in DEFINITIONS:
        keyword = {"FunctionDef": "def", "AsyncFunctionDef": "async def", "ClassDef": "class"}[node.kind]
        generic = "[$$$]" * bool(node.field("type_params"))
        yield f"{keyword} {node.name}{generic}($$$){' -> $_' * bool(node.field('returns'))}:"
    elif node.is_statement and node.field("body"):
        yield header_of(node)
    else:
        run = Run.of(node)
        if not is_short(run.text) and (outline := _outline(node)):
            yield outline + "," * (run.group.sort in forms.ITEM_FORMS)
        if len(run.text) < 20 * _SHORT:
            yield pattern_of(run)


def _outline(node: Node) -> str | None:
    """The code up to its first large part, which becomes a hole."""
    source, start = node.source, node.span[0]
    if node.kind == "Call" and is_short(callee := Run.of(node.field("func")[0]).text) and "\n" not in callee:
        return f"{callee}($$$)"
    if node.kind == "ImportFrom":
        return (
            source.text[start : source.masked.index("import ", start + 4)] + "import $$$"
            if "import " in source.masked[start + 4 : node.span[1]]
            else None
        )
    value = next(iter(node.field("value")), None)
    if not value or node.kind not in ("Assign", "AnnAssign", "AugAssign", "Return", "Expr", "keyword", "entry"):
        return None
    lead, inner = (
        source.text[start : value.span[0]].rstrip("( \t\r\n"),
        _outline(value) if value.kind == "Call" else None,
    )
    return (
        f"{_compact(lead)} {inner or '$_'}".strip() if is_short(lead) and "#" not in lead and (lead or inner) else None
    )


def moved_statements(old: Run, new: Run) -> tuple[Omission, Omission] | None:
    """The longest stretch that only moves, as into a new `if`. Its two ends stay in the pattern, as anchors."""

    def blocks(run: Run) -> Iterator[Run]:
        yield run
        for node in (inner for outer in run.nodes for inner in outer.walk() if inner.is_statement):
            yield from (Run(node, group, 0, len(group.nodes)) for group in node.groups if group.sort == "statement")

    if old.group.sort != "statement":
        return None
    best: tuple[int, tuple[Omission, Omission] | None] = 0, None
    sides = [[each for each in blocks(run) if len(each.nodes) >= _FEWEST_MOVED][:12] for run in (old, new)]
    for before, after in ((before, after) for before in sides[0] for after in sides[1]):
        a, b, size = difflib.SequenceMatcher(
            None, before.fingerprint, after.fingerprint, autojunk=False
        ).find_longest_match()
        if size >= _FEWEST_MOVED:
            middles = [
                run._replace(start=run.start + at + 1, stop=run.start + at + size - 1)
                for run, at in ((before, a), (after, b))
            ]
            if len(middles[0].text) > best[0]:
                best = len(middles[0].text), ((middles[0], "$$$MOVED"), (middles[1], "$$$MOVED"))
    return best[1]
