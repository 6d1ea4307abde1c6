"""Runs one def of a rendering by itself, and makes existing objects do what the new one does."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import inspect
from collections.abc import Collection, Mapping, Sequence
from types import CellType, CodeType, FunctionType

from kpatch.process.bindings import lookup
from kpatch.process.modules import Namespace
from kpatch.rewrite import difference
from kpatch.rewrite.difference import Function
from kpatch.rewrite.source import Source
from kpatch.support import routing

SPLIT_CACHE = "_kpatch_split_cache"


def compiled(statements: Sequence[ast.stmt], source: Source) -> CodeType:
    """Some statements of a module, with its file name, lines and `__future__` imports."""
    flags = 0
    for statement in source.tree.body:
        if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
            for alias in statement.names:
                flags |= getattr(__future__, alias.name).compiler_flag
    return compile(ast.Module(list(statements), []), source.name, "exec", flags, dont_inherit=True)


def new_version(
    source: Source, key: str, namespace: Namespace, kept_defaults: Mapping[str, object] | None
) -> routing.Subject:
    """What a def makes, with only the decorators that kpatch adds and the one that makes it a kernel.

    The others, and the defaults that stay the same, have been evaluated once and may have had effects. A kernel, for
    which `kept_defaults` is None, needs its whole header.
    """
    node = copy.copy(difference.functions_of(source)[key])
    node.decorator_list = _kept_decorators(node, is_kernel=kept_defaults is None)
    if kept_defaults is not None:
        _strip_header(node, kept_defaults)
    classes = key.split(".")[:-1]
    statement: ast.stmt = node
    for name in reversed(classes):  # For private names and `super()`
        holder = ast.parse(f"class {name}: pass").body[0]
        assert isinstance(holder, ast.ClassDef)
        holder.body = [statement]
        statement = holder
    code = compiled([statement], source)
    for _ in classes:
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    owner, name, _ = lookup(namespace, key)
    scope = dict(getattr(owner, "__dict__", {}))
    scope["_kpatch_defaults"] = kept_defaults
    exec(code, namespace, scope)
    if isinstance(scope.get("__classcell__"), CellType):
        scope["__classcell__"].cell_contents = owner
    return scope[name]


def _kept_decorators(node: Function, is_kernel: bool) -> list[ast.expr]:
    """The rest become ones that do nothing, so that the code still starts on the line that it has in the file."""
    decorators = []
    for decorator in node.decorator_list:
        is_added = difference.is_added_decorator(decorator) and ast.unparse(decorator) != SPLIT_CACHE
        if is_added or (is_kernel and decorator is node.decorator_list[-1]):
            decorators.append(decorator)
        else:
            decorators.append(_expression("lambda function: function", decorator.lineno))
    return decorators


def _strip_header(node: Function, same_defaults: Collection[str]) -> None:
    node.returns, node.args = None, copy.deepcopy(node.args)
    for parameter in difference.parameters_of(node).values():
        parameter.annotation = None
    kept = {id(default): name for name, default in difference.default_nodes_of(node).items() if name in same_defaults}

    def looked_up(default: ast.expr) -> ast.expr:
        if id(default) not in kept:
            return default
        return _expression(f"_kpatch_defaults[{kept[id(default)]!r}]", node.lineno)

    node.args.defaults = list(map(looked_up, node.args.defaults))
    node.args.kw_defaults = [default and looked_up(default) for default in node.args.kw_defaults]


def _expression(code: str, line: int) -> ast.expr:
    return ast.increment_lineno(ast.parse(code, mode="eval").body, line - 1)


def become(function: FunctionType, version: FunctionType) -> None:
    """Make a function do what another does, so that every reference to it follows."""
    routing.stop_intercepting(function)
    inner = routing.function_of(version)
    inner.__qualname__ = version.__qualname__ = function.__qualname__
    inner.__annotations__ = function.__annotations__
    if function.__doc__ in (None, *function.__code__.co_consts[:1]):  # Unless a decorator has set it
        function.__doc__ = inner.__doc__
    function.__defaults__, function.__kwdefaults__ = inner.__defaults__, inner.__kwdefaults__
    name = f"_kpatch_version_{id(function)}"
    if version is inner and version.__code__.co_freevars == function.__code__.co_freevars:
        function.__code__ = version.__code__
        if vars(function).pop("_kpatch_forwards", False):
            del vars(function)["__wrapped__"]
        return
    # A function cannot be given another closure, or be put below a decorator, so it passes its calls on.
    function.__globals__[name] = version
    function.__code__ = _forwarder(name, inner.__code__, function.__code__.co_freevars)
    vars(function).update(__wrapped__=version, _kpatch_forwards=True)


def _forwarder(callee: str, model: CodeType, free_names: tuple[str, ...]) -> CodeType:
    """Code of the model's name, place and kind, for a function with these free names."""
    call = f"{callee}(*args, **kwargs)"
    keyword = "def"
    if model.co_flags & inspect.CO_GENERATOR:
        call = f"(yield from {call})"
    elif model.co_flags & inspect.CO_COROUTINE:
        keyword, call = "async def", f"await {call}"
    names = "".join(f"{name}, " for name in free_names)
    # All on one line, so that a traceback through it points at the def.
    code = compile(f"def outer({names}):\n {keyword} inner(*args, **kwargs): return {call}; ({names})", "", "exec")
    for _ in range(2):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    place = ("co_name", "co_qualname", "co_filename", "co_firstlineno")
    return code.replace(**{name: getattr(model, name) for name in place if hasattr(model, name)})


def become_kernel(kernel: object, version: object) -> None:
    """Triton and FlyDSL read a kernel's source when it is made, so it takes on all that the new one has."""
    kernel.__dict__ = vars(version)
    kernel.__class__ = type(version)


def relocated(code: CodeType, filename: str, shift: int) -> CodeType:
    """The same code, as it stands in another version of its file."""
    move = functools.partial(relocated, filename=filename, shift=shift)
    constants = tuple(move(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=filename, co_firstlineno=code.co_firstlineno + shift, co_consts=constants)
