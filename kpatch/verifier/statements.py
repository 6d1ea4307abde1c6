"""A module's statements, with the lines that each has to itself."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from kpatch.emulator.outcome import Line

_DEFS = (ast.FunctionDef, ast.AsyncFunctionDef)
_KERNEL_DECORATORS = ("jit", "kernel")


@dataclass(eq=False)
class Statement:
    node: ast.stmt
    path: str
    parent: Statement | None
    block: list[Statement]
    """It and its siblings."""
    children: list[Statement] = field(default_factory=list)

    @functools.cached_property
    def numbers(self) -> range:
        """Of a compound statement, only the heading."""
        decorators = getattr(self.node, "decorator_list", [])
        first = min(node.lineno for node in (self.node, *decorators))
        last = self.node.end_lineno or first
        if self.children:
            last = max(self.node.lineno, self.children[0].numbers.start - 1)
        return range(first, last + 1)

    @property
    def lines(self) -> set[Line]:
        return {Line(self.path, number) for number in self.numbers}

    @functools.cached_property
    def text(self) -> str:
        """Its heading, or all of a simple statement, in one spelling."""
        text = ast.unparse(self.node)
        if not self.children:
            return text
        return "\n".join(text.splitlines()[: len(getattr(self.node, "decorator_list", [])) + 1]).strip()

    @property
    def name(self) -> str:
        """Of a def or a class."""
        return getattr(self.node, "name", "")

    @property
    def is_def(self) -> bool:
        return isinstance(self.node, _DEFS)

    @property
    def is_inert(self) -> bool:
        """Python makes no code for it."""
        if isinstance(self.node, ast.Expr):
            return isinstance(self.node.value, ast.Constant)
        if isinstance(self.node, ast.AnnAssign):
            return self.node.value is None
        return isinstance(self.node, (ast.Global, ast.Nonlocal))

    @property
    def is_trivial(self) -> bool:
        """It does nothing, or refuses a call, or leads straight to a `raise` as the making of its message does."""
        if isinstance(self.node, (ast.Raise, ast.Pass)):
            return True
        *leading, last = self.block[self.block.index(self) :]
        is_straight = all(isinstance(each.node, (ast.Assign, ast.AugAssign, ast.Expr)) for each in leading)
        is_under_if = self.parent is not None and isinstance(self.parent.node, ast.If)
        return is_under_if and is_straight and isinstance(last.node, ast.Raise)

    @property
    def is_run_time_condition(self) -> bool:
        """An `if` or a `while` in a kernel, unless it asks only for what is known as the kernel is compiled."""
        if not isinstance(self.node, (ast.If, ast.While)) or self.kernel is None:
            return False
        if isinstance(self.node.test, ast.Call) and ast.unparse(self.node.test.func).endswith("const_expr"):
            return False
        constants = set()
        for node in self.kernel.expressions():
            if isinstance(node, ast.arg) and node.annotation and "constexpr" in ast.unparse(node.annotation).lower():
                constants.add(node.arg)
        return not self.read_names <= constants

    @property
    def kernel(self) -> Statement | None:
        """The outermost Triton or FlyDSL function that it is in."""
        found = None
        for ancestor in self.ancestors():
            if ancestor.is_kernel_def:
                found = ancestor
        return found

    @property
    def is_kernel_def(self) -> bool:
        """It goes by the decorator's last word, since missing one that is re-exported could let a wrong patch pass."""
        for decorator in getattr(self.node, "decorator_list", []):
            if isinstance(decorator, ast.Call):
                decorator = decorator.func
            owner, _, name = ast.unparse(decorator).rpartition(".")
            if name in _KERNEL_DECORATORS and not owner.startswith(("numba", "nb", "jax", "torch")):
                return True
        return False

    @property
    def assigned_names(self) -> set[str]:
        """The plain names that an assignment binds. There are none if it also stores into an object."""
        if isinstance(self.node, ast.Assign):
            targets = self.node.targets
        elif isinstance(self.node, (ast.AnnAssign, ast.AugAssign)):
            targets = [self.node.target]
        else:
            return set()
        if not all(isinstance(target, ast.Name) for target in targets):
            return set()
        return {ast.unparse(target) for target in targets}

    @property
    def only_computes(self) -> bool:
        """It assigns names, and calls nothing that could have another effect."""
        return bool(self.assigned_names) and not any(isinstance(node, ast.Call) for node in self.expressions())

    @property
    def is_in_def(self) -> bool:
        return any(ancestor.is_def for ancestor in self.ancestors())

    def local_readers(self) -> list[Statement]:
        """The statements of its function that read a name which it assigns."""
        function = next(ancestor for ancestor in self.ancestors() if ancestor.is_def)
        names = self.assigned_names
        return [each for each in function.with_descendants() if each.read_names & names and each is not function]

    def parameters_behind(self) -> set[str]:
        """The parameters of the defs around it on which its own expressions depend, directly or through other names."""
        defs = [ancestor for ancestor in self.ancestors() if ancestor.is_def]
        if not defs:
            return set()
        behind = set(self.read_names)
        known: set[str] = set()
        while behind != known:
            known = set(behind)
            for statement in defs[-1].with_descendants():
                if statement.bound_names & known:
                    conditions = [each for each in statement.ancestors() if not each.is_def]
                    behind.update(name for each in (statement, *conditions) for name in each.read_names)
        parameters = {node.arg for each in defs for node in each.expressions() if isinstance(node, ast.arg)}
        return behind & parameters

    @functools.cached_property
    def read_names(self) -> set[str]:
        return self._names(ast.Load)

    @functools.cached_property
    def bound_names(self) -> set[str]:
        return self._names(ast.Store)

    def _names(self, use: type[ast.expr_context]) -> set[str]:
        return {node.id for node in self.expressions() if isinstance(node, ast.Name) and isinstance(node.ctx, use)}

    def branches(self) -> list[ast.expr]:
        """Its parts that may be skipped although its line runs, apart from the message of an `assert`."""
        nodes = self.expressions()
        if isinstance(self.node, ast.Assert):
            nodes = ast.walk(self.node.test)
        branches = []
        for node in nodes:
            if isinstance(node, ast.IfExp):
                branches += [node.body, node.orelse]
            elif isinstance(node, ast.BoolOp):
                branches += node.values[1:]
            elif isinstance(node, ast.Lambda):
                branches.append(node.body)
            elif isinstance(node, (ast.ListComp, ast.SetComp, ast.GeneratorExp)):
                branches.append(node.elt)
            elif isinstance(node, ast.DictComp):
                branches.append(node.value)
        return branches

    @property
    def defaults(self) -> dict[str, ast.expr]:
        """Of a def's parameters."""
        if not isinstance(self.node, _DEFS):
            return {}
        spec = self.node.args
        positional = zip(reversed([*spec.posonlyargs, *spec.args]), reversed(spec.defaults))
        pairs = [*positional, *zip(spec.kwonlyargs, spec.kw_defaults)]
        return {parameter.arg: default for parameter, default in pairs if default is not None}

    def ancestors(self) -> Iterator[Statement]:
        """From the innermost outwards."""
        ancestor = self.parent
        while ancestor:
            yield ancestor
            ancestor = ancestor.parent

    def with_descendants(self) -> Iterator[Statement]:
        yield self
        for child in self.children:
            yield from child.with_descendants()

    def expressions(self) -> Iterator[ast.AST]:
        """Every node that is its own, and not a nested statement's."""
        pending: list[ast.AST] = [self.node]
        while pending:
            node = pending.pop()
            yield node
            pending += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt)]


