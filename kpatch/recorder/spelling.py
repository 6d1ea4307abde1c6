"""Writes code as a recipe holds it: as a pattern, or as what an edit puts in."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from kpatch.errors import RecipeError
from kpatch.rewrite import forms
from kpatch.rewrite.forms import Fragment
from kpatch.rewrite.matcher import pattern_for
from kpatch.rewrite.source import mask, unix_lines
from kpatch.rewrite.tree import Node, Run

SHORT = 100
"""So many characters fit on a line of a recipe."""

_HOLE = "$$$MOVED"
_HOLE_AS_NAME = "MOVED_________"
_FEWEST_MOVED = 4
_MOST_BLOCKS_COMPARED = 12
_LINE_BREAK = re.compile(r"(?P<closing>,?\s*\n\s*(?=[)\]}]))|(?P<opening>(?<=[(\[{])\s*\n\s*)|\s*\\?\n\s*")


class Moved(NamedTuple):
    """Statements that a change only moves, on both of its sides."""

    old: Run
    new: Run


def is_short(code: str) -> bool:
    return len(code) < 4 * SHORT and len(" ".join(code.split())) <= SHORT


def _on_one_line(code: str) -> str | None:
    """Without comments. None if the code is long, or holds a string that spans lines."""
    if not is_short(code):
        return None
    masked = mask(code)
    if any("\n" in code[string.start() : string.end()] for string in re.finditer('"+', masked)):
        return None
    # The masked text has lost its comments, and gets its strings back.
    without_comments = re.sub('"+', lambda string: code[string.start() : string.end()], masked)
    return _LINE_BREAK.sub(_joint, without_comments).strip()


def _joint(line_break: re.Match[str]) -> str:
    if line_break.lastgroup is None:
        return " "
    return "," if line_break[0].startswith(",") else ""  # A final comma can make a tuple.


def compact(code: str) -> str:
    return _on_one_line(code) or code


def header_of(node: Node) -> str:
    start, end = node.header
    plain, elif_form, except_form = forms.HEADER_FORMS
    form = {"Elif": elif_form, "ExceptHandler": except_form}.get(node.kind, plain)
    return compact(Fragment(unix_lines(node.source.text[start:end]), form, node.source.indent_at(start)).at(""))


def clause_of(run: Run, with_later_clauses: bool) -> str:
    """An `elif` or an `else`, with its block."""
    source, first = run.source, run.nodes[0]
    start, end = first.span[0], run.span[1]
    if first.kind != "Elif":
        start = source.masked.rindex("else", 0, start)
    elif not with_later_clauses:
        end = first.field("body")[-1].span[1]
    return Fragment(unix_lines(source.text[start:end]), forms.ELIF, source.indent_at(start)).at("")


def code_of(run: Run, moved: Run | None = None, known_text: str | None = None) -> str:
    """A run's text at the left margin, with a hole in place of `moved`.

    With `known_text`, the comments above and behind statements come along, unless that text has them too.
    """
    source, code = run.source, Fragment.of(run)
    start, end = run.span
    if known_text is not None and run.group.sort == "statement":
        start, end = _span_with_comments(run, known_text)
    text = source.text[start:end]
    if moved:  # A hole is no Python, so it is laid out under another name.
        text = source.text[start : moved.span[0]] + _HOLE_AS_NAME + source.text[moved.span[1] : end]
    if run.group.sort in ("operand", "part"):
        if line := _on_one_line(f"({text})"):
            return line[1:-1]
        return Fragment(f"({unix_lines(text)})", code.form, code.indent).at("")
    laid_out = Fragment(unix_lines(text), code.form, code.indent).at("").replace(_HOLE_AS_NAME, _HOLE)
    has_comments = known_text is not None and "#" in laid_out
    if has_comments or not _is_one_logical_line(run):
        return laid_out
    return compact(laid_out)


def _is_one_logical_line(run: Run) -> bool:
    if run.group.sort not in ("statement", "decorator"):
        return True
    return len(run.nodes) == 1 and not run.nodes[0].field("body") and run.nodes[0].kind != "Match"


def _span_with_comments(run: Run, known_text: str) -> tuple[int, int]:
    source = run.source
    start, end = run.span
    if not (source.starts_line(start) and source.ends_line(end)):
        return start, end
    behind = source.text[end : source.next_line_start(end)].rstrip()
    if behind.strip() not in known_text:
        end += len(behind)
    indent = source.indent_at(start)
    while line_start := source.line_start(start):
        above = source.line_start(line_start - 1)
        line = source.text[above:line_start]
        is_comment = line.startswith(f"{indent}#") and not source.masked[above:line_start].strip()
        if not is_comment or line.strip() in known_text:
            break
        start = above + len(indent)
    return start, end


def pattern_of(run: Run, moved: Run | None = None) -> str:
    code = code_of(run, moved)
    if run.group.sort in forms.ITEM_FORMS:
        return f"{code},"
    if mask(code).rstrip().endswith(","):
        return f"{code};"  # A final comma would make it a pattern for list items.
    return code


def can_spell(old: Run, new: Run) -> bool:
    """Whether a pattern can name the old code, or for an insertion a neighbour."""
    if not all(node.has_span and node.kind != "Slice" for node in (*old.nodes, *new.nodes)):
        return False
    if old.group.sort in ("statement", "decorator"):
        return True
    anchor = old
    if not old.nodes:
        neighbour = max(old.start - 1, 0)
        anchor = old._replace(start=neighbour, stop=neighbour + 1)
    try:
        matches = pattern_for(pattern_of(anchor)).search(anchor.parent)
    except (RecipeError, SyntaxError):
        return False
    return any(match.run.nodes == anchor.nodes for match in matches)


def moved_statements(old: Run, new: Run) -> Moved | None:
    """The longest stretch that only moves, as into a new `if`. Its two ends stay in the pattern, as anchors."""
    if old.group.sort != "statement":
        return None
    candidates = []
    for before, after in itertools.product(_long_blocks(old), _long_blocks(new)):
        matcher = difflib.SequenceMatcher(None, before.fingerprint, after.fingerprint, autojunk=False)
        longest = matcher.find_longest_match()
        if longest.size >= _FEWEST_MOVED:
            candidates.append(Moved(_middle(before, longest.a, longest.size), _middle(after, longest.b, longest.size)))
    return max(candidates, key=lambda moved: len(moved.old.text), default=None)


def _middle(run: Run, offset: int, size: int) -> Run:
    first = run.start + offset
    return run._replace(start=first + 1, stop=first + size - 1)


def _long_blocks(run: Run) -> list[Run]:
    long_ones = (block for block in _blocks(run) if len(block.nodes) >= _FEWEST_MOVED)
    return list(itertools.islice(long_ones, _MOST_BLOCKS_COMPARED))


def _blocks(run: Run) -> Iterator[Run]:
    yield run
    for node in run.nodes:
        for group in node.groups:
            if group.sort == "statement":
                yield from _blocks(Run(node, group, 0, len(group.nodes)))
