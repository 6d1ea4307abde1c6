"""One side of a comparison: calls the workload, with the recipe or without it, and notes what happens."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from kpatch.emulator.outcome import Outcome, Portion
from kpatch.errors import RecipeError
from kpatch.libraries import launches, stand_ins
from kpatch.libraries.launches import Launch
from kpatch.recipe.check import Case
from kpatch.verifier import values
from kpatch.verifier.importing import before_import
from kpatch.verifier.inputs import InputMaker, refill
from kpatch.verifier.job import SideJob
from kpatch.verifier.observations import Failure, Observation, Reference, failure_of
from kpatch.verifier.observer import Observer
from kpatch.verifier.recording import Recording
from kpatch.verifier.reference import OneOf
from kpatch.verifier.requests import Started, Task, Time, Work
from kpatch.verifier.sampling import portion_of
from kpatch.verifier.snapshots import RETURNED, Store
from kpatch.verifier.workload import Workload

_MOST_COPIED_BYTES = 1 << 30


class Side:
    def __init__(self, job: SideJob, observer: Observer, path: str, report_progress: Callable[[str], None]) -> None:
        self._job = job
        self._observer = observer
        self._store = Store(job.folder)
        self._report_progress = report_progress
        # Tracing starts late, because it would slow the import of torch.
        with before_import(job.watch.modules, observer.tracer.start):
            self._workload = Workload(path)
        observer.tracer.stop()
        self._inputs = InputMaker(self._workload, job.folder)
        self.started = Started(self._workload.outline(), observer.take())

    def work(self, request: Work) -> Observation:
        observation = Observation()
        try:
            self._do(request, observation)
        except (Exception, SystemExit) as error:
            observation.failure = failure_of(error)
        return observation

    def _do(self, request: Work, observation: Observation) -> None:
        if request.task is Task.SHARE:
            self._inputs.share(request.case)
            return
        inputs = self._inputs.make(request.case, request.uses_shared_inputs, blank=self._may_be_blank(request))
        observation.input_bytes = sum(leaf.nbytes for _, leaf in values.leaves(inputs) if values.is_array(leaf))
        if request.task is Task.REFERENCE:
            observation.inputs = self._store.describe(values.leaves(inputs))
            observation.reference = self._reference(request.case, inputs)
        elif request.task is Task.COMPILE:
            self._compile(request, inputs, observation)
        elif request.task in (Task.RUN, Task.RUN_AGAIN):
            self._run(request, inputs, observation)

    def _may_be_blank(self, request: Work) -> bool:
        """A GPU skips no launch, and a kernel that is given unfilled indices may fault."""
        return request.task is Task.MEASURE or (request.task is Task.COMPILE and not self._job.machine.is_gpu)

    def _run(self, request: Work, inputs: Any, observation: Observation) -> None:
        wants_reference = request.wants_reference and self._workload.has_reference
        untouched = None
        if wants_reference and observation.input_bytes < _MOST_COPIED_BYTES:
            untouched = values.copied(inputs)
        try:
            if request.task is Task.RUN_AGAIN:
                self._call_after_another(request, inputs, observation)
            else:
                self._call(request, self._on_device(inputs), observation)
            for _ in range(request.runs - 1):
                fresh = self._inputs.make(request.case, request.uses_shared_inputs)
                repeated = Observation()
                self._call(request, self._on_device(fresh), repeated)
                observation.runs += repeated.runs
        except (Exception, SystemExit) as error:
            observation.failure = failure_of(error)
        # A launch that ran in part leaves nothing to hold against a reference, which would be as large.
        if wants_reference and not observation.activity.is_partial:
            if untouched is None:
                untouched = self._unchanged_inputs(request, inputs, observation)
            observation.reference = self._reference(request.case, untouched)

    def _unchanged_inputs(self, request: Work, inputs: Any, observation: Observation) -> Any:
        """Large inputs are copied only once that is known to be needed, or made anew if the call wrote to them."""
        written = {name for run in observation.runs for name in run} & (observation.inputs or {}).keys()
        if written or observation.failure:
            inputs = self._inputs.make(request.case, request.uses_shared_inputs)
        return values.copied(inputs)

    def _call_after_another(self, request: Work, inputs: Any, observation: Observation) -> None:
        """The same tensors with new values expose an output that is remembered, or shared between calls."""
        reused = self._on_device(self._inputs.make_others(request.case, request.uses_shared_inputs))
        with self._conditions(request):
            earlier = self._workload.call(reused)
        reused = refill(reused, self._on_device(inputs))
        before = self._store.describe(values.leaves(earlier))
        self._call(request, reused, observation)
        observation.overwrote_earlier = self._store.describe(values.leaves(earlier)) != before

    def _call(self, request: Work, inputs: Any, observation: Observation) -> None:
        recording = Recording(self._store, inputs, self._observer.module_state())
        observation.inputs = recording.inputs
        tracing = self._observer.tracer.tracing(recording)
        with self._observed(observation), self._conditions(request, recording), tracing:
            result = self._workload.call(inputs)
        observation.add_run(recording, result)

    def _compile(self, request: Work, inputs: Any, observation: Observation) -> None:
        """Kernels are generated and not run. If there are none, the outputs are real, and are kept."""
        tracing: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if request.is_traced:
            tracing = self._observer.tracer.tracing(Recording(self._store, {}))
        with self._observed(observation), self._conditions(request), stand_ins.recording(skip_maths=True), tracing:
            self._workload.call(self._on_device(inputs))
        activity = observation.activity
        if not activity.kernels and not activity.stand_ins and not self._workload.takes("blank"):
            fresh = self._inputs.make(request.case, request.uses_shared_inputs)
            self._call(request, self._on_device(fresh), observation)
            observation.activity = activity

    @contextlib.contextmanager
    def _observed(self, observation: Observation) -> Iterator[None]:
        self._observer.take()  # What `inputs` ran is no evidence.
        try:
            with launches.watched_by(self._observer):
                yield
        finally:
            observation.activity = self._observer.take()

    @contextlib.contextmanager
    def _conditions(self, request: Work, recording: Recording | None = None) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if "torch" in sys.modules:
                from kpatch.verifier import allocation

                stack.enter_context(allocation.poisoning_empty_tensors(self._job.machine.is_gpu))
                if not self._job.machine.is_gpu:
                    stack.enter_context(allocation.UntouchedHugeTensors())
            watcher = _LaunchWatcher(self._sample_size(request), recording, self._report_progress)
            stack.enter_context(launches.watched_by(watcher))
            yield

    def _sample_size(self, request: Work) -> Portion | None:
        if request.task is Task.COMPILE:
            return Portion(0)
        if "sample" not in request.case or self._workload.takes("sample"):
            return None
        sample = request.case["sample"]
        if type(sample) is not int or sample < 0 or sample == 1:
            raise RecipeError(f"`sample` is a number of workgroups from 2 up, or 0 for all, not {sample!r}")
        return Portion(sample or None)

    def _on_device(self, inputs: Any) -> Any:
        if self._job.machine.is_gpu:
            return values.copied(inputs, lambda tensor: tensor.to("cuda", copy=True))
        for _, leaf in values.leaves(inputs):
            if values.is_tensor(leaf):
                from kpatch.emulator.host.placement import adopt

                adopt(leaf)
        return inputs

    def _reference(self, case: Case, inputs: Any) -> Reference | None:
        """A reference may return its answer, or write it into an argument as the call does."""
        if not self._workload.has_reference:
            return None
        recording = Recording(self._store, inputs)
        result = self._workload.reference(inputs)
        if isinstance(result, OneOf):
            answers = result.alternatives.items()
            alternatives = {name: self._store.keep(values.leaves(answer, RETURNED)) for name, answer in answers}
        elif result is not None:
            alternatives = {"": self._store.keep(values.leaves(result, RETURNED))}
        else:
            written = recording.outputs(None)
            del written[RETURNED]
            if not written:
                return None
            alternatives = {"": written}
        return Reference(alternatives, self._workload.tolerance(case))

    def time(self, request: Time) -> float | Failure:
        from kpatch.verifier.timing import median_seconds

        try:
            inputs = self._on_device(self._inputs.make(request.case, is_shared=False))
            with launches.measured_tuning():
                return median_seconds(functools.partial(self._workload.call, inputs), request.repeats)
        except Exception as error:
            return failure_of(error)


class _LaunchWatcher:
    def __init__(self, portion: Portion | None, recording: Recording | None, report: Callable[[str], None]) -> None:
        self._portion = portion
        self._recording = recording
        self._report = report

    def before(self, launch: Launch) -> Portion:
        self._report(launch.code.name)
        if self._recording:
            self._recording.note_pointers(launch)
        return self._portion or portion_of(launch)

    def after(self, launch: Launch, outcome: Outcome | None) -> None:
        pass
