"""A uniform view of Python's syntax tree, in which everything that can repeat is a list of nodes.

It is built on `ast`, which has already dropped layout, comments, quote style and redundant parentheses,
and which parses a kernel file several times faster than libcst does.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterator
from typing import Any, Literal, NamedTuple

from kpatch.rewrite.source import Source

Sort = Literal["statement", "argument", "element", "entry", "parameter", "import", "decorator", "operand", "part"]
"""What a list holds. A `part` is a child that cannot be added to or removed."""

DEFINITIONS = ("FunctionDef", "AsyncFunctionDef", "ClassDef")
_DEFINING_WORD = re.compile("def|class")
_IGNORED_FIELDS = {"ctx", "type_comment", "type_ignores", "kind", "simple", "keywords", "is_lazy", "op", "ops"}
_SORTS: dict[str, Sort] = {"elts": "element", "decorator_list": "decorator", "handlers": "statement"}


class Group(NamedTuple):
    field: str
    sort: Sort
    nodes: list[Node]


class Node:
    """Children are built on demand, so a search in one def does not pay for the file."""

    __slots__ = (
        "_fields", "_fingerprint", "_groups", "_span", "ast", "atom", "group", "index", "kind", "parent", "source"
    )  # fmt: skip

    parent: Node | None
    group: Group
    index: int

    def __init__(self, source: Source, kind: str, atom: Hashable = None, origin: Any = None) -> None:
        self.source, self.kind, self.atom, self.ast = source, kind, atom, origin
        self.parent = None
        self._groups: list[Group] | None = None if origin else []
        self._span: tuple[int, int] | None = None
        self._fingerprint: int | None = None
        self._fields: Node | None = None

    @property
    def groups(self) -> list[Group]:
        if self._groups is None:
            self._adopt(_groups_of(self.source, self.ast))
        return self._groups or []

    def _adopt(self, groups: list[Group], span: tuple[int, int] | None = None) -> Node:
        self._groups, self._span = groups, span or self._span
        for group in groups:
            for index, child in enumerate(group.nodes):
                child.parent, child.group, child.index = self, group, index
        return self

    @property
    def children(self) -> list[Node]:
        return [child for group in self.groups for child in group.nodes]

    @property
    def fstring_fields(self) -> Node:
        """A node that holds the expressions in an f-string. Only searches look there: to all else it is a leaf."""
        if self._fields is None:
            expressions = [_node(self.source, value) for value in _interpolated(self.ast)]
            self._fields = Node(self.source, "fields")._adopt([Group("values", "part", expressions)])
            self._fields.parent, self._fields.index = self, 0
            self._fields.group = Group("fields", "part", [self._fields])
        return self._fields

    @property
    def is_in_fstring(self) -> bool:
        return any(ancestor.kind == "JoinedStr" for ancestor in self.ancestors())

    @property
    def is_sole_generator(self) -> bool:
        """As in `sum(x for x in y)`, where it shares the call's parentheses."""
        if self.kind != "GeneratorExp" or self.parent is None or self.group.sort != "argument":
            return False
        return self.span[1] == self.parent.span[1]

    @property
    def is_bare_index(self) -> bool:
        """Whether it is the tuple in `x[a, b]`, which has no parentheses."""
        if self.kind != "Tuple" or self.group.field != "slice":
            return False
        elements = self.field("elts")
        return bool(elements) and Run.of(elements[0]).span[0] == self.span[0]

    def field(self, name: str) -> list[Node]:
        return next((group.nodes for group in self.groups if group.field == name), [])

    @property
    def has_span(self) -> bool:
        """False for identifiers, and for glue such as a comprehension's clauses."""
        return self._span is not None or hasattr(self.ast, "lineno")

    @property
    def span(self) -> tuple[int, int]:
        if self._span is None:
            self._span = self.source.span(self.ast)
        return self._span

    @property
    def is_expression(self) -> bool:
        return isinstance(self.ast, ast.expr)

    @property
    def is_statement(self) -> bool:
        return self.parent is not None and self.group.sort == "statement"

    @property
    def is_compound(self) -> bool:
        """Whether a statement or a clause has a header, with statements below it."""
        return hasattr(self.ast, "body") or self.kind == "Match"

    @property
    def fingerprint(self) -> int:
        """Equal for equal code."""
        if self._fingerprint is not None:
            return self._fingerprint
        pending = [self]
        for node in pending:  # Not recursive: a long sum nests deeper than Python's stack allows.
            pending += [child for child in node.children if child._fingerprint is None]
        for node in reversed(pending):
            parts: list[Hashable] = [node.kind, node.atom]
            for group in node.groups:
                parts.append(tuple(child._fingerprint for child in group.nodes))
            node._fingerprint = hash(tuple(parts))
        return self._fingerprint or 0

    def walk(self, word: str = "", into_fstrings: bool = False) -> Iterator[Node]:
        """This node and all below it, in order. Statements whose text lacks `word` are passed over."""
        stack = [self]
        while stack:
            node = stack.pop()
            if word and node.is_statement and self.source.text.find(word, *node.span) < 0:
                continue
            yield node
            if into_fstrings and node.kind == "JoinedStr":
                stack.append(node.fstring_fields)
            for group in reversed(node.groups):
                stack += reversed(group.nodes)

    def ancestors(self) -> Iterator[Node]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    @property
    def name(self) -> str:
        return self.ast.name

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the defs and classes from the module down to this node."""
        return tuple(node.name for node in [self, *self.ancestors()][::-1] if node.kind in DEFINITIONS)

    @property
    def header(self) -> tuple[int, int]:
        """The range from a compound statement's keyword to its colon."""
        source = self.source
        if self.kind == "match_case":  # It has no position of its own.
            start = source.masked.rfind("case", 0, self.field("pattern")[0].span[0])
        else:
            start = source.offset(self.ast.lineno, self.ast.col_offset)
        if self.kind == "Match":
            below = self.field("cases")[0].header[0]
        else:
            below = self.field("body")[0].span[0]
        return start, source.masked.rfind(":", start, below) + 1


