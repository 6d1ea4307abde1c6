"""One version of a def, with some edits made, taken apart into the pieces that a rendering puts together."""

from __future__ import annotations

import ast
import functools
import re
import symtable
import warnings
from collections.abc import Iterator, Sequence

from kpatch.rewrite.difference import Function, bindings_among, own_nodes, statements_below
from kpatch.rewrite.lines import RenderedLine, text_of
from kpatch.rewrite.source import Source, is_docstring

PLAIN = "a plain function"

_OPENING = "if 1:\n"  # Lets an indented def be parsed by itself.
_MASKED_STRING = re.compile(r'"{2,}')


class Version:
    """Raises SyntaxError if the lines are not Python, and LookupError if they hold no def of that name."""

    def __init__(self, lines: Sequence[RenderedLine], name: str, indent: str, file: Source) -> None:
        self.indent = indent
        self._file = file
        self._name = name
        self._read(list(lines))
        if not self.source.starts_line(self.source.span(self.node.body[0])[0]):
            self._read(self._with_body_below())

    def _read(self, lines: list[RenderedLine]) -> None:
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

    def _with_body_below(self) -> list[RenderedLine]:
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
    def statements(self) -> list[list[RenderedLine]]:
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
    def nodes(self) -> list[ast.AST]:
        """Those of its own scope."""
        return list(own_nodes(self.node))

    @property
    def kind(self) -> str:
        """What a call of it gives, as a message says that."""
        is_async = isinstance(self.node, ast.AsyncFunctionDef)
        if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in self.nodes):
            return "an async generator" if is_async else "a generator"
        return "a coroutine" if is_async else PLAIN

    @property
    def header(self) -> str:
        """Equal for equal parameters and kind."""
        return self.kind + ast.dump(self.node.args)

    @property
    def decorators(self) -> list[str]:
        return [ast.dump(decorator) for decorator in self.node.decorator_list]

    def moved(self, lines: Sequence[RenderedLine], old: str, new: str) -> list[RenderedLine]:
        """Some of its lines with one margin changed for another. Strings that span lines keep their value."""
        result = []
        for line in lines:
            text = line.text.lstrip("\f")  # A form feed does not count as indentation.
            # A comment or a continuation may have less of a margin, and is then left where it is.
            if text.strip() and text.startswith(old) and id(line) not in self._inside_strings:
                line = line._replace(text=new + text[len(old) :])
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


def can_share_a_scope(versions: Sequence[Version]) -> bool:
    """Whether the bodies of some versions of a def would mean the same as branches of one body."""
    names = []
    for version in versions:
        if any(isinstance(node, ast.Global) for node in version.nodes):  # It may not follow a use of its name.
            return False
        names.append(set(bindings_among(version.nodes)))
    in_some = set.union(*names) - set.intersection(*names)
    return not in_some or all(in_some.isdisjoint(_globals_read_in(version)) for version in versions)


def _globals_read_in(version: Version) -> Iterator[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tables = symtable.symtable(version.source.text, "<patched>", "exec").get_children()
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            # A def named `top` passes for the module, and all its names for globals.
            is_own = symbol.is_assigned() or symbol.is_parameter() or symbol.is_imported()
            if symbol.is_referenced() and symbol.is_global() and not is_own:
                yield symbol.get_name()
