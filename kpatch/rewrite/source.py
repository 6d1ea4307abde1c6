"""Python source as text, with what is needed to cut it at the right characters."""

from __future__ import annotations

import ast
import bisect
import contextlib
import functools
import io
import re
import sys
import tokenize
import warnings
from collections.abc import Iterator, Sequence

_STRING_OR_COMMENT = re.compile(
    r"""\#[^\r\n]*
    | '''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*'''
    | \"\"\"[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*\"\"\"
    | '[^'\\\r\n]*(?:\\(?:\r\n|.)[^'\\\r\n]*)*'
    | "[^"\\\r\n]*(?:\\(?:\r\n|.)[^"\\\r\n]*)*"
    """,
    re.VERBOSE | re.DOTALL,
)
_NEWLINE = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_DEEPEST_RECURSION = 6000
_AS_SPACES = bytes(byte if byte in b"\r\n" else ord(" ") for byte in range(256))
_BLANK = " \t\f\r\n\\"


def encoding_of(content: bytes) -> str:
    return tokenize.detect_encoding(io.BytesIO(content).readline)[0]


def decode(content: bytes) -> str:
    """The text of a Python file, with its line ends as they are."""
    return content.decode(encoding_of(content))


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The compiler repeats them when the code is really compiled.
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "too deeply nested") from None


def parse_expression(code: str) -> ast.expr:
    statement = parse(f"({code}\n)").body[0]
    assert isinstance(statement, ast.Expr)
    return statement.value


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """libcst and pyflakes take several frames for each term of a long sum."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _DEEPEST_RECURSION))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def mask(text: str) -> str:
    """The text with comments as spaces and strings as quotes, so that punctuation can be searched for."""
    return _STRING_OR_COMMENT.sub(_blank_out, text)


def _blank_out(found: re.Match[str]) -> str:
    filler = " " if found[0].startswith("#") else '"'
    return filler * len(found[0])


def newline_of(text: str) -> str:
    found = _NEWLINE.search(text)
    return found[0] if found else "\n"


def split_lines(text: str) -> list[str]:
    """With their ends. Unlike `str.splitlines`, it does not break at a form feed."""
    return _LINE.findall(text)


def unix_lines(text: str) -> str:
    return _NEWLINE.sub("\n", text)


def one_line(code: str, width: int = 110) -> str:
    """Code as a message shows it."""
    line = " ".join(code[: width * 20].split())
    line = re.sub(r"(?<=[(\[{]) | (?=[)\]}])", "", line)
    if len(line) <= width:
        return line
    return line[: width - 3] + "..."


def is_docstring(statement: ast.AST) -> bool:
    value = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items two sequences have in common at their start."""
    for length, (mine, theirs) in enumerate(zip(one, other)):
        if mine != theirs:
            return length
    return min(len(one), len(other))


def preamble_length(module: ast.Module) -> int:
    """How many statements must stay at the top: the docstring and the `__future__` imports."""
    length = 0 if ast.get_docstring(module, clean=False) is None else 1
    for statement in module.body[length:]:
        if not (isinstance(statement, ast.ImportFrom) and statement.module == "__future__"):
            break
        length += 1
    return length


class Source:
    """Positions are offsets into `text`. Each of the `skipped` ranges, which are in order, is parsed as `()`."""

    def __init__(self, text: str, name: str = "<snippet>", skipped: Sequence[range] = ()) -> None:
        self.text = text
        self.name = name
        self.parsed_text = _without(text, skipped)
        self.tree = parse(self.parsed_text)
        self._line_starts = [0, *(found.end() for found in _NEWLINE.finditer(text))]
        self._is_ascii = text.isascii()

    @functools.cached_property
    def masked(self) -> str:
        return mask(self.text)

    @functools.cached_property
    def newline(self) -> str:
        return newline_of(self.text)

    @functools.cached_property
    def indent_unit(self) -> str:
        found = re.search(r"(?m)^\w.*:\s*\n([ \t]+)\S", self.masked)
        return found[1] if found else "    "

    def offset(self, line: int, column: int) -> int:
        """The position of an `ast` location, whose column counts UTF-8 bytes."""
        start = self._line_starts[line - 1]
        if self._is_ascii:
            return start + column
        ahead = self.text[start : start + column].encode()[:column]
        return start + len(ahead.decode(errors="ignore"))

    def span(self, node: ast.AST) -> tuple[int, int]:
        """Where a node starts and ends. A def starts at its first decorator."""
        start = self.offset(node.lineno, node.col_offset)  # type: ignore[attr-defined]
        for decorator in getattr(node, "decorator_list", ())[:1]:
            start = self.masked.rfind("@", 0, self.span(decorator)[0])
        return start, self.offset(node.end_lineno, node.end_col_offset)  # type: ignore[attr-defined]

    def code(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def line_of(self, position: int) -> int:
        return bisect.bisect_right(self._line_starts, position)

    def line_start(self, position: int) -> int:
        return self._line_starts[self.line_of(position) - 1]

    def next_line_start(self, position: int) -> int:
        line = self.line_of(position)
        if line < len(self._line_starts):
            return self._line_starts[line]
        return len(self.text)

    def line_end(self, position: int) -> int:
        """Ahead of the line's break."""
        rest = self.text[position : self.next_line_start(position)]
        return position + len(rest.rstrip("\r\n"))

    def indent_at(self, position: int) -> str:
        line = self.text[self.line_start(position) : position].lstrip("\f")
        return line[: len(line) - len(line.lstrip(" \t"))]

    def starts_line(self, position: int) -> bool:
        return not self.text[self.line_start(position) : position].strip()

    def ends_line(self, position: int) -> bool:
        return not self.masked[position : self.next_line_start(position)].strip()

    def ahead(self, position: int) -> tuple[str, int]:
        """The next character of code and its position."""
        while position < len(self.text) and self.masked[position] in _BLANK:
            position += 1
        return self.masked[position : position + 1], position

    def behind(self, position: int) -> tuple[str, int]:
        """The previous character of code and its position."""
        position -= 1
        while position >= 0 and self.masked[position] in _BLANK:
            position -= 1
        if position < 0:
            return "", position
        return self.masked[position], position

    def balanced(self, start: int, end: int) -> tuple[int, int]:
        """Widen a range to the parentheses that it opens or closes."""
        depth = lowest = 0
        for parenthesis in re.findall(r"[()]", self.masked[start:end]):
            depth += 1 if parenthesis == "(" else -1
            lowest = min(lowest, depth)
        for _ in range(-lowest):
            start = self.behind(start)[1]
        for _ in range(depth - lowest):
            end = self.ahead(end)[1] + 1
        return start, end


def _without(text: str, ranges: Sequence[range]) -> str:
    """With empty parentheses for each range, such that all other code keeps its line and its column."""
    parts = []
    position = 0
    for each in ranges:
        blank = text[each.start : each.stop].encode().translate(_AS_SPACES).decode()
        if len(blank) > 1:
            parts += [text[position : each.start], f"({blank[1:-1]})"]
            position = each.stop
    return "".join([*parts, text[position:]])


@functools.lru_cache(maxsize=4)
def read_source(text: str, name: str) -> Source:
    """A whole file. The steps of one rewrite share it, so none may change its tree."""
    return Source(text, name)
