"""The original side, answered from an earlier `verify` for as long as nothing that it read has changed.

Editing a recipe and verifying it again then costs one side, and not two. A remembered answer is used only beside
a patched side that made the same inputs, and the original runs anew before a difference from it fails the recipe.
"""

from __future__ import annotations

import os
import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kpatch import cache
from kpatch.verifier import dependencies
from kpatch.verifier.job import SideJob
from kpatch.verifier.observations import Cause, Failure, Observation
from kpatch.verifier.processes import Patience, side_environment
from kpatch.verifier.remote import Remote
from kpatch.verifier.requests import Started, Task, Work
from kpatch.verifier.snapshots import Snapshot, Store

_MOST_ANSWERS = 64


@dataclass
class _Session:
    started: Started
    requests: list[Work] = field(default_factory=list)
    answers: list[Observation] = field(default_factory=list)
    durations: dict[str, float] = field(default_factory=dict)


class RememberedRemote(Remote):
    def __init__(self, job: SideJob, workload: str, patience: Patience, tell: Callable[[str], object]) -> None:
        super().__init__(job, workload, patience, tell)
        self._store = Store(job.folder)
        self._key = _key(job, workload)
        self._began = time.time()
        self._asked: list[Work] = []
        self._answers: list[Observation] = []
        self._memory = None if job.machine.is_gpu else self._recall()

    @property
    def has_memory(self) -> bool:
        return self._memory is not None

    def start(self) -> Started | Failure:
        if self._memory:
            return self._memory.started
        return super().start()

    def work(self, request: Work) -> Observation:
        position = len(self._asked)
        if self._memory and self._memory.requests[position : position + 1] == [request]:
            answer = self._memory.answers[position]
        else:
            self._catch_up()
            answer = super().work(request)
        self._asked.append(request)
        self._answers.append(answer)
        return answer

    def _catch_up(self) -> None:
        """The target may keep state from call to call, so the process is brought to where the patched side is."""
        if self._memory:
            self._memory = None
            for request in self._asked:
                super().work(request)

    def _recall(self) -> _Session | None:
        entry = cache.load(self._key)
        if entry is None:
            return None
        stamps, files, pickled = entry
        if any(dependencies.stamp(path) != stamp for path, stamp in stamps.items()):
            return None
        self._store.restore(files)
        session: _Session = pickle.loads(pickled)
        self.durations.update(session.durations)
        return session

    def remember(self) -> None:
        if self._memory or self._job.machine.is_gpu or not self._asked:
            return
        if any(map(_is_accident, self._answers)):
            return
        started = self.start()
        if isinstance(started, Failure):
            return
        count = _repeatable_count(self._asked)
        session = _Session(started, self._asked[:count], self._answers[:count], self.durations)
        files = self._store.export(snapshot for answer in session.answers for snapshot in _snapshots(answer))
        stamps = self._stamps()
        if count and files is not None and stamps is not None:
            cache.store(self._key, (stamps, files, pickle.dumps(session)))

    def _stamps(self) -> dict[str, str | None] | None:
        """None if a file has been written to meanwhile, since the side may have read it before."""
        paths = self.paths_read()
        if paths is None:
            return None
        own = (self._job.folder, cache.root() or self._job.folder)
        stamps = {}
        for path in paths:
            if path.startswith(own):
                continue
            if os.path.isfile(path) and os.path.getctime(path) > self._began:
                return None
            stamps[path] = dependencies.stamp(path)
        return stamps


def _key(job: SideJob, workload: str) -> str:
    variables = side_environment()
    # The repr of a set has no fixed order.
    watched = (sorted(job.watch.modules), sorted(job.watch.files), sorted(job.packages))
    conditions = (
        job.source,
        job.machine,
        job.configuration,
        os.getcwd(),
        sys.path,
        sys.executable,
        sorted(variables.items()),
    )
    return cache.digest(("the original side", workload, watched, conditions))


def _is_accident(answer: Observation) -> bool:
    return answer.failure is not None and answer.failure.cause in (Cause.DIED, Cause.HUNG)


def _repeatable_count(requests: list[Work]) -> int:
    for count, request in enumerate(requests[:_MOST_ANSWERS]):
        if request.must_be_fresh or request.task is Task.SHARE:
            return count
    return min(len(requests), _MOST_ANSWERS)


def _snapshots(answer: Observation) -> list[Snapshot]:
    if answer.reference is None:
        return answer.runs
    return [*answer.runs, *answer.reference.alternatives.values()]
