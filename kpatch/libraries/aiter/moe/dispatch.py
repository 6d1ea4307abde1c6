"""Puts rules and rows in front of aiter's `get_2stage_cfgs`.

They stand outside its cache, because the right choice depends on options that are none of its arguments.
"""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kpatch.libraries.aiter.moe.call import Arguments, MoeCall, call_in, choosing_frames
from kpatch.libraries.aiter.moe.choice import DeclinedError
from kpatch.libraries.aiter.moe.rows import TunedRows
from kpatch.libraries.aiter.moe.rule import KernelRule
from kpatch.process.tally import Tally

MODULE, FUNCTION = "aiter.fused_moe", "get_2stage_cfgs"

Steering = KernelRule | TunedRows


@dataclass(frozen=True, eq=False)
class _CountedSteering:
    steering: Steering
    tally: Tally


@dataclass
class _Decision:
    choice: Any
    followed: list[_CountedSteering] = field(default_factory=list)


def steer(moe: Any, steering: Steering, tally: Tally) -> Callable[[], None]:
    """Takes effect at once in the module `aiter.fused_moe`, after all earlier ones. Returns the way to undo it."""
    dispatcher = moe.get_2stage_cfgs
    if not isinstance(dispatcher, _Dispatcher):
        dispatcher = moe.get_2stage_cfgs = _Dispatcher(moe)
    return dispatcher.add(steering, tally)


class _Dispatcher:
    """Takes the place of `get_2stage_cfgs`, and has the methods of its cache."""

    def __init__(self, moe: Any) -> None:
        self._moe, self._original = moe, moe.get_2stage_cfgs
        functools.update_wrapper(self, self._original, updated=())
        self.cache_info = self._original.cache_info
        self._entries: list[_CountedSteering] = []
        self._cached_decision = functools.lru_cache(maxsize=4096)(self._decide)
        self._lock = threading.RLock()  # Deciding may swap aiter's table for a moment.

    def add(self, steering: Steering, tally: Tally) -> Callable[[], None]:
        entry = _CountedSteering(steering, tally)
        self._entries.append(entry)
        self._cached_decision.cache_clear()
        return functools.partial(self._remove, entry)

    def _remove(self, entry: _CountedSteering) -> None:
        self._entries.remove(entry)
        self._cached_decision.cache_clear()
        if not self._entries and self._moe.get_2stage_cfgs is self:
            self._moe.get_2stage_cfgs = self._original

    def cache_clear(self) -> None:
        self._original.cache_clear()
        self._cached_decision.cache_clear()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        frames = choosing_frames(self._moe)
        # In one call aiter asks for the sorting, and again from an inner function for the stages.
        call = call_in(frames[-1], self._moe) if frames else MoeCall()
        decision = self._cached_decision(call, *args, **kwargs)
        is_repeated = len(frames) > 1
        if not is_repeated:
            for entry in self._entries:
                entry.tally.count(entry in decision.followed)
        return decision.choice

    def _decide(self, call: MoeCall, /, *args: Any, **kwargs: Any) -> _Decision:
        with self._lock:
            decision = _Decision(self._original(*args, **kwargs))
            bound = inspect.signature(self._original).bind(*args, **kwargs)
            bound.apply_defaults()
            self._follow_rows(decision, bound.arguments, call)
            self._follow_rules(decision, bound.arguments, call)
        return decision

    def _follow_rows(self, decision: _Decision, arguments: Arguments, call: MoeCall) -> None:
        ask = inspect.unwrap(self._original)
        for entry in self._entries:
            rows = entry.steering
            if not isinstance(rows, TunedRows):
                continue
            try:
                chosen = rows.choose(self._moe, ask, arguments, call, decision.choice)
            except DeclinedError as reason:
                entry.tally.declined(str(reason))
                decision.choice = rows.choose_without(self._moe, ask, arguments)
                continue
            if chosen is not None:
                decision.choice = chosen
                decision.followed.append(entry)

    def _follow_rules(self, decision: _Decision, arguments: Arguments, call: MoeCall) -> None:
        """The first rule whose guard holds decides, even if it then leaves the call to aiter."""
        for entry in self._entries:
            rule = entry.steering
            if not isinstance(rule, KernelRule):
                continue
            try:
                if not rule.holds(self._moe, arguments, call):
                    continue
                if not rule.leaves_alone(decision.choice):
                    decision.choice = rule.choose(self._moe, arguments, call, decision.choice)
                    decision.followed.append(entry)
            except DeclinedError as reason:
                entry.tally.declined(str(reason))
            return
