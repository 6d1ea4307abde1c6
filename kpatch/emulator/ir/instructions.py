"""Parses the instructions of one function. A word that it does not know is a refusal, never skipped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from kpatch.emulator.ir.model import BasicBlock, Expression, IrValue, Op, Symbol
from kpatch.emulator.ir.tokens import Tokens, unquoted
from kpatch.emulator.ir.types import VOID, IrType, scalar_type, vector_type
from kpatch.errors import UnsupportedError

_BINARY = "add sub mul udiv sdiv urem srem shl lshr ashr and or xor fadd fsub fmul fdiv frem"
_CASTS = "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint ptrtoaddr inttoptr bitcast addrspacecast"
_EXPRESSIONS = {*_CASTS.split(), "getelementptr", "add", "sub", "xor"}
# Each of these promises something about a value, or says how it is passed. None changes the value.
_PROMISES = {
    *("noundef", "nonnull", "range", "nofpclass", "dereferenceable", "dereferenceable_or_null", "align"),
    *("captures", "nocapture", "noalias", "nofree", "readonly", "readnone", "writeonly", "writable", "initializes"),
    *("dead_on_unwind", "dead_on_return", "returned", "inreg", "signext", "zeroext", "immarg", "elementtype"),
}
_CALL_KEYWORDS = ("tail", "musttail", "notail", "fastcc", "ccc")


class InstructionParser:
    def __init__(self) -> None:
        self.values: dict[str, IrValue] = defaultdict(lambda: IrValue(VOID))
        """By name. A phi may use a value before the line that defines it."""
        self.blocks: dict[str, BasicBlock] = defaultdict(BasicBlock)
        self._forms: dict[str, Callable[[Tokens, Op], None]] = {
            **dict.fromkeys(_BINARY.split(), self._binary),
            **dict.fromkeys(_CASTS.split(), self._cast),
            **dict.fromkeys(("fneg", "freeze", "insertelement"), self._like_first_operand),
            **dict.fromkeys(("icmp", "fcmp"), self._comparison),
            **dict.fromkeys(("extractvalue", "insertvalue"), self._member),
            **dict.fromkeys(("store", "fence"), self._memory),
            "select": self._select,
            "extractelement": self._extract_element,
            "shufflevector": self._shuffle,
            "getelementptr": self._element_pointer,
            "alloca": self._allocation,
            "load": self._load,
            "atomicrmw": self._atomic_update,
            "cmpxchg": self._compare_exchange,
            "call": self._call,
            "phi": self._phi,
            "br": self._branch,
            "switch": self._switch,
            "ret": self._return,
            "unreachable": self._flags,
        }

    def parse(self, tokens: Tokens) -> Op:
        result = None
        if tokens.next.startswith("%"):
            result = self.values[unquoted(tokens.take())]
            tokens.expect("=")
        while tokens.next in _CALL_KEYWORDS:
            tokens.take()
        op = Op(tokens.take(), result=result)
        if op.name not in self._forms:
            raise UnsupportedError(f"the instruction `{op.name}` is not implemented")
        self._flags(tokens, op)
        self._forms[op.name](tokens, op)
        _attachments(tokens, op)
        if result:
            result.type = op.type
        return op

    def parameter(self, tokens: Tokens) -> IrValue:
        kind = tokens.type()
        _skip_promises(tokens)
        if not tokens.next.startswith("%"):
            raise UnsupportedError(f"the attribute `{tokens.next}` is not implemented")
        value = self.values[unquoted(tokens.take())]
        value.type = kind
        return value

    def _flags(self, tokens: Tokens, op: Op) -> None:
        """Collects keywords, for the operation's handler to accept or refuse."""
        while tokens.next[:1].isalpha() and not tokens.is_at_type:
            if op.name == "call" and tokens.next in _PROMISES:
                _skip_promises(tokens)
            elif tokens.accept("syncscope"):
                tokens.expect("(")
                op.flags.append(f"syncscope({unquoted(tokens.take())})")
                tokens.expect(")")
            elif (flag := tokens.take()) not in _CALL_KEYWORDS:
                op.flags.append(flag)

    def _value(self, tokens: Tokens, kind: IrType) -> IrValue:
        if tokens.next.startswith("%"):
            return self.values[unquoted(tokens.take())]
        if tokens.next.startswith("@"):
            return Symbol(kind, unquoted(tokens.take()))
        if tokens.next in _EXPRESSIONS:
            return self._expression(tokens, kind)
        return tokens.constant(kind)

    def _expression(self, tokens: Tokens, kind: IrType) -> IrValue:
        op = Op(tokens.take(), type=kind)
        self._flags(tokens, op)
        tokens.expect("(")
        if op.name in _BINARY.split():
            self._operands(tokens, op)
        else:
            self._forms[op.name](tokens, op)
        tokens.expect(")")
        return Expression(kind, op)

    def _operand(self, tokens: Tokens, op: Op) -> IrType:
        kind = tokens.type()
        _skip_promises(tokens)
        op.operands.append(self._value(tokens, kind))
        return kind

    def _operands(self, tokens: Tokens, op: Op) -> list[IrType]:
        kinds = [self._operand(tokens, op)]
        while tokens.accept_comma():
            kinds.append(self._operand(tokens, op))
        return kinds

    def _label(self, tokens: Tokens, op: Op) -> None:
        tokens.expect("label")
        op.blocks.append(self.blocks[unquoted(tokens.take())])

    def _binary(self, tokens: Tokens, op: Op) -> None:
        op.type = self._operand(tokens, op)
        tokens.expect(",")
        op.operands.append(self._value(tokens, op.type))

    def _comparison(self, tokens: Tokens, op: Op) -> None:
        self._binary(tokens, op)
        op.type = _shaped_like(op.type, "i1")

    def _cast(self, tokens: Tokens, op: Op) -> None:
        self._operand(tokens, op)
        tokens.expect("to")
        op.type = tokens.type()

    def _like_first_operand(self, tokens: Tokens, op: Op) -> None:
        op.type = self._operands(tokens, op)[0]

    def _select(self, tokens: Tokens, op: Op) -> None:
        op.type = self._operands(tokens, op)[1]

    def _extract_element(self, tokens: Tokens, op: Op) -> None:
        op.type = self._operands(tokens, op)[0].member(0)

    def _shuffle(self, tokens: Tokens, op: Op) -> None:
        first, _, mask = self._operands(tokens, op)
        op.type = _shaped_like(mask, first.scalar)

    def _member(self, tokens: Tokens, op: Op) -> None:
        aggregate = member = self._operand(tokens, op)
        if op.name == "insertvalue":
            tokens.expect(",")
            self._operand(tokens, op)
        while tokens.accept_comma():
            op.indices += (int(tokens.take()),)
            member = member.member(op.indices[-1])
        op.type = aggregate if op.name == "insertvalue" else member

    def _element_pointer(self, tokens: Tokens, op: Op) -> None:
        op.element_type = tokens.type()
        tokens.expect(",")
        op.type, *indices = self._operands(tokens, op)
        for index in indices:
            if index.is_vector:
                op.type = _shaped_like(index, op.type.scalar)

    def _allocation(self, tokens: Tokens, op: Op) -> None:
        op.element_type = tokens.type()
        op.type = scalar_type("ptr0")
        if tokens.accept_comma():
            self._operand(tokens, op)

    def _memory(self, tokens: Tokens, op: Op) -> None:
        if tokens.is_at_type:
            self._operands(tokens, op)
        self._flags(tokens, op)

    def _load(self, tokens: Tokens, op: Op) -> None:
        op.type = tokens.type()
        tokens.expect(",")
        self._memory(tokens, op)

    def _atomic_update(self, tokens: Tokens, op: Op) -> None:
        op.type = self._operands(tokens, op)[1]
        self._flags(tokens, op)

    def _compare_exchange(self, tokens: Tokens, op: Op) -> None:
        self._atomic_update(tokens, op)
        op.type = IrType(members=(op.type, scalar_type("i1")))

    def _call(self, tokens: Tokens, op: Op) -> None:
        op.type = tokens.type()
        if tokens.next == "(":
            tokens.skip_brackets()
        if tokens.accept("asm"):
            op.name = "asm"
            self._flags(tokens, op)
            op.assembly = unquoted(tokens.take())
            tokens.expect(",")
            op.constraints = unquoted(tokens.take())
        elif tokens.next.startswith("@"):
            op.name = unquoted(tokens.take())
        else:
            raise UnsupportedError("calls through a pointer are not implemented")
        tokens.expect("(")
        while not tokens.accept(")"):
            if tokens.accept("metadata"):  # Only hints take it.
                tokens.take()
            else:
                self._operand(tokens, op)
            tokens.accept(",")
        if tokens.next.startswith("#"):  # A call's attributes describe the callee, and change nothing.
            tokens.take()
        if tokens.next == "[" and op.name == "llvm.assume":
            tokens.skip_brackets()

    def _phi(self, tokens: Tokens, op: Op) -> None:
        op.type = tokens.type()
        while tokens.accept("["):
            op.operands.append(self._value(tokens, op.type))
            tokens.expect(",")
            op.blocks.append(self.blocks[unquoted(tokens.take())])
            tokens.expect("]")
            tokens.accept_comma()

    def _branch(self, tokens: Tokens, op: Op) -> None:
        if tokens.next != "label":
            self._operand(tokens, op)
            tokens.expect(",")
            self._label(tokens, op)
            tokens.expect(",")
        self._label(tokens, op)

    def _switch(self, tokens: Tokens, op: Op) -> None:
        """The value and the default block come first, and then each case."""
        self._operand(tokens, op)
        tokens.expect(",")
        self._label(tokens, op)
        tokens.expect("[")
        while not tokens.accept("]"):
            self._operand(tokens, op)
            tokens.expect(",")
            self._label(tokens, op)

    def _return(self, tokens: Tokens, op: Op) -> None:
        if not tokens.accept("void"):
            self._operand(tokens, op)


def _shaped_like(shape: IrType, scalar: str) -> IrType:
    if shape.is_vector:
        return vector_type(scalar, shape.repeats)
    return scalar_type(scalar)


def _skip_promises(tokens: Tokens) -> None:
    while tokens.next in _PROMISES:
        if tokens.take() == "align":
            tokens.take()
        elif tokens.next == "(":
            tokens.skip_brackets()


def _attachments(tokens: Tokens, op: Op) -> None:
    """By LLVM's own rule, dropping metadata never changes what a program means."""
    while tokens.next:
        tokens.expect(",")
        if tokens.next == "addrspace":
            op.type = tokens.pointer_type()
        elif tokens.accept("!dbg"):
            op.location = int(tokens.take()[1:])
        elif tokens.next == "align" or tokens.next.startswith("!"):
            tokens.take()
            tokens.take()
        else:
            raise UnsupportedError(f"`{tokens.next}` is not understood")
