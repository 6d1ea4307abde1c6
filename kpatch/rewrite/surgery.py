"""Replaces, inserts and deletes runs of code, minding commas, parentheses and indentation."""

from __future__ import annotations

import ast
import re

from kpatch.rewrite import forms
from kpatch.rewrite.forms import Code
from kpatch.rewrite.source import Source, mask, parse
from kpatch.rewrite.tree import Node, Run

Cut = tuple[int, int, str]

_SELF_CONTAINED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.Dict, ast.Set)


def replace(run: Run, code: Code) -> Cut:
    source, (start, end) = run.source, run.span
    if run.group.sort == "statement":
        if not _owns_its_lines(run):
            return _rebuild_line(run, [code])
        return start, end, _laid_out(code, source, start)
    text = _laid_out(code, source, start)
    if code.form == forms.EXPRESSION:
        if len(run.nodes) == 1:
            start, end = run.nodes[0].span  # Its own parentheses stay.
        text = _parenthesised_if_needed(run, start, end, text)
    return start, end, text


def replace_header(node: Node, code: Code) -> Cut:
    start, end = node.header
    return start, end, _laid_out(code, node.source, start)


def replace_body(node: Node, code: Code) -> Cut:
    source, body = node.source, node.field("body")
    indent = _indent_of(Run.of(body[0]))
    end = _line_end(source, body[-1].span[1])
    return node.header[1], end, source.newline + indent + code.at(indent, source.indent_unit, source.newline)


def insert(run: Run, code: Code, after: bool) -> Cut:
    source, (start, end) = run.source, run.span
    position = end if after else start
    if run.group.sort in ("statement", "decorator"):
        return _insert_lines(run, code, after)
    text = _laid_out(code, source, start)
    if run.group.sort == "operand":
        word = str(run.parent.atom).lower()
        text = _parenthesised_if_needed(run, start, end, text)
        joint = f"{_spacing(run)}{word} "
    else:
        joint = f",{_spacing(run)}"
    return position, position, joint + text if after else text + joint


def delete(run: Run) -> Cut:
    source, (start, end), siblings = run.source, run.span, run.group.nodes
    is_all = len(run.nodes) == len(siblings)
    if run.group.sort in ("statement", "decorator"):
        is_clause = run.nodes[0].kind in ("Elif", "ExceptHandler")
        if run.group.sort == "statement" and is_all and not is_clause and run.parent.kind != "Module":
            return replace(run, Code("pass", forms.STATEMENTS))
        if not _owns_its_lines(run):
            return _rebuild_line(run, [])
        return source.line_start(start), source.next_line_start(end), ""
    if run.stop < len(siblings):
        end = Run.of(siblings[run.stop]).span[0]
    elif run.start:
        start = Run.of(siblings[run.start - 1]).span[1]
    follower, position = source.ahead(end)
    if is_all and follower == ",":
        end = position + 1
    if run.parent.kind == "Tuple" and len(siblings) - len(run.nodes) == 1:
        return _shrink_to_one(run)
    return start, end, ""


def _shrink_to_one(run: Run) -> Cut:
    """A tuple of one needs a trailing comma."""
    whole = run._replace(start=0, stop=len(run.group.nodes))
    start, end = whole.span
    kept = Run.of(run.group.nodes[-1 if run.start == 0 else 0]).text
    return start, end, kept if run.source.ahead(end)[0] == "," else f"{kept},"


def _laid_out(code: Code, source: Source, position: int) -> str:
    return code.at(source.indent_at(position), source.indent_unit, source.newline)


def _spacing(run: Run) -> str:
    """A list with one item to a line stays so."""
    source, start = run.source, run.span[0]
    one_to_a_line = (
        source.starts_line(start) and source.behind(start)[0] in ("(", "[", "{", ",") and source.line_of(start) > 1
    )
    return source.newline + source.indent_at(start) if one_to_a_line and _in_brackets(run) else " "


def _in_brackets(run: Run) -> bool:
    before = run.source.masked[_statement_of(run.nodes[0]).span[0] : run.span[0]]
    return len(re.findall(r"[(\[{]", before)) > len(re.findall(r"[)\]}]", before))


def _owns_its_lines(run: Run) -> bool:
    start, end = run.span
    return run.source.starts_line(start) and run.source.ends_line(end) and not _is_inline(run)