def root_of(source: Source) -> Node:
    return Node(source, "Module", origin=source.tree)


def definitions(scope: Node, nested: bool = True) -> Iterator[Node]:
    """The defs and classes below a node. Without `nested`, only those that are not inside a function."""
    for group in scope.groups:
        if group.sort != "statement" and group.field != "cases":
            continue
        for node in group.nodes:
            if node.kind in DEFINITIONS:
                yield node
            if _may_hold_definitions(node) and (nested or not node.kind.endswith("FunctionDef")):
                yield from definitions(node, nested)


def _may_hold_definitions(node: Node) -> bool:
    """A look at its text spares building the nodes of most blocks."""
    if not node.has_span:  # A `case`
        return True
    start, end = node.span
    return node.is_compound and _DEFINING_WORD.search(node.source.text, start + 1, end) is not None


def _node(source: Source, value: ast.AST | str | int | None) -> Node:
    if not isinstance(value, ast.AST):
        return Node(source, "Name", value)  # An identifier, which a hole can stand for.
    kind, atom = type(value).__name__, None
    if isinstance(value, (ast.Name, ast.Constant, ast.JoinedStr, ast.MatchSingleton)):
        # An f-string is one leaf, because positions inside it are wrong before Python 3.12.
        leaf = Node(source, kind, _leaf_atom(value), value)
        leaf._groups = []
        return leaf
    if isinstance(value, (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.AugAssign)):
        atom = type(value.op).__name__
    elif isinstance(value, ast.Compare):
        atom = " ".join(type(op).__name__ for op in value.ops)
    elif isinstance(value, ast.If) and source.text.startswith("elif", source.span(value)[0]):
        kind = "Elif"
    return Node(source, kind, atom, value)


def _interpolated(fstring: ast.JoinedStr) -> Iterator[ast.expr]:
    for part in fstring.values:
        if isinstance(part, ast.FormattedValue):
            yield part.value
            if isinstance(part.format_spec, ast.JoinedStr):
                yield from _interpolated(part.format_spec)


def _leaf_atom(leaf: ast.AST) -> str:
    if isinstance(leaf, ast.Name):
        return leaf.id
    if isinstance(leaf, ast.Constant) and type(leaf.value) is int:
        return hex(leaf.value)  # Python refuses to write a very long number in decimal.
    if isinstance(leaf, ast.Constant):
        return repr(leaf.value)
    return ast.dump(leaf)


def _part(source: Source, field: str, value: ast.AST | str | int | None) -> Group:
    if value is None:
        return Group(field, "part", [])
    return Group(field, "part", [_node(source, value)])


def _groups_of(source: Source, parent: ast.AST) -> list[Group]:
    if isinstance(parent, ast.Dict):
        entries = [_entry(source, key, value) for key, value in zip(parent.keys, parent.values)]
        return [Group("entries", "entry", entries)]
    groups = []
    for field, value in ast.iter_fields(parent):
        if field in _IGNORED_FIELDS:
            continue
        if isinstance(value, ast.arguments):
            groups.append(Group(field, "parameter", _parameters(source, value)))
        elif field in ("args", "bases") and isinstance(parent, (ast.Call, ast.ClassDef)):
            arguments = sorted([*value, *parent.keywords], key=lambda item: (item.lineno, item.col_offset))
            groups.append(Group(field, "argument", [_node(source, item) for item in arguments]))
        elif isinstance(value, list):
            groups.append(Group(field, _sort_of(parent, field), [_node(source, item) for item in value]))
        else:
            groups.append(_part(source, field, value))
    return groups


