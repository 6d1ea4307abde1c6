"""One side of a comparison, in a process of its own: the workload with the recipe, or without it."""
# mypy: ignore-errors

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import time
import traceback
import zlib
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from kpatch.emulator.cards import CARDS
from kpatch.errors import KpatchError, UnsupportedError, UsageError
from kpatch.libraries import gpu
from kpatch.libraries.aiter import merging, without_rocm
from kpatch.libraries.emulation import FLYDSL, Emulation, require_packages
from kpatch.process.after_import import when_imported
from kpatch.runtime import api
from kpatch.verifier.observer import Observer
from kpatch.verifier.protocol import Case, Failure, Job, Outcome, Started, Summary
from kpatch.verifier.workload import Workload, is_array, is_tensor, leaves, mapped

_GPU_RUNS = 4
_PROGRESS_SECONDS = 2


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, (UsageError, UnsupportedError)):
        return Failure("usage" if isinstance(error, UsageError) else "unsupported", str(error))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    own = [frame for frame in frames if "site-packages" not in frame.filename and "/flydsl/expr" not in frame.filename]
    place = "".join(f"\n  at  {frame.filename}:{frame.lineno}  {frame.line}" for frame in (own or frames)[-1:])
    text = str(error)[:1000]
    return Failure("error", text if isinstance(error, KpatchError) else f"{type(error).__name__}: {text}{place}")


class Side:
    """Its public methods are what the verifier can call."""

    def __init__(self, job: Job, report_progress: Any) -> None:
        self.job, self._report_progress = job, report_progress
        self._stack = contextlib.ExitStack()
        self._emulation: Emulation | None = None
        self._first_lowered: dict[Any, str] = {}
        self._earlier: tuple[int, Any, Any] | None = None
        """The smallest case so far: its size, its inputs and its result."""
        self._last_report = time.monotonic()

    def start(self) -> Started:
        job, started = self.job, Started()
        sys.path[:] = [*filter(None, [job.source]), *job.search_path]
        try:
            require_packages("numpy")
            hardware = self._usable_gpu()
            started = Started("gpu", hardware) if hardware else Started("cpu", f"CPU, emulating {job.arch}")
            if job.is_patched:
                api.apply(job.recipe)
            self._observer = Observer()
            self._use_gpu() if hardware else self._use_cpu()
            self.workload = Workload(job.workload)
        except Exception as error:
            return Started(started.backend, started.hardware, failure=failure_of(error))
        return Started(started.backend, started.hardware, not hardware and hasattr(self.workload.module, "selection"))

    def _usable_gpu(self) -> str:
        arch = gpu.of_device() if self.job.on != "cpu" and gpu.may_exist() else ""
        if arch and (arch.startswith("gfx") or not self.job.needs_rocm):
            return f"{sys.modules['torch'].cuda.get_device_name()} ({arch})"
        if self.job.on == "gpu":
            needed = "an AMD GPU with ROCm's torch" if self.job.needs_rocm else "a GPU that torch can use"
            raise UnsupportedError(f"this needs {needed}, and {f'this one is {arch}' if arch else 'there is none'}")
        return ""

    def _use_gpu(self) -> None:
        def watch_flydsl() -> None:
            from kpatch.libraries.flydsl.seam import Seam

            self._observer.seam = Seam()
            self._stack.enter_context(self._observer.seam.installed())

        when_imported(FLYDSL, watch_flydsl)
        when_imported(merging.CORE, merging.make_private)
        if not gpu.of_device().startswith("gfx"):  # aiter's Triton kernels run here, but its import asks for ROCm.
            self._stack.enter_context(without_rocm.installed(self.job.arch, CARDS[self.job.arch].compute_units))

    def _use_cpu(self) -> None:
        emulation = self._emulation = Emulation(self.job.arch, threads=self.job.threads)
        emulation.on_device = lambda device: setattr(device, "progress", self._progress)
        self._stack.enter_context(emulation.installed())
        when_imported(FLYDSL, lambda: setattr(self._observer, "seam", emulation.seam))
        when_imported("torch", lambda: sys.modules["torch"].set_num_threads(self.job.threads))

    def _progress(self, kernel: str, done: int, total: int) -> None:
        if time.monotonic() - self._last_report > _PROGRESS_SECONDS:
            self._last_report = time.monotonic()
            self._report_progress(f"{kernel}, {done} of {total} workgroups")

    def _on_device(self, inputs: Any) -> Any:
        if self._emulation:
            from kpatch.emulator.host.placement import adopt

            return mapped(inputs, adopt)

        def moved(tensor: Any) -> Any:
            result = tensor.cuda()
            vars(result).update(vars(tensor))  # aiter marks shuffled weights with an attribute.
            return result

        return mapped(inputs, moved)

    def run(self, case: Case) -> Outcome:
        outcome = Outcome()
        with self._noting(outcome):
            inputs = self.workload.inputs(case)
            self._add_reference(outcome, case, inputs)
            inputs = self._on_device(inputs)
            result = self._call(outcome, inputs)
            self._first_lowered = self._first_lowered or self._observer.lowered
            if self._earlier is None or outcome.input_bytes < self._earlier[0]:
                self._earlier = outcome.input_bytes, inputs, result
            for _ in range(0 if self._emulation else _GPU_RUNS - 1):
                outcome.runs.append(_snapshot(self.workload.call(self._on_device(self.workload.inputs(case)))))
        return outcome

    def run_again(self, case: Case) -> Outcome:
        """Call the smallest case with other values in the same tensors, which exposes a remembered or shared output."""
        outcome = Outcome()
        with self._noting(outcome):
            assert self._earlier
            _, inputs, earlier = self._earlier
            _refill(inputs, self.workload.inputs(case, seed_offset=1))
            self._add_reference(
                outcome, case, inputs if self._emulation else mapped(inputs, lambda tensor: tensor.cpu())
            )
            before = _checksums(earlier)
            self._call(outcome, inputs)
            outcome.overwrote_earlier = _checksums(earlier) != before
        return outcome

    def compile(self, case: Case) -> Outcome:
        """FlyDSL kernels are generated and not run. Anything else runs, and its output is kept."""
        outcome, seam = Outcome(), self._observer.seam
        is_blank = bool(seam) and self.workload.has_blanks
        with self._noting(outcome), contextlib.ExitStack() as stack:
            if seam:
                seam.runs_kernels = False
                stack.callback(setattr, seam, "runs_kernels", True)
            if is_blank and self._emulation:
                from kpatch.emulator.host.torch_cuda import without_filling

                stack.enter_context(without_filling())
            inputs = self._on_device(self.workload.inputs(case, **({"blank": True} if is_blank else {})))
            with self._observer.watching(outcome):
                result = self.workload.call(inputs)
            outcome.runs = [] if self._observer.lowered or is_blank else [_snapshot(result)]
        return outcome

    def select(self, cases: list[Case]) -> Any:
        from kpatch.verifier.selection import survey

        try:
            return survey(self.workload, cases, self._observer)
        except Exception as error:
            return failure_of(error)

    def time(self, case: Case, repeats: int) -> float | Failure:
        from kpatch.verifier.timing import median_seconds

        try:
            return median_seconds(
                functools.partial(self.workload.call, self._on_device(self.workload.inputs(case))), repeats
            )
        except Exception as error:
            return failure_of(error)

    def summarise(self) -> Summary:
        figures: dict[str, int] = {}
        notes = [
            str(status)
            for status in api.status()
            if "because" in status.note or "raised" in status.note or "clears" in status.note
        ]
        for lowered in list(self._first_lowered)[:1]:
            try:
                figures = lowered.figures()
            except Exception as error:
                notes.append(f"the code generator gave no figures: {str(error)[:300]}")
        waits = self._emulation.device.waits if self._emulation and self._emulation.seam else []
        return Summary(figures, waits, bool(self._first_lowered), notes)

    def _add_reference(self, outcome: Outcome, case: Case, inputs: Any) -> None:
        """Only the unpatched side computes it, so that a patch cannot bend its own yardstick."""
        if not self.job.is_patched and (reference := self.workload.reference(inputs)) is not None:
            outcome.reference, outcome.tolerance = _snapshot(reference), self.workload.tolerance(case)

    def _call(self, outcome: Outcome, inputs: Any) -> Any:
        outcome.input_bytes = sum(getattr(value, "nbytes", 0) for _, value in leaves(inputs, ""))
        before = _checksums(inputs)
        with self._observer.watching(outcome), _poisoning_new_tensors(bool(self._emulation)):
            result = self.workload.call(inputs)
        outcome.runs.append(_snapshot(result))
        outcome.changed_inputs = [name for name, checksum in _checksums(inputs).items() if checksum != before.get(name)]
        return result

    @contextlib.contextmanager
    def _noting(self, outcome: Outcome) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            outcome.failure = failure_of(error)
        if self._emulation and self._emulation.seam:
            outcome.findings, self._emulation.device.findings = self._emulation.device.findings, []


