"""`export`."""

from __future__ import annotations

import os
from argparse import Namespace

from kpatch import cache
from kpatch.cli.printing import print_json, show
from kpatch.errors import UsageError
from kpatch.plan.export import MARK, exported
from kpatch.plan.plan import plan_with_includes, worst
from kpatch.recipe import catalog
from kpatch.sources.folders import sources_for


def export_command(options: Namespace) -> int:
    output = options.output
    if not output.endswith(".py"):
        raise UsageError(f"{output} must end in .py, so that Python can import it")
    if os.path.exists(output) and not options.force and not _is_an_export(output):
        raise UsageError(f"{output} exists, and is no export; give --force to overwrite it")
    sources = sources_for(options.source)
    plans = plan_with_includes(dict.fromkeys(map(catalog.locate, options.recipes)), sources)
    worst(plans).require()
    content = exported(plans, sources, can_patch_late=not options.early).encode()
    try:
        cache.write_atomically(output, content, mode=0o666)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from None
    if options.json:
        print_json([{"name": plan.name, "state": plan.state} for plan in plans], path=os.path.abspath(output))
    else:
        show(f"wrote {output}; importing it applies {', '.join(plan.name for plan in plans)}")
    return 0


def _is_an_export(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.readline().startswith(MARK.encode())
    except OSError:
        return False
