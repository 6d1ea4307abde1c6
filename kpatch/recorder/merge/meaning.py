"""Finds new code that merges cleanly, and would yet mean something else in the target."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from kpatch.recorder.layout import module_name
from kpatch.recorder.merge import imports, names
from kpatch.recorder.merge.conflicts import Conflict, Reason
from kpatch.recorder.merge.outline import Piece, vocabulary_of
from kpatch.recorder.merge.pairing import Pairing
from kpatch.recorder.merge.words import NAME, dotted_name
from kpatch.rewrite.difference import Function
from kpatch.rewrite.positional import RECEIVERS, Argument, Signature, arguments_in


def changed_lines(piece: Piece, pairing: Pairing) -> Iterator[Piece]:
    """The statements and headers in a piece of the later version that are new, or differ from what they were."""
    for line in piece.walk():
        origin = pairing.origin(line)
        if line.head and (origin is None or origin.words != line.words):
            yield line


def undone_changes(absorbed: Sequence[Piece], to_target: Pairing) -> Iterator[Conflict]:
    """`absorbed` is the code of the target that already is as the patch would make it."""
    lines = [line for piece in absorbed for line in changed_lines(piece, to_target)]
    for line in lines:
        overwriter = _overwriter_of(line, to_target)
        if overwriter and overwriter not in lines:
            yield Conflict(Reason.UNDONE, line, [], [line], [overwriter])


def _overwriter_of(line: Piece, to_target: Pairing) -> Piece | None:
    """A new line that discards what a line has assigned, ahead of old code that reads it."""
    variable = _assigned_by(line)
    if variable is None:
        return None
    overwriter = None
    for later in _lines_after(line):
        mentions = later.words.count(variable)
        discards_it = later.kind == "Assign" and mentions == 1 and _assigned_by(later) == variable
        if to_target.origin(later) is None:
            if discards_it:
                overwriter = later
        elif discards_it:
            return None
        elif mentions and overwriter:
            return overwriter
    return None


def _assigned_by(line: Piece) -> str | None:
    """As one of the line's words."""
    match line.head:
        case ast.Assign(targets=[target]) | ast.AugAssign(target=target) if name := dotted_name(target):
            return NAME + name
    return None


def _lines_after(line: Piece) -> Iterator[Piece]:
    """Those of its def that can run after it, loops aside."""
    for holder in line.lineage():
        if holder.name or holder.parent is None:
            return
        if not holder.is_clause:
            for sibling in holder.parent.children[holder.index + 1 :]:
                yield from sibling.walk()


def lost_attributes(old: Piece, patched: Piece, to_patched: Pairing, targets: Sequence[Piece]) -> Iterator[Conflict]:
    """No check for undefined names would find a `self.tile` that upstream has renamed."""
    lost = _own_attributes(old.vocabulary) - _own_attributes(vocabulary_of(targets))
    if not lost:
        return
    for line in changed_lines(patched, to_patched):
        origin = to_patched.origin(line)
        new_words = set(line.words).difference(origin.words if origin else ())
        if lost & _own_attributes(new_words):
            yield Conflict(Reason.LOST_ATTRIBUTE, line, [], [line.without_block()], [])


def _own_attributes(words: Iterable[str]) -> set[str]:
    found = set()
    for word in words:
        variable, *attributes = word.removeprefix(NAME).split(".")
        if variable in RECEIVERS:
            found.update(attributes[:1])
    return found


def captured_globals(patched: Piece, to_patched: Pairing, home: Piece) -> Iterator[Conflict]:
    """`home` is the module to which the code has moved. It may bind a global that the new code uses otherwise."""
    own, others = _globals_of(patched), _globals_of(home)
    for line in changed_lines(patched, to_patched):
        if line.children or not line.function.name:
            continue
        new_names = names.mentioned_by([line])
        if old_function := to_patched.origin(line.function):
            new_names -= names.mentioned_by([old_function])
        for name in sorted(new_names & own.keys() & others.keys()):
            is_same_code = own[name].fingerprint == others[name].fingerprint
            if not is_same_code and _full_name(name, own[name]) != _full_name(name, others[name]):
                yield Conflict(Reason.OTHER_GLOBAL, line, [], [line], [others[name]])


def _globals_of(module: Piece) -> dict[str, Piece]:
    found: dict[str, Piece] = {}
    for statement in module.children:
        found.update(names.bindings(statement))
    return found


def _full_name(name: str, binding: Piece) -> str:
    """What a global stands for: what it is imported as, or else itself in its module."""
    for imported in imports.imported_by(binding):
        if imported.variable == name:
            return imported.origin
    return f"{module_name(binding.source.name)}.{name}"


def misdirected_arguments(patched: Piece, to_patched: Pairing, merged: Piece) -> Iterator[Conflict]:
    """The patch may add a positional argument for a def of the same file, to which upstream has added a parameter."""
    defs_then, defs_now = _sole_defs(patched), _sole_defs(merged)
    for line in changed_lines(patched, to_patched):
        for argument in sorted(_arguments_in(line) - _arguments_in(to_patched.origin(line))):
            then, now = defs_then.get(argument.callee), defs_now.get(argument.callee)
            if then and now and _is_misdirected(argument, _signature(then), _signature(now), merged):
                yield Conflict(Reason.OTHER_PARAMETER, line, [], [line.without_block()], [now.without_block()])


def _is_misdirected(argument: Argument, then: Signature, now: Signature, merged: Piece) -> bool:
    meant = then.parameter_at(argument.position)
    if meant is None or then == now:
        return False
    reached = set()
    for line in merged.walk():
        for passed in _arguments_in(line):
            if (passed.callee, passed.code) == (argument.callee, argument.code):
                reached.add(now.parameter_at(passed.position))
    if not reached or meant in reached:
        return False
    is_only_renamed = meant not in now.parameters and reached.isdisjoint(then.parameters)
    return not is_only_renamed


def _arguments_in(line: Piece | None) -> set[Argument]:
    if line is None or line.head is None or "Call" not in line.words:
        return set()
    return arguments_in([line.head])


def _sole_defs(module: Piece) -> dict[str, Piece | None]:
    """By name; None where several have one name."""
    found: dict[str, Piece | None] = {}
    for piece in module.walk():
        if isinstance(piece.head, Function):
            found[piece.head.name] = None if piece.head.name in found else piece
    return found


def _signature(function: Piece) -> Signature:
    assert isinstance(function.head, Function)
    return Signature.of(function.head)
