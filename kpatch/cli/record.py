"""`record` and `rebase`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import stat
import sys
from argparse import Namespace

from kpatch import cache
from kpatch.cli.printing import print_json, show
from kpatch.errors import DriftError, UsageError
from kpatch.plan.plan import plan_with_includes
from kpatch.recipe import catalog, reader
from kpatch.recipe.check import Check
from kpatch.recorder import changed_files, diffs
from kpatch.recorder.changed_files import ChangedFiles
from kpatch.recorder.rebase import Rebased, rebase
from kpatch.recorder.record import RecipeOptions, record
from kpatch.rewrite import guards
from kpatch.sources.folders import Checkout
from kpatch.sources.git import Repository

_RESULTS = {
    "carried": "added an alternative for {}",
    "absorbed": "{} has the change; added a test that tells so",
    "unchanged": "fits {} as it is",
}


def record_command(options: Namespace) -> int:
    output = _new_file(options.output, options.force)
    if options.diff and options.commit:
        raise UsageError("give either --diff or --commit")
    if options.when is not None:
        guards.expression(options.when, "--when")
    check = _check_section(options)
    only = [os.path.normpath(path) for path in options.only]
    source = Checkout(options.source or os.curdir)
    with contextlib.ExitStack() as stack:
        if options.diff:
            found = diffs.of_diff(_diff_text(options.diff), source, _history_of(source, stack), only)
            summary = "Recorded from a diff."
        elif options.commit:
            repository = stack.enter_context(Repository(source.root))
            found = changed_files.of_commit(repository, options.commit)
            summary = repository.run("log", "-1", "--format=%s", repository.commit(options.commit)).strip()
        else:
            found = changed_files.uncommitted(stack.enter_context(Repository(source.root)))
            summary = "Recorded from a checkout."
        wanted = RecipeOptions(output, options.summary or summary, options.when, check, only, options.unchecked)
        recording = record(_without_own_files(found, source, output, options), wanted)
    if not (recording.text or recording.notes):
        raise UsageError(f"there is no change to record in {source.root}")
    written = []
    if recording.text:
        _write(output, recording.text.encode())
        written.append({"name": catalog.name_of(output), "state": "applies", "path": output})
    if options.json:
        print_json(written, notes=recording.notes)
        return 0
    for note in recording.notes:
        show(note)
    show(f"wrote {output}" if written else "there is nothing to record, so no recipe was written")
    return 0


def _check_section(options: Namespace) -> Check | None:
    if options.workload and options.program:
        raise UsageError("give either --workload or a command after --")
    if options.program:
        return Check(command=tuple(options.program))
    return Check(workload=options.workload) if options.workload else None


def _diff_text(file: str) -> str:
    content = sys.stdin.buffer.read() if file == "-" else catalog.read(file)
    return catalog.text_of(content, file)


def _history_of(source: Checkout, stack: contextlib.ExitStack) -> Repository | None:
    """A diff needs no repository, but one with commits can supply the file that the diff was made against."""
    try:
        repository = stack.enter_context(Repository(source.root))
        repository.commit("HEAD")
    except UsageError:
        return None
    return repository


def _without_own_files(found: ChangedFiles, source: Checkout, output: str, options: Namespace) -> ChangedFiles:
    """The recipe and what checks it may lie in the checkout, and are no part of the change."""
    own = {os.path.abspath(output)}
    if options.workload:
        own.add(os.path.abspath(os.path.join(os.path.dirname(output), options.workload)))
    own.update(os.path.abspath(os.path.join(source.root, word)) for word in options.program)
    files, notes = {}, list(found.notes)
    for name, content in found.files.items():
        path = os.path.abspath(os.path.join(source.root, name))
        if path not in own:
            files[name] = content
        elif path != os.path.abspath(output):
            notes.append(f"{name} is left out: it checks the recipe")
    return dataclasses.replace(found, files=files, notes=notes)


def rebase_command(options: Namespace) -> int:
    path = catalog.locate(options.recipe)
    output = _new_file(options.output, options.force) if options.output else path
    with Repository(options.repo) as repository:
        _require_includes_fit(path, repository, options.to)
        try:
            rebased = rebase(path, repository, options.start, options.to)
        except DriftError as error:
            advice = f"nothing was written; make the change by hand at {options.to}, and `record` it"
            raise DriftError(f"{error}\n{advice}") from None
    is_written = output != path or rebased.content != catalog.read(path)
    if is_written:
        if os.path.dirname(os.path.abspath(output)) == catalog.bundled("patches") and not options.output:
            raise UsageError(f"{catalog.name_of(path)} is part of kpatch; name a file for the result with -o")
        _write(output, rebased.content)
    _report(rebased, output, is_written, options)
    return 0


def _require_includes_fit(path: str, repository: Repository, revision: str) -> None:
    if not reader.load(path).include:
        return
    *included, own = plan_with_includes([path], repository.revision(revision))
    drifted = [plan.path for plan in included if plan.state == "drifted"]
    if drifted:
        heading = f"recipe {own.name!r} includes recipes that do not fit {revision}; rebase these first:"
        raise DriftError("\n  ".join([heading, *drifted]))


def _report(rebased: Rebased, output: str, is_written: bool, options: Namespace) -> None:
    name = catalog.name_of(output)
    if options.json:
        patches = [dataclasses.asdict(outcome) for outcome in rebased.outcomes]
        print_json([{"name": name, "state": rebased.state, "path": output, "written": is_written, "patches": patches}])
        return
    for outcome in rebased.outcomes:
        show(f"{outcome.where}: {_RESULTS[outcome.result].format(options.to)}")
        for note in outcome.notes:
            show(f"  {note}")
    ending = f"wrote {os.path.relpath(output)}" if is_written else "nothing needs to change"
    show(f"{name} at {options.to}: {rebased.state}; {ending}")


def _new_file(given: str, may_overwrite: bool) -> str:
    path = given if given.lower().endswith(".toml") else f"{given}.toml"
    if os.path.lexists(path) and not may_overwrite:
        raise UsageError(f"{path} exists; --force overwrites it")
    return path


def _write(path: str, content: bytes) -> None:
    """A file that exists keeps its permissions, and a link stays one."""
    real = os.path.realpath(path)
    try:
        mode = stat.S_IMODE(os.stat(real).st_mode) if os.path.exists(real) else 0o666
        cache.write_atomically(real, content, mode)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
