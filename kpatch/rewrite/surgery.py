"""Replaces, inserts and deletes runs of code. Each function raises SyntaxError where that cannot keep the meaning."""

from __future__ import annotations

import re

from kpatch.rewrite import fitting, forms, snippet
from kpatch.rewrite.forms import Code
from kpatch.rewrite.source import Source, mask
from kpatch.rewrite.splice import ListKind, Siblings, Splice
from kpatch.rewrite.tree import Node, Run

_KINDS_BY_SORT: dict[str, ListKind] = {"argument": "arguments", "parameter": "parameters", "entry": "entries"}
_KINDS_BY_PARENT: dict[str, ListKind] = {
    "List": "list", "Set": "set", "Tuple": "tuple", "ImportFrom": "names", "Import": "modules"
}  # fmt: skip
_DEFINITION = re.compile(r"(?m)^(def|async def|class) ")
_HEADER_LINES = 3
"""A comment this near the top may be a shebang, an encoding or a licence, and stays there."""


def replace(run: Run, code: Code) -> list[Splice]:
    start, end = run.span
    text = _laid_out(code, run.source, start)
    node = run.nodes[0]
    if run.group.sort == "statement":
        if node.kind == "Elif" and code.form != forms.ELIF:
            raise SyntaxError("an `elif` can be replaced only by other `elif` clauses")
        if not _owns_its_lines(run):
            return [_in_line(run, code)]
        return [Splice(start, end, text)]
    if run.group.sort == "operand":
        word = _word_of(run)
        if len(run.nodes) > 1 or fitting.is_chain(word, text):
            return _in_list(run, fitting.as_operand(word, text))
    if code.form == forms.EXPRESSION and len(run.nodes) == 1:
        return [Splice(*node.span, fitting.fitted(node, text))]  # Its own parentheses stay.
    _require_outside_fstring(run)
    if run.group.sort in ("part", "decorator") or _is_one_for_one(run, code):
        return [Splice(start, end, text)]
    return _in_list(run, text)


def replace_header(node: Node, code: Code) -> list[Splice]:
    start, end = node.header
    return [Splice(start, end, _laid_out(code, node.source, start))]


def replace_body(node: Node, code: Code) -> list[Splice]:
    source, body = node.source, node.field("body")
    indent = _indent_of(Run.of(body[0]))
    text = source.newline + indent + code.at(indent, source.indent_unit, source.newline)
    return [Splice(node.header[1], source.line_end(body[-1].span[1]), text)]


def insert(run: Run, code: Code, after: bool) -> list[Splice]:
    if run.group.sort in ("statement", "decorator"):
        if _owns_its_lines(run):
            return [_insert_lines(run, code, after)]
        return [_as_insertion(_in_line(run, code), after)]
    text = _laid_out(code, run.source, run.span[0])
    if run.group.sort == "operand":
        text = fitting.as_operand(_word_of(run), text)
    if run.nodes[0].is_sole_generator:
        arguments = [run.text, text] if after else [text, run.text]
        return [Splice(*run.span, f"({', '.join(arguments)})")]
    return [_as_insertion(splice, after) for splice in _in_list(run, text)]


def delete(run: Run) -> list[Splice]:
    if run.group.sort not in ("statement", "decorator"):
        return _in_list(run, "")
    if not _owns_its_lines(run):
        return [_in_line(run, None)]
    start, end = run.span
    return [Splice(run.source.line_start(start), run.source.next_line_start(end), "", siblings=_block_of(run))]


def delete_clause(clause: Node) -> list[Splice]:
    """Remove one `elif` and keep those that follow it."""
    source = clause.source
    end = clause.field("body")[-1].span[1]
    return [Splice(source.line_start(clause.span[0]), source.next_line_start(end), "")]


def _laid_out(code: Code, source: Source, position: int) -> str:
    return code.at(source.indent_at(position), source.indent_unit, source.newline)


def _word_of(operands: Run) -> str:
    return str(operands.parent.atom).lower()


def _require_outside_fstring(run: Run) -> None:
    if run.nodes[0].is_in_fstring:
        raise SyntaxError("in an f-string only an expression can be replaced; replace the call, or the whole string")


def _is_one_for_one(run: Run, code: Code) -> bool:
    if len(run.nodes) > 1 or run.nodes[0].is_sole_generator:
        return False
    if run.parent.kind == "Tuple" and not run.parent.has_brackets:  # There the item may need them.
        return False
    try:
        return len(snippet.reparse(code.form.around(code.text), code.form).nodes) == 1
    except SyntaxError:
        return False


def _as_insertion(splice: Splice, after: bool) -> Splice:
    """The splice that puts the same text beside the items, and not in their place."""
    siblings = splice.siblings
    assert siblings
    position, index = (splice.end, siblings.stop) if after else (splice.start, siblings.first)
    return Splice(position, position, splice.text, siblings=siblings._replace(first=index, stop=index, follows=after))