def _sort_of(parent: ast.AST, field: str) -> Sort:
    if field in ("body", "orelse", "finalbody"):
        return "statement"
    if isinstance(parent, (ast.Import, ast.ImportFrom)):
        return "import"
    if isinstance(parent, ast.BoolOp):
        return "operand"
    return _SORTS.get(field, "part")


def _entry(source: Source, key: ast.expr | None, value: ast.expr) -> Node:
    value_start, end = source.span(value)
    start = source.span(key)[0] if key else source.masked.rfind("**", 0, value_start)
    span = source.balanced(start, end)
    return Node(source, "entry")._adopt([_part(source, "key", key), _part(source, "value", value)], span)


def _parameters(source: Source, spec: ast.arguments) -> list[Node]:
    """The parameters as they are written, `/` and `*` among them."""
    nodes: list[Node] = []

    def add(stars: str, parameter: ast.arg, default: ast.expr | None = None) -> None:
        start, end = source.span(parameter)
        if stars:
            start = source.masked.rfind(stars, 0, start)
        if default:
            end = source.span(default)[1]
        parts = [
            _part(source, "name", parameter.arg),
            _part(source, "annotation", parameter.annotation),
            _part(source, "default", default),
        ]
        nodes.append(Node(source, "parameter", stars)._adopt(parts, source.balanced(start, end)))

    def add_marker(symbol: str, position: int) -> None:
        nodes.append(Node(source, "marker", symbol)._adopt([], (position, position + 1)))

    positional = spec.posonlyargs + spec.args
    no_defaults = [None] * (len(positional) - len(spec.defaults))
    for parameter, default in zip(positional, [*no_defaults, *spec.defaults]):
        add("", parameter, default)
        if parameter in spec.posonlyargs[-1:]:
            add_marker("/", source.masked.find("/", nodes[-1].span[1]))
    if spec.vararg:
        add("*", spec.vararg)
    elif spec.kwonlyargs:
        add_marker("*", source.masked.rfind("*", 0, source.span(spec.kwonlyargs[0])[0]))
    for parameter, default in zip(spec.kwonlyargs, spec.kw_defaults):
        add("", parameter, default)
    if spec.kwarg:
        add("**", spec.kwarg)
    return nodes


def _spelt(node: Node) -> str:
    """An identifier, or an item of a `with`. Neither has a position."""
    return ast.unparse(node.ast) if node.ast else str(node.atom)


class Run(NamedTuple):
    """Neighbours in one list: what a pattern matches and what a hole captures. It may be empty."""

    parent: Node
    group: Group
    start: int
    stop: int

    @classmethod
    def of(cls, node: Node) -> Run:
        assert node.parent
        return cls(node.parent, node.group, node.index, node.index + 1)

    @property
    def nodes(self) -> list[Node]:
        return self.group.nodes[self.start : self.stop]

    @property
    def whole_list(self) -> Run:
        return self._replace(start=0, stop=len(self.group.nodes))

    @property
    def source(self) -> Source:
        return self.parent.source

    @property
    def fingerprint(self) -> tuple[int, ...]:
        return tuple(node.fingerprint for node in self.nodes)

    @property
    def span(self) -> tuple[int, int]:
        """The range of the run, with the parentheses around its first and last item."""
        first, last = self.group.nodes[self.start], self.group.nodes[self.stop - 1]
        if self.group.sort in ("statement", "part"):
            return first.span[0], last.span[1]
        start, end = self._item_span(first)[0], self._item_span(last)[1]
        if self.group.sort == "decorator":
            start = self.source.masked.rfind("@", 0, start)
        return start, end

    def _item_span(self, node: Node) -> tuple[int, int]:
        start, end = node.span
        if not node.is_expression or (self.parent.kind == "ClassDef" and len(self.group.nodes) == 1):
            return start, end
        limit = self.parent.span[1]
        if self.parent.kind == "Call":  # Its last parenthesis is its own.
            limit -= 1
        while True:
            (opener, before), (closer, after) = self.source.behind(start), self.source.ahead(end)
            if opener + closer != "()" or after >= limit:
                return start, end
            start, end = before, after + 1

    @property
    def text(self) -> str:
        if not self.nodes:
            return ""
        if not self.nodes[0].has_span:
            return ", ".join(map(_spelt, self.nodes))
        code = self.source.text[slice(*self.span)]
        if self.nodes[0].kind == "Elif":  # By itself it is an `if`.
            return code.removeprefix("el")
        return code