def _is_inline(run: Run) -> bool:
    """Whether the run's block follows its colon on the same line."""
    source, start = run.source, run.group.nodes[0].span[0]
    if run.group.sort != "statement" or run.parent.kind == "Module":
        return False
    return not re.search(r"(?<!\\)(?<!\\\r)[\r\n]", source.masked[source.behind(start)[1] : start])


def _indent_of(run: Run) -> str:
    source = run.source
    if _is_inline(run):
        owner = run.parent if run.parent.has_span else next(run.parent.ancestors())  # A `case` has no position.
        return source.indent_at(owner.span[0]) + source.indent_unit * (1 if owner is run.parent else 2)
    return source.indent_at(run.group.nodes[0].span[0])


def _line_end(source: Source, position: int) -> int:
    return position + len(source.text[position : source.next_line_start(position)].rstrip("\r\n"))


def _rebuild_line(run: Run, new: list[Code]) -> Cut:
    """Give each statement of `if c: a; b` a line of its own, with `new` in place of the run."""
    source, siblings, indent = run.source, run.group.nodes, _indent_of(run)

    def joined(index: int) -> bool:
        return source.ahead(siblings[index].span[1])[0] == ";" and not source.starts_line(siblings[index + 1].span[0])

    first, stop = run.start, run.stop
    while first and joined(first - 1):
        first -= 1
    while stop < len(siblings) and joined(stop - 1):
        stop += 1
    start, end = run._replace(start=first, stop=stop).span
    follower, position = source.ahead(end)
    lines = [
        *(Run.of(node).text for node in siblings[first : run.start]),
        *(code.at(indent, source.indent_unit, source.newline) for code in new),
        *(Run.of(node).text for node in siblings[run.stop : stop]),
    ]
    if _is_inline(run):
        start, lines = source.behind(start)[1] + 1, ["", *lines]
    return start, position + 1 if follower == ";" else end, (source.newline + indent).join(lines)


def _insert_lines(run: Run, code: Code, after: bool) -> Cut:
    source, (start, end) = run.source, run.span
    if not _owns_its_lines(run):
        own = [Code.of(Run.of(node)) for node in run.nodes]
        return _rebuild_line(run, [*own, code] if after else [code, *own])
    indent = source.indent_at(start)
    text = indent + _laid_out(code, source, start)
    is_definition = code.form == forms.STATEMENTS and re.search(r"(?m)^(def|async def|class) ", mask(code.text))
    gap = source.newline * ((1 if indent else 2) if is_definition else 0)
    if after:
        if code.form == forms.ELIF and run.nodes[-1].kind in ("If", "Elif"):
            end = run.nodes[-1].field("body")[-1].span[1]  # The new clause comes before the old ones.
        position = _line_end(source, end)
        return position, position, gap + source.newline + text
    position = source.line_start(start)
    while code.form != forms.DECORATORS and source.line_of(position) > 3 and _is_comment_line(source, position - 1):
        position = source.line_start(position - 1)  # A comment stays with its statement.
    return position, position, text + source.newline + gap


def _is_comment_line(source: Source, position: int) -> bool:
    line = slice(source.line_start(position), position)
    return "#" in source.text[line] and not source.masked[line].strip()


def _statement_of(node: Node) -> Node:
    return next(
        each for each in (node, *node.ancestors()) if each.is_statement and each.kind not in ("Elif", "ExceptHandler")
    )


def _parenthesised_if_needed(run: Run, start: int, end: int, text: str) -> str:
    """Python's parser decides: parentheses are left out if the statement means the same without them."""
    source, wrapped = run.source, f"({text})"
    try:
        expression = parse(wrapped).body[0].value  # type: ignore[attr-defined]
    except SyntaxError:
        return text  # A starred item or a slice
    if isinstance(expression, _SELF_CONTAINED) and text.isprintable() and run.nodes[0].kind != "GeneratorExp":
        return text
    statement = _statement_of(run.nodes[0])
    first, last = statement.span
    opening = f"if 1:\n{source.indent_at(first)}" if source.starts_line(first) and source.indent_at(first) else ""

    def meaning(candidate: str) -> str | None:
        try:
            return ast.dump(parse(opening + source.text[first:start] + candidate + source.text[end:last]))
        except SyntaxError:
            return None

    bare = meaning(text)
    extends_chain = run.group.sort == "operand" and type(getattr(expression, "op", None)).__name__ == run.parent.atom
    return text if bare is not None and (extends_chain or meaning(wrapped) in (bare, None)) else wrapped