class ModuleStatements:
    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        self._statements: list[Statement] = []
        self._add_block(ast.parse(content).body, None)

    def at(self, numbers: Collection[int]) -> list[Statement]:
        """The statements that have any of these lines, in order."""
        found = []
        for statement in self._statements:
            if not statement.is_inert and any(number in numbers for number in statement.numbers):
                found.append(statement)
        return found

    def reading(self, names: set[str]) -> list[Statement]:
        """The statements that read any of these names, by itself or as an attribute."""
        found = []
        for statement in self._statements:
            attributes = [node for node in statement.expressions() if isinstance(node, ast.Attribute)]
            read = statement.read_names | {node.attr for node in attributes if isinstance(node.ctx, ast.Load)}
            if read & names:
                found.append(statement)
        return found

    def lines_of_def(self, name: str) -> range:
        """Of one at the top level. The range is empty if the name is bound in another way."""
        for statement in self._statements:
            if statement.parent is None and isinstance(statement.node, _DEFS) and statement.node.name == name:
                return range(statement.node.lineno, (statement.node.end_lineno or 0) + 1)
        return range(0)

    def _add_block(self, nodes: list[ast.stmt], parent: Statement | None) -> None:
        block: list[Statement] = []
        for node in nodes:
            statement = Statement(node, self.path, parent, block)
            block.append(statement)
            self._statements.append(statement)
            if parent:
                parent.children.append(statement)
            for nested in _blocks_of(node):
                self._add_block(nested, statement)


def _blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    blocks = [getattr(node, "body", [])]
    for clause in (*getattr(node, "handlers", []), *getattr(node, "cases", [])):
        blocks.append(clause.body)
    return [*blocks, getattr(node, "orelse", []), getattr(node, "finalbody", [])]
