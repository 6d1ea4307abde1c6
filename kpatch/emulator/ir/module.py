"""A module of LLVM IR. Only the functions and variables that are asked for are parsed."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

from kpatch.emulator.ir import simplify
from kpatch.emulator.ir.debug import DebugInfo
from kpatch.emulator.ir.instructions import InstructionParser
from kpatch.emulator.ir.model import BasicBlock, Function, GlobalVariable
from kpatch.emulator.ir.tokens import Tokens, unquoted
from kpatch.emulator.ir.types import IrType, bits_of
from kpatch.emulator.outcome import Line, describe
from kpatch.errors import UnsupportedError

LinesOf = Callable[[int], tuple[Line, ...]]

_NAME = r'(?:"[^"]*"|[-\w.$]+)'
_DEFINITION = re.compile(rf"^define [^@\n]*(@{_NAME})\(([^\n]*)\n(.*?)^}}", re.MULTILINE | re.DOTALL)
_VARIABLE = re.compile(rf"^(@{_NAME}) = (.*)", re.MULTILINE)
_NAMED_TYPE = re.compile(rf"^(%{_NAME}) = type (.*)", re.MULTILINE)
_LABEL = re.compile(rf"({_NAME}):")
_SWITCH_CASES = re.compile(r"\[\n[^]]*\]")
_COMMENT = re.compile(r" /\*.*?\*/ ")
_MAX_CALL_DEPTH = 32


class Module:
    def __init__(self, text: str, lines_of: LinesOf | None = None) -> None:
        """`lines_of` replaces the module's own debug information."""
        self.lines_of: LinesOf = functools.cache(lines_of or DebugInfo(text).lines)
        self._definitions = {unquoted(found[1]): found for found in _DEFINITION.finditer(text)}
        self._variables = {unquoted(name): rest for name, rest in _VARIABLE.findall(text)}
        self._named_types = dict(_NAMED_TYPE.findall(text))

    def function(self, name: str, depth: int = 0) -> Function:
        """A new copy of a function, with the functions that it calls inlined, and no `switch`."""
        if depth > _MAX_CALL_DEPTH:
            raise UnsupportedError(f"the emulator cannot run {name}: recursion is not implemented")
        function = self._parse(name)
        simplify.expand_switches(function)
        simplify.trap_at_once(function)
        simplify.inline_calls(function, self._definitions, lambda callee: self.function(callee, depth + 1))
        return function

    def _parse(self, name: str) -> Function:
        _, header, body = self._definitions[name].groups()
        parser = InstructionParser()
        function = Function(name, [], [])
        line = header
        try:
            tokens = Tokens(header, self._named_types)
            while not tokens.accept(")"):
                function.parameters.append(parser.parameter(tokens))
                tokens.accept(",")
            for line in _SWITCH_CASES.sub(lambda cases: cases[0].replace("\n", " "), body).splitlines():
                self._parse_line(_COMMENT.sub(" ", line).strip(), parser, function)
        except UnsupportedError as error:
            location = re.search(r"!dbg !(\d+)", line)
            where = describe(self.lines_of(int(location[1]))) if location else line.strip()
            raise UnsupportedError(f"the emulator cannot run {name}: {error}\n  at  {where}") from None
        return function

    def _parse_line(self, line: str, parser: InstructionParser, function: Function) -> None:
        if not line or line.startswith((";", "#dbg_")):
            return
        if label := _LABEL.match(line):
            function.blocks.append(parser.blocks[unquoted(f"%{label[1]}")])
            return
        if not function.blocks:  # An entry block without a label has the first number that no parameter has.
            function.blocks.append(parser.blocks[str(sum(name.isdigit() for name in parser.values))])
        block: BasicBlock = function.blocks[-1]
        op = parser.parse(Tokens(line, self._named_types))
        if op.name == "phi":
            block.phis.append(op)
        else:
            block.ops.append(op)

    def variable(self, name: str) -> GlobalVariable:
        if name not in self._variables:
            raise UnsupportedError(f"the address of {name} is not implemented")
        tokens = Tokens(self._variables[name], self._named_types)
        pointer = ""
        is_external = tokens.next == "external"
        while tokens.next not in ("global", "constant"):
            if tokens.next == "addrspace":
                pointer = tokens.pointer_type().name
            else:
                tokens.take()
        is_constant = tokens.take() == "constant"
        kind = tokens.type()
        if pointer == "ptr3":
            return GlobalVariable(name, is_lds=True, size=kind.size)
        if is_external or not is_constant:
            raise UnsupportedError(f"global variables, such as {name}, are not implemented")
        content = _in_memory(kind, list(reversed(tokens.constant(kind).scalars)))
        return GlobalVariable(name, is_lds=False, size=kind.size, content=content)


def _in_memory(kind: IrType, remaining: list[int]) -> bytes:
    """Takes a value's scalars from the end of `remaining`."""
    content = b""
    if kind.is_aggregate:
        for index in range(kind.member_count):
            content = content.ljust(kind.offset_of(index), b"\0") + _in_memory(kind.member(index), remaining)
    else:
        bits = 0
        for index, scalar in enumerate(kind.scalars):
            bits |= remaining.pop() << (index * bits_of(scalar))
        content = bits.to_bytes(kind.size, "little")
    return content.ljust(kind.size, b"\0")
