"""Works out the splice that replaces, inserts or deletes a run of code. Raises SyntaxError if none would do.

An edit that keeps some of its statement names a place in it, for `editor`. One that brings or removes whole lines has
nothing to keep, and is just those lines.
"""

from __future__ import annotations

import ast
import re

from kpatch.rewrite import forms
from kpatch.rewrite.forms import Fragment
from kpatch.rewrite.places import EnclosingBlock, Excerpt, Inside, StatementKind
from kpatch.rewrite.source import Source, mask, parse, parse_expression
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import DEFINITIONS, Node, Run

_HEADER_KINDS: dict[str, StatementKind] = {
    "Elif": "elif",
    "ExceptHandler": "except",
    "Match": "match",
    "match_case": "case",
}
_SELF_CONTAINED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List)
_DEFINITION = re.compile(r"(?m)^(def|async def|class) ")
_STRAY_DECORATOR = "a decorator goes before the def that it is for, or beside another decorator"
_HEADER_LINES = 3
"""A comment this near the top may be a shebang, an encoding or a licence, and stays there."""


def replace(run: Run, code: Fragment) -> list[Splice]:
    start, end = run.span
    text = _laid_out(code, run.source, start)
    node, sort = run.nodes[0], run.group.sort
    if sort == "statement":
        if node.kind == "Elif" and code.form != forms.ELIF:
            raise SyntaxError("an `elif` can be replaced only by other `elif` clauses")
        if node.kind == "ExceptHandler" and code.form != forms.EXCEPT:
            raise SyntaxError("an `except` can be replaced only by other `except` clauses")
        if code.form == forms.DECORATORS:
            raise SyntaxError(_STRAY_DECORATOR)
        if _owns_its_lines(run):
            return [Splice(start, end, text)]
        return [_among_statements(run, code)]
    if code.form == forms.DECORATORS:
        return [Splice(start, end, text)]
    if sort == "operand" and (len(run.nodes) > 1 or _is_chain_like(run, text)):
        return [_among_members(run, text)]
    if code.form != forms.EXPRESSION:
        return [_among_members(run, text)]
    if node.kind in ("Starred", "Slice"):  # To libcst these are items, and no expressions.
        is_safe = isinstance(parse_expression(text), _SELF_CONTAINED)
        return [_among_members(run, text if is_safe else f"({text})")]
    return [_expression(node, text)]


def replace_header(node: Node, code: Fragment) -> list[Splice]:
    start, end = node.header
    if node.field("decorator_list") and len(parse(code.form.around(code.text)).body) > 1:
        raise SyntaxError("the new code would come between a def and its decorators; add it with `before`")
    return [Splice(start, end, _laid_out(code, node.source, start))]


def replace_body(node: Node, code: Fragment) -> list[Splice]:
    source, body = node.source, node.field("body")
    indent = _indent_of(Run.of(body[0]))
    text = source.newline + indent + code.at(indent, source.indent_unit, source.newline)
    return [Splice(node.header[1], source.line_end(body[-1].span[1]), text)]


def insert(run: Run, code: Fragment, after: bool) -> list[Splice]:
    is_before_a_def = run.nodes[0].kind in DEFINITIONS and not after
    if code.form == forms.DECORATORS and run.group.sort == "statement" and not is_before_a_def:
        raise SyntaxError(_STRAY_DECORATOR)
    if run.group.sort not in ("statement", "decorator"):
        splice = _among_members(run, _laid_out(code, run.source, run.span[0]))
    elif _owns_its_lines(run):
        return [_new_lines(run, code, after)]
    else:
        splice = _among_statements(run, code)
    place = splice.place
    assert isinstance(place, Inside)
    position, index = (splice.end, place.stop) if after else (splice.start, place.first)
    return [Splice(position, position, splice.text, place=place._replace(first=index, stop=index, follows=after))]


def delete(run: Run) -> list[Splice]:
    if run.group.sort not in ("statement", "decorator"):
        return [_among_members(run, "")]
    if not _owns_its_lines(run):
        return [_among_statements(run, None)]
    start, end = run.span
    block = _block_of(run, growth=-len(run.nodes))
    return [Splice(run.source.line_start(start), run.source.next_line_start(end), "", place=block)]


def delete_clause(clause: Node) -> list[Splice]:
    """Remove one `elif` and keep those that follow it."""
    source = clause.source
    end = clause.field("body")[-1].span[1]
    return [Splice(source.line_start(clause.span[0]), source.next_line_start(end), "")]


def _laid_out(code: Fragment, source: Source, position: int) -> str:
    return code.at(source.indent_at(position), source.indent_unit, source.newline)


def _expression(node: Node, text: str) -> Splice:
    if node.is_bare_index:
        assert node.parent
        place = Inside(_excerpt_around(node), "index", *node.parent.span)
    else:
        place = Inside(_excerpt_around(node), "expression", *node.span)
    return Splice(*node.span, text, place=place._replace(is_bare=_needs_no_parentheses(node, text)))


