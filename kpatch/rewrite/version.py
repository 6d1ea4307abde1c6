"""One version of a def, with some edits made, taken apart into the pieces that a rendering puts together."""

from __future__ import annotations

import ast
import bisect
import functools
import re
from collections.abc import Sequence

from kpatch.rewrite.difference import Function, statements_below
from kpatch.rewrite.lines import Line, text_of
from kpatch.rewrite.source import Source, is_docstring

_OPENING = "if 1:\n"  # Lets an indented def be parsed by itself.
_MASKED_STRING = re.compile(r'"{2,}')


class Version:
    """Raises SyntaxError if the lines are not Python, and LookupError if they hold no def of that name."""

    def __init__(self, lines: Sequence[Line], name: str, indent: str, file: Source) -> None:
        self.indent = indent
        self._file = file
        self._name = name
        self._read(list(lines))
        if not self.source.starts_line(self.source.span(self.node.body[0])[0]):
            self._read(self._with_body_below())

    def _read(self, lines: list[Line]) -> None:
        opening = _OPENING if self.indent else "\n"
        self.source = Source(opening + text_of(lines), self._file.name)
        self.lines = lines
        # By line of `source`, with one more past the end. A gap goes with the line that follows it.
        self._starts = [0, 0, 0, *(index + 1 for index, line in enumerate(lines) if line.text)]
        statements = self.source.tree.body
        if self.indent and isinstance(statements[0], ast.If):
            statements = [*statements[0].body, *statements[1:]]
        named = [each for each in statements if isinstance(each, Function) and each.name == self._name]
        if not named:
            raise LookupError(self._name)
        self.node = named[-1]
        self.is_alone = len(statements) == 1

    def _with_body_below(self) -> list[Line]:
        """`def f(): return 1` on two lines."""
        start = self.source.span(self.node.body[0])[0]
        index = self._starts[self.source.line_of(start) + 1] - 1
        line, column = self.lines[index], start - self.source.line_start(start)
        header = line._replace(text=line.text[:column].rstrip() + self._file.newline)
        body = line._replace(text=self.indent + self._file.indent_unit + line.text[column:])
        return [*self.lines[:index], header, body, *self.lines[index + 1 :]]

    @property
    def body_indent(self) -> str:
        return self.source.indent_at(self.source.span(self.node.body[0])[0])

    def decorator_index(self, number: int) -> int:
        """The index in `lines` of a decorator, counted from the outermost; one past the last is the def itself."""
        decorators = self.node.decorator_list
        if number == len(decorators):
            return self._starts[self.node.lineno]
        position = self.source.masked.rfind("@", 0, self.source.span(decorators[number])[0])
        return self._starts[self.source.line_of(position)]

    @functools.cached_property
    def body_start(self) -> int:
        """The index in `lines` of what follows the header and the docstring."""
        source, first = self.source, self.node.body[0]
        start, end = source.span(first)
        if is_docstring(first) and source.ends_line(end):
            return self._starts[source.line_of(end) + 1]
        return self._starts[source.line_of(source.behind(start)[1]) + 1]

    @functools.cached_property
    def statements(self) -> list[list[Line]]:
        """The body, split between its statements. The last part holds only what is left over, such as a gap."""
        parts = []
        start = self.body_start
        for statement in self.node.body:
            end = self.source.span(statement)[1]
            stop = self._starts[self.source.line_of(end) + 1]
            if stop > start and self.source.masked[end : self.source.next_line_start(end)].strip() in ("", ";"):
                parts.append(self.lines[start:stop])
                start = stop
        return [*parts, self.lines[start:]]

    @functools.cached_property
    def _edited_lines(self) -> list[int]:
        edited = []
        for number in range(2, len(self._starts) - 1):
            if any(line.splices for line in self.lines[self._starts[number] : self._starts[number + 1]]):
                edited.append(number)
        return edited

    def edited_functions(self) -> set[Function]:
        """The innermost def around each edit."""
        functions = [node for node in statements_below(self.node) if isinstance(node, Function)]
        edited = set()
        for line in self._edited_lines:
            around = [node for node in functions if node.lineno <= line <= (node.end_lineno or 0)]
            edited.add(max(around, key=lambda node: node.lineno, default=self.node))
        return edited

    def edited_statements(self) -> list[str]:
        """The code of each statement that has an edit in it, or of its header if it has a body."""
        edited = self._edited_lines
        codes = []
        for node in statements_below(self.node):
            if not isinstance(node, ast.stmt):
                continue
            body = getattr(node, "body", None)
            last = body[0].lineno if body else node.end_lineno or 0
            index = bisect.bisect_left(edited, node.lineno)
            if index < len(edited) and edited[index] <= last:
                codes.append(text_of(self.lines[self._starts[node.lineno] : self._starts[last + 1]]))
        return codes

    @property
    def header(self) -> str:
        """Equal for equal parameters and kind."""
        return type(self.node).__name__ + ast.dump(self.node.args)

    @property
    def decorators(self) -> list[str]:
        return [ast.dump(decorator) for decorator in self.node.decorator_list]

    def moved(self, lines: Sequence[Line], old: str, new: str) -> list[Line]:
        """Some of its lines with one margin changed for another. Strings that span lines keep their value."""
        result = []
        for line in lines:
            # A comment or a continuation may have less of a margin, and is then left where it is.
            if line.text.strip() and line.text.startswith(old) and id(line) not in self._inside_strings:
                line = line._replace(text=new + line.text[len(old) :])
            result.append(line)
        return result

    @functools.cached_property
    def _inside_strings(self) -> set[int]:
        """The ids of the lines that begin inside a string. A docstring moves, as `inspect.getsource` needs it to."""
        source = self.source
        docstrings = {source.span(each)[1] for each in statements_below(self.node) if is_docstring(each)}
        found = set()
        for string in _MASKED_STRING.finditer(source.masked):
            if string.end() not in docstrings:
                for number in range(source.line_of(string.start()), source.line_of(string.end() - 1)):
                    found.add(id(self.lines[self._starts[number + 2] - 1]))
        return found
