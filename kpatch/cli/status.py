"""`status`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence

from kpatch.cli.printing import print_json, print_table, show
from kpatch.errors import printable
from kpatch.runtime.processes import Process, python_processes
from kpatch.runtime.status import PatchStatus

_COMMAND_WIDTH = 100


def status_command(options: Namespace) -> int:
    processes = python_processes(options.pid)
    missing = []
    for recipe in options.require:
        if not any(process.satisfies(recipe) for process in processes):
            missing.append(recipe)
    if options.json:
        _print_as_json(processes, missing)
    elif any(process.rows for process in processes):
        _print_as_text(processes)
    elif options.pid:
        show(f"no recipe is applied in process {options.pid} or below it")
    else:
        show("no recipe is applied in any process")
    for recipe in missing:
        print(f"error: {printable(recipe)} is live in no process", file=sys.stderr)
    return 1 if missing else 0


def _print_as_json(processes: Sequence[Process], missing: Sequence[str]) -> None:
    entries = []
    unpatched = []
    for process in processes:
        identity = {"pid": process.pid, "command": process.command}
        if not process.rows:
            unpatched.append(identity)
        for status in process.statuses:
            fields = status._asdict()
            name = fields.pop("recipe")
            entries.append({"name": name, **fields, **identity})
    print_json(entries, missing=missing, unpatched=unpatched)


def _print_as_text(processes: Sequence[Process]) -> None:
    for process in processes:
        if process is not processes[0]:
            show()
        command = " ".join(process.command.split())
        show(f"{process.pid}  {command[:_COMMAND_WIDTH]}")
        if process.statuses:
            _print_table(process.statuses)
        else:
            show("  no recipe is applied")


def _print_table(statuses: Sequence[PatchStatus]) -> None:
    rows = [["recipe", "state", "target", "patched", "original", "note"]]
    for status in statuses:
        counts = ["", ""]
        if status.patched is not None:
            counts = [str(status.patched), str(status.original)]
        rows.append([status.recipe, status.state, status.target, *counts, status.note])
    if not any(status.note for status in statuses):
        for row in rows:
            row.pop()
    print_table(rows, indent="  ")
