"""One check of one recipe, made ready to run."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace

from kpatch.emulator.settings import available_threads
from kpatch.recipe import catalog
from kpatch.recipe.check import Check
from kpatch.verifier import coverage, machine, workload
from kpatch.verifier.job import SideJob, Watch, WatchedFunction
from kpatch.verifier.options import Options
from kpatch.verifier.patching import Patching
from kpatch.verifier.processes import Patience
from kpatch.verifier.remote import Both
from kpatch.verifier.snapshots import Store
from kpatch.verifier.trials import Setup

_NEEDS_ROCM = re.compile(rb"(?m)^\s*(?:import \S*flydsl|from \S*flydsl\S* import |NEEDS_ROCM = True)")


@dataclass(frozen=True)
class PreparedCheck:
    recipe: str
    section: Check
    options: Options
    setup: Setup
    configuration: str = ""

    @property
    def where(self) -> str:
        return f"recipe {catalog.name_of(self.recipe)!r}, check"

    @property
    def patience(self) -> Patience:
        return Patience(self.options.timeout, self.setup.machine.is_gpu)

    def tell(self, text: str) -> None:
        self.options.progress(f"{catalog.name_of(self.recipe)}: {text}")

    def jobs(self, sides_at_once: int) -> Both[SideJob]:
        patching = self.setup.patching
        original = SideJob(
            recipe=None,
            source=self.options.source and os.path.abspath(self.options.source),
            machine=self.setup.machine,
            emulated_arch=self.section.arch,
            watch=_original_watch(patching),
            packages=frozenset(patching.packages),
            folder=self.setup.store.folder,
            threads=max(1, available_threads() // sides_at_once),
            configuration=self.configuration,
        )
        return Both(original, replace(original, recipe=self.recipe, watch=_patched_watch(patching)))


def prepare(recipe: str, check: Check, patching: Patching, options: Options, folder: str) -> PreparedCheck:
    """Raises UnsupportedError if the machine that is asked for is not there."""
    texts = [file.rendered.content for file in patching.files.values()]
    if check.workload:
        texts.append(catalog.read(workload.locate(check.workload, recipe)))
    needs_rocm = any(_NEEDS_ROCM.search(text) for text in texts)
    chosen = machine.choose(options.on, check.arch, needs_rocm)
    return PreparedCheck(recipe, check, options, Setup(patching, Store(folder), chosen, check.expect, check.tolerance))


def _original_watch(patching: Patching) -> Watch:
    """Its lines matter only for deletions, but watching them all makes its run the same for any edit of the recipe."""
    return Watch(frozenset(file.rendered.module for file in patching.files.values()), frozenset(patching.files))


def _patched_watch(patching: Patching) -> Watch:
    functions = []
    for guard in patching.guards:
        if guard.file and guard.function:
            subjects = tuple(edge.subject for edge in guard.edges)
            label = None if guard.is_on_launch else guard.label
            functions.append(WatchedFunction(label, guard.file, guard.function.rpartition(".")[2], subjects))
    for edit in patching.edits:
        for statement in edit.file.patched.at(edit.lines):
            if coverage.changed_defaults(edit, statement):
                functions.append(WatchedFunction(edit.label, edit.file.path, statement.name, ()))
    importers = {importer.path for file in patching.files.values() for importer in file.importers}
    return Watch(
        modules=frozenset(file.rendered.module for file in patching.files.values()),
        files=frozenset(patching.files) | importers | {function.file for function in functions},
        branching_files=frozenset(edit.file.path for edit in patching.edits if coverage.has_new_branches(edit)),
        functions=tuple(functions),
        wrappers=frozenset(change.wrapper for change in patching.others if change.wrapper),
        lookups=frozenset(lookup for change in patching.others for lookup in change.lookups),
    )
