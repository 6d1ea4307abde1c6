"""`record`."""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import Namespace

from kpatch import cache
from kpatch.cli.printing import print_json, show
from kpatch.errors import UsageError
from kpatch.recipe import catalog
from kpatch.recorder import changes
from kpatch.recorder.record import record
from kpatch.rewrite import guards
from kpatch.sources.folders import Checkout
from kpatch.sources.git import Repository


def record_command(options: Namespace) -> int:
    output = options.output if options.output.lower().endswith(".toml") else f"{options.output}.toml"
    if options.diff and options.commit:
        raise UsageError("give either --diff or --commit")
    if os.path.lexists(output) and not options.force:
        raise UsageError(f"{output} exists; --force overwrites it")
    if options.when is not None:
        guards.expression(options.when, "--when")
    source = Checkout(options.source or os.curdir)
    with contextlib.ExitStack() as stack:
        if options.diff:
            content = sys.stdin.buffer.read() if options.diff == "-" else catalog.read(options.diff)
            found, summary = changes.of_diff(catalog.text_of(content, options.diff), source), "Recorded from a diff."
        else:
            repository = stack.enter_context(Repository(source.root))
            found = changes.of_commit(repository, options.commit) if options.commit else changes.uncommitted(repository)
            summary = (
                repository.run("log", "-1", "--format=%s", repository.commit(options.commit)).strip()
                if options.commit
                else "Recorded from a checkout."
            )
        workload = os.path.join(os.path.dirname(output), options.workload or "")
        own = [os.path.relpath(os.path.abspath(path), source.root) for path in (output, workload)]
        files = {
            name: content for name, content in found.files.items() if name not in own and _is_wanted(name, options.only)
        }
        recording = record(
            found._replace(files=files),
            output,
            options.summary or summary,
            options.when,
            options.workload,
            options.unchecked,
        )
    if not (recording.text or recording.notes):
        raise UsageError(f"there is no change to record in {source.root}")
    if recording.text:
        try:
            cache.write_atomically(output, recording.text.encode(), 0o666)
        except OSError as error:
            raise UsageError(f"cannot write {output}: {error.strerror}") from None
    if options.json:
        print_json(
            [{"name": catalog.name_of(output), "state": "applies", "path": output}] * bool(recording.text),
            notes=recording.notes,
        )
        return 0
    for note in recording.notes:
        show(note)
    show(f"wrote {output}" if recording.text else "there is nothing to record, so no recipe was written")
    return 0


def _is_wanted(name: str, only: list[str]) -> bool:
    is_named = not only or any(f"{name}/".startswith(f"{os.path.normpath(path)}/") for path in only)
    return is_named and "__pycache__" not in name.split("/")
