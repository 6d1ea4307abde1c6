"""A module as a tree of logical lines, which can be rearranged and written out again."""

from __future__ import annotations

import ast
import copy
import functools
import re
from collections.abc import Iterable, Iterator, Sequence

from kpatch.recorder.merge.words import is_content, shape_of, words_of
from kpatch.rewrite.source import Source, is_docstring, mask, unix_lines

IMPORTS = ("Import", "ImportFrom")
_INDENT = "    "
_BLOCK_FIELDS = ("body", "orelse", "cases")


class Piece:
    """A simple statement, or a header with its block as children.

    A statement that can have several clauses (`if`, `for`, `while`, `try`) is a piece without a head. Its children
    are the clauses, so that an `elif` comes and goes like a statement.
    """

    def __init__(self, kind: str, source: Source, line: int, children: Sequence[Piece] = ()) -> None:
        self.kind = kind
        self.source = source
        self.line = line
        self.head: ast.AST | None = None
        """The syntax of the statement or header, without any block."""
        self.rows: list[str] = []
        """The head's lines at the left margin. A string that spans lines stays inside one row."""
        self.above: list[str] = []
        """The comments and the blank lines above it."""
        self.parent: Piece | None = None
        self.index = 0
        self.children = list(children)
        for index, child in enumerate(self.children):
            child.parent = self
            child.index = index

    @functools.cached_property
    def words(self) -> tuple[str, ...]:
        """Equal for equal heads."""
        if self.head is None:
            return (self.kind,)
        if self.kind == "Docstring":  # Formatters change the spacing inside it.
            return (self.kind, "=" + " ".join(self.head.value.value.split()))  # type: ignore[attr-defined]
        return words_of(self.head)

    @functools.cached_property
    def shape(self) -> tuple[str, ...]:
        """Equal for heads that differ only in their variables."""
        return shape_of(self.words)

    @functools.cached_property
    def fingerprint(self) -> int:
        """Equal for equal code."""
        return hash((self.words, *[child.fingerprint for child in self.children]))

    @functools.cached_property
    def weight(self) -> int:
        """How much code it is."""
        return len(self.words) + sum(child.weight for child in self.children)

    @functools.cached_property
    def vocabulary(self) -> frozenset[str]:
        """The names and constants in it, at any depth."""
        return frozenset(filter(is_content, self.words)) | vocabulary_of(self.children)

    @property
    def name(self) -> str | None:
        """The name of a def or class."""
        if isinstance(self.head, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            return self.head.name
        return None

    @property
    def is_function(self) -> bool:
        return self.kind.endswith("FunctionDef")

    @property
    def is_clause(self) -> bool:
        return self.parent is not None and self.parent.has_clauses

    @property
    def has_clauses(self) -> bool:
        return not self.rows and self.kind != "Module"

    def walk(self) -> Iterator[Piece]:
        """This piece and all below it, in the order of the text."""
        pending = [self]
        while pending:
            piece = pending.pop()
            yield piece
            pending += reversed(piece.children)

    def lineage(self) -> Iterator[Piece]:
        """This piece, then each that holds it, up to the module."""
        piece: Piece | None = self
        while piece:
            yield piece
            piece = piece.parent

    @property
    def scope(self) -> Piece:
        """The innermost def, class or module that this piece is or is part of."""
        return next(piece for piece in self.lineage() if piece.name or piece.parent is None)

    @property
    def function(self) -> Piece:
        """The outermost def that this piece is or is part of, or else the module."""
        lineage = list(self.lineage())
        for piece in reversed(lineage):
            if piece.is_function:
                return piece
        return lineage[-1]

    @property
    def place(self) -> str:
        return f"{self.source.name}:{self.line}"

    def without_block(self) -> Piece:
        header = copy.copy(self)
        header.children = []
        return header

    def with_head(self, head: ast.AST, text: str) -> Piece:
        """A piece without children that stands for this one after a change to its head."""
        changed = Piece(self.kind, self.source, self.line)
        changed.head = head
        changed.rows = _rows(text, mask(text), margin="")
        changed.above = self.above
        return changed


def read_outline(text: str, path: str) -> Piece:
    """Raises SyntaxError."""
    source = Source(unix_lines(text), path)
    return Piece("Module", source, 1, _Reader(source).block(source.tree.body))


def vocabulary_of(pieces: Iterable[Piece]) -> set[str]:
    found: set[str] = set()
    for piece in pieces:
        found |= piece.vocabulary
    return found


def text_of(pieces: Sequence[Piece]) -> str:
    return "".join(f"{line}\n" for line in _lines(pieces, ""))


def _lines(pieces: Sequence[Piece], indent: str) -> Iterator[str]:
    for piece in pieces:
        for comment in piece.above:
            yield indent + comment if comment else ""
        if piece.has_clauses:
            for number, clause in enumerate(piece.children):
                keyword_start = "el" if number and clause.kind == "Branch" else ""
                yield from _header_and_block(clause, indent, keyword_start)
        else:
            yield from _header_and_block(piece, indent)


def _header_and_block(piece: Piece, indent: str, keyword_start: str = "") -> Iterator[str]:
    first, *rest = piece.rows
    yield indent + keyword_start + first
    for row in rest:
        yield indent + row
    yield from _lines(piece.children, indent + _INDENT)


def _rows(text: str, masked: str, margin: str) -> list[str]:
    rows = []
    start = 0
    for newline in re.finditer("\n", masked):
        rows.append(text[start : newline.start()].removeprefix(margin))
        start = newline.end()
    rows.append(text[start:].removeprefix(margin))
    return rows


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source

    def block(self, statements: Sequence[ast.stmt]) -> list[Piece]:
        pieces = []
        for statement in statements:
            piece = self._statement(statement)
            piece.above = self._above(self._source.span(statement)[0])
            pieces.append(piece)
        return pieces

    def _statement(self, node: ast.stmt) -> Piece:
        kind = type(node).__name__
        if isinstance(node, ast.If):
            clauses = self._branches(node)
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            clauses = [self._header("Loop", node, node.body), *self._bare_clause("else", node.orelse)]
        elif hasattr(node, "handlers"):
            clauses = self._try_clauses(node)  # type: ignore[arg-type]
        elif isinstance(node, ast.Match):
            return self._match(node)
        elif hasattr(node, "body"):
            return self._header(kind, node, node.body)
        else:
            return self._simple(node)
        return Piece(kind, self._source, node.lineno, clauses)

    def _simple(self, node: ast.stmt) -> Piece:
        kind = type(node).__name__
        if is_docstring(node):
            kind = "Docstring"
        start, end = self._source.span(node)
        if self._source.ends_line(end):  # Its comment comes along.
            end += len(self._source.text[end : self._source.next_line_start(end)].rstrip())
        piece = Piece(kind, self._source, node.lineno)
        piece.head = node
        piece.rows = self._rows_between(start, end)
        return piece

    def _header(self, kind: str, node: ast.stmt | ast.ExceptHandler, block: Sequence[ast.stmt]) -> Piece:
        start = self._source.span(node)[0]
        colon = self._source.masked.rindex(":", start, self._source.span(block[0])[0])
        piece = Piece(kind, self._source, node.lineno, self.block(block))
        piece.head = _without_blocks(node)
        piece.rows = self._rows_between(start, colon + 1)
        return piece

    def _branches(self, node: ast.If) -> list[Piece]:
        branches = []
        while True:
            branch = self._header("Branch", node, node.body)
            branch.rows[0] = branch.rows[0].removeprefix("el")
            branches.append(branch)
            following = node.orelse[0] if node.orelse else None
            if not isinstance(following, ast.If) or not self._source.code(following).startswith("elif"):
                return branches + self._bare_clause("else", node.orelse)
            node = following

    def _try_clauses(self, node: ast.Try) -> list[Piece]:
        clauses = self._bare_clause("try", node.body)
        for handler in node.handlers:
            clauses.append(self._header("Handler", handler, handler.body))
        return clauses + self._bare_clause("else", node.orelse) + self._bare_clause("finally", node.finalbody)

    def _bare_clause(self, keyword: str, block: Sequence[ast.stmt]) -> list[Piece]:
        if not block:
            return []
        clause = Piece(keyword, self._source, block[0].lineno - 1, self.block(block))
        clause.rows = [f"{keyword}:"]
        return [clause]

    def _match(self, node: ast.Match) -> Piece:
        cases = []
        for case in node.cases:
            cases.append(self._spelt_anew("Case", case, case.pattern.lineno, self.block(case.body)))
        return self._spelt_anew("Match", node, node.lineno, cases)

    def _spelt_anew(self, kind: str, node: ast.AST, line: int, children: list[Piece]) -> Piece:
        """`ast` does not say where a `case` begins."""
        piece = Piece(kind, self._source, line, children)
        piece.head = _without_blocks(node)
        piece.rows = [ast.unparse(piece.head).strip()]
        return piece

    def _rows_between(self, start: int, end: int) -> list[str]:
        source = self._source
        return _rows(source.text[start:end], source.masked[start:end], source.indent_at(start))

    def _above(self, position: int) -> list[str]:
        source = self._source
        if not source.starts_line(position):
            return []
        rows: list[str] = []
        end = source.line_start(position)
        while end:
            start = source.line_start(end - 1)
            if source.masked[start:end].strip():
                break
            rows.insert(0, source.text[start:end].strip())
            end = start
        return rows


def _without_blocks(node: ast.AST) -> ast.AST:
    head = copy.copy(node)
    for field in _BLOCK_FIELDS:
        if hasattr(head, field):
            setattr(head, field, [])
    return head