def _snapshot(result: Any) -> dict[str, Any]:
    from kpatch.verifier.outputs import snapshot  # numpy comes only after the recipe, which may set its variables.

    return snapshot(result)


def _checksums(value: Any) -> dict[str, int]:
    def raw(each: Any) -> Any:
        if is_array(each):
            return each.tobytes()
        import torch

        with torch._C.DisableTorchFunction():
            return each.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()

    return {
        name or "the input": zlib.crc32(raw(each))
        for name, each in leaves(value, "")
        if is_tensor(each) or is_array(each)
    }


def _refill(inputs: Any, others: Any) -> None:
    """Copy a second set of inputs into the first. If a workload draws no random numbers, its floats are changed."""
    before = _checksums(inputs)
    pairs = [
        (old, new)
        for (_, old), (_, new) in zip(leaves(inputs, ""), leaves(others, ""))
        if is_tensor(old) or is_array(old)
    ]
    if all(old.shape == new.shape for old, new in pairs):
        for old, new in pairs:
            old.data.copy_(new) if is_tensor(old) else old.__setitem__(..., new)
    if _checksums(inputs) == before:
        for old, _ in pairs:
            if str(old.dtype).removeprefix("torch.") in ("float64", "float32", "float16", "bfloat16"):
                (old.data if is_tensor(old) else old)[...] *= 0.75


@contextlib.contextmanager
def _poisoning_new_tensors(is_on: bool) -> Iterator[None]:
    """`torch.empty` gives NaN, so that an output which nothing wrote is the same in every run, and wrong."""
    torch = sys.modules.get("torch") if is_on else None
    if torch:
        torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        if torch:
            torch._C._set_deterministic_algorithms(False)


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    sys.dont_write_bytecode = True  # A checkout stays as it is.
    gc.set_threshold(200_000, 50)  # Imports and tracing make objects by the million, and hardly any garbage.
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        side = Side(connection.recv(), lambda text: connection.send(("progress", text)))
        while True:
            method, arguments = connection.recv()
            connection.send(("result", getattr(side, method)(*arguments)))
    os._exit(0)  # Taking torch and MLIR down in order takes a second and gains nothing.