def _in_list(run: Run, text: str) -> list[Splice]:
    """The splice that puts items in the place of a run."""
    _require_outside_fstring(run)
    if run.nodes[0].is_sole_generator:
        return [Splice(*run.span, f"({text})")]
    source = run.source
    first, last = run.whole_list.span
    start, end = first, last
    follower, position = source.ahead(last)
    if run.group.sort == "operand":
        kind: ListKind = "and" if _word_of(run) == "and" else "or"
    else:
        kind = _KINDS_BY_SORT.get(run.group.sort) or _KINDS_BY_PARENT[run.parent.kind]
        if follower == "," and not (run.parent.kind == "Tuple" and position >= run.parent.span[1]):
            end = position + 1
        if run.parent.has_brackets:
            start, end = source.behind(first)[1] + 1, source.ahead(end)[1]
        elif kind == "tuple":
            kind = "bare tuple"
    siblings = Siblings(kind, start, end, len(run.group.nodes), last, "", run.start, run.stop)
    return [Splice(*run.span, text, siblings=siblings)]


def _block_of(run: Run) -> Siblings | None:
    """None for what may be left with no statement."""
    if run.group.sort != "statement" or run.parent.kind == "Module" or run.nodes[0].kind in ("Elif", "ExceptHandler"):
        return None
    start, end = run.whole_list.span
    return Siblings("block", start, end, len(run.group.nodes), end, run.source.indent_at(start), run.start, run.stop)


def _in_line(run: Run, code: Code | None) -> Splice:
    """The splice that puts code in the place of statements that share their line with other code."""
    source, statements = run.source, run.group.nodes

    def is_joined_to_next(index: int) -> bool:
        follower, position = source.ahead(statements[index].span[1])
        return follower == ";" and not _has_line_break(source, position, statements[index + 1].span[0])

    first, stop = run.start, run.stop
    while first > 0 and is_joined_to_next(first - 1):
        first -= 1
    while stop < len(statements) and is_joined_to_next(stop - 1):
        stop += 1
    if not all(is_joined_to_next(index) for index in range(run.start, run.stop - 1)):
        raise SyntaxError("the match takes only part of a line of several statements; match the whole line")
    start, last = run._replace(start=first, stop=stop).span
    follower, position = source.ahead(last)
    end = position + 1 if follower == ";" else last
    kind: ListKind = "line"
    if _is_inline(run):
        kind, start = "suite", source.behind(start)[1] + 1
    indent = _indent_of(run)
    siblings = Siblings(kind, start, end, stop - first, last, indent, run.start - first, run.stop - first)
    text = code.at(indent, source.indent_unit, source.newline) if code else ""
    return Splice(*run.span, text, siblings=siblings)


def _owns_its_lines(run: Run) -> bool:
    start, end = run.span
    return run.source.starts_line(start) and run.source.ends_line(end) and not _is_inline(run)


def _has_line_break(source: Source, start: int, end: int) -> bool:
    return re.search(r"(?<!\\)(?<!\\\r)[\r\n]", source.masked[start:end]) is not None


def _is_inline(run: Run) -> bool:
    """Whether the run's block follows its colon on the same line."""
    if run.group.sort != "statement" or run.parent.kind == "Module":
        return False
    start = run.group.nodes[0].span[0]
    return not _has_line_break(run.source, run.source.behind(start)[1], start)


def _indent_of(run: Run) -> str:
    source = run.source
    if not _is_inline(run):
        return source.indent_at(run.group.nodes[0].span[0])
    owner = run.parent
    if owner.kind == "match_case":  # It has no position of its own.
        pattern_start = owner.field("pattern")[0].span[0]
        return source.indent_at(source.masked.rfind("case", 0, pattern_start)) + source.indent_unit
    return source.indent_at(owner.span[0]) + source.indent_unit


def _insert_lines(run: Run, code: Code, after: bool) -> Splice:
    source, (start, end) = run.source, run.span
    indent = source.indent_at(start)
    text = indent + _laid_out(code, source, start)
    blank_lines = ""
    if code.form == forms.STATEMENTS and _DEFINITION.search(mask(code.text)):
        blank_lines = source.newline * (1 if indent else 2)
    if after:
        last = run.nodes[-1]
        if code.form == forms.ELIF and last.kind in ("If", "Elif"):
            end = last.field("body")[-1].span[1]  # The new clause comes before the old ones.
        position = source.line_end(end)
        text = blank_lines + source.newline + text
    else:
        if (run.nodes[0].kind == "Elif") != (code.form == forms.ELIF):
            raise SyntaxError("an `elif` can go before another `elif` only, and nothing else can")
        position = source.line_start(start)
        while code.form != forms.DECORATORS and _follows_a_comment(source, position):
            position = source.line_start(position - 1)  # A comment stays with its statement.
        text = text + source.newline + blank_lines
    block = _block_of(run)
    return Splice(position, position, text, siblings=block and block._replace(stop=block.first))


def _follows_a_comment(source: Source, line_start: int) -> bool:
    if source.line_of(line_start) <= _HEADER_LINES:
        return False
    line = slice(source.line_start(line_start - 1), line_start - 1)
    return "#" in source.text[line] and not source.masked[line].strip()
