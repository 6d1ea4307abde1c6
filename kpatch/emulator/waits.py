"""Finds out, from a kernel's real assembly, which writes to LDS are unfinished at each barrier and read.

A counted wait means what the assembly says, because the compiler merges and moves loads. The emulator runs the IR,
but two things come in the same order in both: transfers into LDS, and barriers. So the assembly is turned into a
state machine that a wave steps through at each of those. A state stands for every path that could have led to it.
"""

from __future__ import annotations

import enum
import itertools
import re
from dataclasses import dataclass, field, replace

import numpy as np

from kpatch.emulator.memory import Array
from kpatch.emulator.native.state import WaitState

NO_VECTOR_WAIT, NO_LDS_WAIT = 63, 15
"""The counters' largest values."""
_MAX_STATES = 2000
_NO_STORE = -1
_LOST = 1
"""The number of the empty state, which a wave gets to if its steps fit no path."""
_VECTOR_MEMORY = re.compile(r"(t?buffer|global|flat|scratch)_(load|store|atomic)|buffer_(inv|wbl2)")
_WATERFALL_END = re.compile(r"s_xor_b64 exec, exec, .*\n(\s*s_nop.*\n)?\s*s_cbranch_execnz .*")
"""The compiler repeats an access for each resource that the lanes hold. With one, as is usual, it runs once."""
_NOT_STORES = ("ds_swizzle", "ds_permute", "ds_bpermute", "ds_nop")


def unpack_counts(bits: int) -> tuple[int, int]:
    """The vmcnt and lgkmcnt in the operand of `s_waitcnt`."""
    vector_low, vector_high = bits & 15, (bits >> 14) & 3
    return 16 * vector_high + vector_low, (bits >> 8) & 15


class _Kind(enum.Enum):
    NOTHING = enum.auto()
    TRANSFER = enum.auto()
    BARRIER = enum.auto()
    VECTOR_MEMORY = enum.auto()
    LDS_READ = enum.auto()
    LDS_STORE = enum.auto()
    LDS_OTHER = enum.auto()
    WAIT = enum.auto()
    CALL = enum.auto()


@dataclass
class _Node:
    kind: _Kind = _Kind.NOTHING
    counts: tuple[int, int] = (NO_VECTOR_WAIT, NO_LDS_WAIT)
    target: str = ""
    falls_through: bool = True
    successors: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class _Pending:
    """An age is the number of later instructions on the same counter. A wait for n finishes ages from n up."""

    surely: tuple[int, ...] = ()
    """The ages of the transfers that are in flight on all paths, the newest first."""
    perhaps: tuple[int, ...] = ()
    newest_store: int = NO_LDS_WAIT
    """Its least age on any path."""
    oldest_store: int = _NO_STORE
    """The greatest age of the oldest store that no barrier has seen finished."""

    def joined(self, other: _Pending) -> _Pending:
        return _Pending(
            tuple(map(max, self.surely, other.surely)),
            tuple(map(min, itertools.zip_longest(self.perhaps, other.perhaps, fillvalue=NO_VECTOR_WAIT))),
            min(self.newest_store, other.newest_store),
            max(self.oldest_store, other.oldest_store),
        )

    def after(self, node: _Node) -> _Pending:
        if node.kind in (_Kind.TRANSFER, _Kind.VECTOR_MEMORY):
            new = (0,) if node.kind == _Kind.TRANSFER else ()
            return replace(self, surely=new + _older(self.surely), perhaps=new + _older(self.perhaps))
        if node.kind in (_Kind.LDS_READ, _Kind.LDS_STORE, _Kind.LDS_OTHER):
            is_store = node.kind == _Kind.LDS_STORE
            newest = 0 if is_store else min(self.newest_store + 1, NO_LDS_WAIT)
            if self.oldest_store == _NO_STORE and not is_store:
                return replace(self, newest_store=newest)
            return replace(self, newest_store=newest, oldest_store=min(self.oldest_store + 1, NO_LDS_WAIT))
        if node.kind == _Kind.WAIT:
            return self._after_wait(*node.counts)
        if node.kind == _Kind.CALL:  # The callee may wait.
            return replace(self._after_wait(0, 0), perhaps=self.perhaps, newest_store=self.newest_store)
        if node.kind == _Kind.BARRIER and self.newest_store == NO_LDS_WAIT:
            return replace(self, oldest_store=_NO_STORE)
        return self

    def _after_wait(self, vector_count: int, lds_count: int) -> _Pending:
        return _Pending(
            tuple(age for age in self.surely if age < vector_count),
            tuple(age for age in self.perhaps if age < vector_count),
            self.newest_store if self.newest_store < lds_count else NO_LDS_WAIT,
            self.oldest_store if self.oldest_store < lds_count else NO_LDS_WAIT,
        )


