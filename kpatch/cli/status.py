"""`status`."""

from __future__ import annotations

import sys
from argparse import Namespace

from kpatch.cli.printing import print_json, print_table, show
from kpatch.errors import printable
from kpatch.runtime.processes import Process, patched_processes

_COMMAND_WIDTH = 100


def status_command(options: Namespace) -> int:
    processes = patched_processes(options.pid)
    missing = [name for name in options.require if not any(process.satisfies(name) for process in processes)]
    if options.json:
        print_json([entry for process in processes for entry in _entries(process)], missing=missing)
    elif not processes:
        show("no recipe is applied in " + (f"process {options.pid} or below it" if options.pid else "any process"))
    else:
        for process in processes:
            _print(process, is_first=process is processes[0])
    for name in missing:
        print(f"error: {printable(name)} is live in no process", file=sys.stderr)
    return 1 if missing else 0


def _entries(process: Process) -> list[dict[str, object]]:
    entries = []
    for _, status in process.patches:
        fields = status._asdict()
        entries.append({"name": fields.pop("recipe"), **fields, "pid": process.pid, "command": process.command})
    return entries


def _print(process: Process, is_first: bool) -> None:
    if not is_first:
        show()
    show(f"{process.pid}  {' '.join(process.command.split())[:_COMMAND_WIDTH]}")
    rows = [("recipe", "state", "target", "patched", "original", "note")]
    for _, status in process.patches:
        counts = ("", "") if status.patched is None else (str(status.patched), str(status.original))
        rows.append((status.recipe, status.state, status.target, *counts, status.note))
    if not any(status.note for _, status in process.patches):
        print_table([row[:-1] for row in rows], indent="  ")
    else:
        print_table(rows, indent="  ")