def _needs_no_parentheses(node: Node, text: str) -> bool:
    assert node.parent
    if node.parent.kind == "MatchValue":
        _require_no_capture(text)
        return False
    if any(isinstance(ancestor.ast, ast.pattern) for ancestor in node.ancestors()):  # There they are not allowed.
        return True
    start, end = node.span
    neighbours = node.source.text[max(start - 1, 0) : start] + node.source.text[end : end + 1]
    touches_a_word = any(character.isalnum() for character in neighbours)  # As in `not[a]`
    if touches_a_word or node.is_in_fstring or not text.isprintable():
        return False
    return isinstance(parse_expression(text), _SELF_CONTAINED)


def _require_no_capture(pattern: str) -> None:
    for part in ast.walk(parse(f"match _:\n case ({pattern}): pass")):
        if isinstance(part, (ast.MatchAs, ast.MatchStar)):
            raise SyntaxError("in a `case`, a plain name matches anything and binds it; use a dotted name or a literal")


def _among_members(run: Run, text: str) -> Splice:
    """The splice that puts items or operands in the place of a run."""
    holder = run.parent
    if holder.is_bare_index:
        assert holder.parent
        holder = holder.parent
    if holder.is_in_fstring:
        _require_editable_in_fstring(holder)
    place = Inside(_excerpt_around(run.nodes[0]), "items", *holder.span, run.start, run.stop)
    if run.group.sort == "operand":
        joins_the_chain = not text or (_is_chain_like(run, text) and "\n" not in text)
        place = place._replace(part="operands", is_bare=joins_the_chain)
    return Splice(*run.span, text, place=place)


def _is_chain_like(operands: Run, text: str) -> bool:
    """Whether new code is a chain of the same word, `and` or `or`, as some operands."""
    new = parse_expression(text)
    return isinstance(new, ast.BoolOp) and type(new.op).__name__ == operands.parent.atom


def _excerpt_around(node: Node) -> Excerpt:
    if node.is_in_fstring and node.is_expression:
        _require_editable_in_fstring(node)
    outer = node
    while not (outer.is_statement or outer.kind == "match_case" or outer.group.sort == "decorator"):
        assert outer.parent
        outer = outer.parent
    if outer.group.sort == "decorator":
        return Excerpt("decorator", *Run.of(outer).span)
    if outer.is_compound:
        return Excerpt(_HEADER_KINDS.get(outer.kind, "header"), *outer.header)
    return _excerpt_of(_logical_line(Run.of(outer)))


def _require_editable_in_fstring(node: Node) -> None:
    """Before Python 3.12, some positions inside an f-string are wrong. And `{x=}` prints its own text."""
    text = node.source.text
    field = next(each for each in [node, *node.ancestors()] if each.parent and each.parent.kind == "fields")
    try:
        is_in_place = ast.dump(parse_expression(text[slice(*field.span)])) == ast.dump(field.ast)
    except SyntaxError:
        is_in_place = False
    if not is_in_place or re.compile(r"[\s)]*=").match(text, field.span[1]):
        raise SyntaxError("this part of an f-string cannot be edited by itself; replace the whole string")


def _among_statements(run: Run, code: Fragment | None) -> Splice:
    """The splice that puts code in the place of statements that share their line with other code."""
    line = _logical_line(run)
    excerpt = _excerpt_of(line)
    text = code.at(excerpt.indent, run.source.indent_unit, run.source.newline) if code else ""
    place = Inside(excerpt, "statements", first=run.start - line.start, stop=run.stop - line.start)
    return Splice(*run.span, text, place=place)


def _logical_line(run: Run) -> Run:
    """Some simple statements, with those that semicolons join to them."""
    source, statements = run.source, run.group.nodes

    def is_joined_to_next(index: int) -> bool:
        follower, position = source.ahead(statements[index].span[1])
        return follower == ";" and not _has_line_break(source, position, statements[index + 1].span[0])

    if not all(map(is_joined_to_next, range(run.start, run.stop - 1))):
        raise SyntaxError("the match takes only part of a line of several statements; match the whole line")
    first, stop = run.start, run.stop
    while first > 0 and is_joined_to_next(first - 1):
        first -= 1
    while stop < len(statements) and is_joined_to_next(stop - 1):
        stop += 1
    return run._replace(start=first, stop=stop)


def _excerpt_of(line: Run) -> Excerpt:
    start, end = line.span
    follower, position = line.source.ahead(end)
    if follower == ";":
        end = position + 1
    if _is_inline(line):
        return Excerpt("suite", line.source.behind(start)[1] + 1, end, _indent_of(line))
    return Excerpt("line", start, end, _indent_of(line))


def _block_of(run: Run, growth: int) -> EnclosingBlock | None:
    """None for what may be left with no statement."""
    if run.group.sort != "statement" or run.parent.kind == "Module" or run.nodes[0].kind in ("Elif", "ExceptHandler"):
        return None
    start = run.group.nodes[0].span[0]
    return EnclosingBlock(start, len(run.group.nodes), run.source.indent_at(start), growth)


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
    if _is_inline(run):
        return source.indent_at(run.parent.header[0]) + source.indent_unit
    return source.indent_at(run.group.nodes[0].span[0])


def _new_lines(run: Run, code: Fragment, after: bool) -> Splice:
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
    return Splice(position, position, text, place=_block_of(run, growth=1))


def _follows_a_comment(source: Source, line_start: int) -> bool:
    if source.line_of(line_start) <= _HEADER_LINES:
        return False
    line = slice(source.line_start(line_start - 1), line_start - 1)
    return "#" in source.text[line] and not source.masked[line].strip()