def _older(ages: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(age + 1 for age in ages if age + 1 < NO_VECTOR_WAIT)


_State = frozenset[tuple[int, _Pending]]
"""The nodes at which a wave may go on, each with what is pending there."""


def state_machine(assembly: str, is_single_wave: bool) -> Array:
    """Rows of WaitState. A wave starts in the first."""
    nodes = _read_nodes(assembly, is_single_wave)
    states: list[_State] = [frozenset({(0, _Pending())}), frozenset()]
    numbers = {state: number for number, state in enumerate(states)}
    rows = np.zeros(_MAX_STATES, WaitState.layout())
    for row, state in zip(rows, states):
        reached = _reach(nodes, state)
        _describe(row, nodes, reached)
        for kind, column in ((_Kind.TRANSFER, "after_transfer"), (_Kind.BARRIER, "after_barrier")):
            following = frozenset(
                (index + 1, pending.after(nodes[index]))
                for index, pending in reached.items()
                if nodes[index].kind == kind
            )
            if following not in numbers and len(states) < _MAX_STATES:
                numbers[following] = len(states)
                states.append(following)
            row[column] = numbers.get(following, _LOST)
    rows = rows[: len(states)].copy()
    # To a lost wave, anything that happens anywhere may happen.
    for column in ("perhaps_at_barrier", "perhaps_at_read", "perhaps_at_store", "stores_perhaps"):
        rows[column][_LOST] = rows[column].max() if len(states) < _MAX_STATES else NO_VECTOR_WAIT
    if is_single_wave:
        rows["after_barrier"] = np.arange(len(rows))
        rows["perhaps_at_barrier"] = NO_VECTOR_WAIT
    return rows


def _reach(nodes: list[_Node], state: _State) -> dict[int, _Pending]:
    """What is pending before each node up to the next transfers and barriers."""
    reached = dict(state)
    changed = set(reached)
    while changed:
        index = min(changed)
        changed.remove(index)
        node = nodes[index]
        if node.kind in (_Kind.TRANSFER, _Kind.BARRIER):
            continue
        pending = reached[index].after(node)
        for successor in node.successors:
            joined = reached[successor].joined(pending) if successor in reached else pending
            if reached.get(successor) != joined:
                reached[successor] = joined
                changed.add(successor)
    return reached


def _describe(row: np.void, nodes: list[_Node], reached: dict[int, _Pending]) -> None:
    for kind, place in ((_Kind.BARRIER, "barrier"), (_Kind.LDS_READ, "read"), (_Kind.LDS_STORE, "store")):
        found = [pending for index, pending in reached.items() if nodes[index].kind == kind]
        row[f"surely_at_{place}"] = min((len(each.surely) for each in found), default=0)
        # If the assembly has none here, the compiler has moved it, and nothing is known.
        row[f"perhaps_at_{place}"] = max((len(each.perhaps) for each in found or reached.values()), default=0)
        if kind == _Kind.BARRIER:
            row["stores_perhaps"] = any(each.newest_store < NO_LDS_WAIT for each in found)
            row["stores_surely"] = all(each.oldest_store < NO_LDS_WAIT for each in found)


def _read_nodes(assembly: str, is_single_wave: bool) -> list[_Node]:
    nodes = [_Node()]
    labels: dict[str, list[int]] = {}
    far_target = ""
    for line in _WATERFALL_END.sub("", assembly).splitlines():
        mnemonic, _, operands = " ".join(line.split()).partition(" ")
        if mnemonic.endswith(":"):
            labels.setdefault(mnemonic[:-1], []).append(len(nodes))
            nodes.append(_Node())
        elif mnemonic == "s_add_u32" and (found := re.search(r"\((\.L\d+)-", operands)):
            far_target = found[1]  # A long jump computes its address first.
        elif mnemonic == "s_setpc_b64":
            nodes.append(_Node(target=far_target, falls_through=False))
        elif mnemonic == "s_barrier" and is_single_wave:
            continue  # The compiler may drop them all.
        elif node := _read_instruction(mnemonic, operands):
            nodes.append(node)
    nodes.append(_Node(falls_through=False))
    for index, node in enumerate(nodes):
        if node.falls_through:
            node.successors.append(index + 1)
        if re.fullmatch(r"\d+f", node.target):  # Inline assembly names the next label of that number.
            node.successors.append(min(each for each in labels[node.target[:-1]] if each > index))
        else:
            node.successors += labels.get(node.target, ())
    return nodes


def _read_counts(operands: str) -> tuple[int, int]:
    """Inline assembly stands in the text as it was written, so the counts may be packed in one number."""
    if operands[0].isdigit():
        return unpack_counts(int(operands, 0))
    counts = {name: int(count, 0) for name, count in re.findall(r"(\w+)\(([^)]*)\)", operands)}
    return counts.get("vmcnt", NO_VECTOR_WAIT), counts.get("lgkmcnt", NO_LDS_WAIT)


def _read_instruction(mnemonic: str, operands: str) -> _Node | None:
    if mnemonic.startswith("v_"):
        return None
    if _VECTOR_MEMORY.match(mnemonic):
        is_transfer = "_lds_" in mnemonic or "lds" in operands.split()
        return _Node(_Kind.TRANSFER if is_transfer else _Kind.VECTOR_MEMORY)
    if mnemonic.startswith("ds_read"):
        return _Node(_Kind.LDS_READ)
    if mnemonic.startswith("ds_"):
        return _Node(_Kind.LDS_OTHER if mnemonic.startswith(_NOT_STORES) else _Kind.LDS_STORE)
    if mnemonic == "s_waitcnt":
        return _Node(_Kind.WAIT, _read_counts(operands))
    if mnemonic == "s_branch" or mnemonic.startswith("s_cbranch"):
        return _Node(target=operands, falls_through=mnemonic != "s_branch")
    if mnemonic == "s_endpgm":
        return _Node(falls_through=False)
    if mnemonic == "s_barrier":
        return _Node(_Kind.BARRIER)
    if mnemonic == "s_swappc_b64":
        return _Node(_Kind.CALL)
    return None
