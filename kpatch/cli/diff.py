"""`diff`."""

from __future__ import annotations

import sys
from argparse import Namespace

from kpatch.cli.printing import print_json
from kpatch.errors import log, printable
from kpatch.plan.diff import unified_diff
from kpatch.plan.plan import plan_with_includes, worst
from kpatch.recipe import catalog
from kpatch.sources.folders import sources_for


def diff_command(options: Namespace) -> int:
    sources = sources_for(options.source)
    plans = plan_with_includes(dict.fromkeys(map(catalog.locate, options.recipes)), sources)
    worst(plans).require()
    name, state = plans[-1].name, worst(plans).state
    diff = unified_diff(plans, sources) if state == "applies" else b""
    if options.json:
        print_json([{"name": name, "state": state, "diff": diff.decode(errors="replace")}])
    elif state != "applies":
        log(f"{name} is not needed: upstream already has the change")
    elif sys.stdout.isatty():
        print(printable(diff.decode(errors="replace").replace("\r\n", "\n")), end="")
    else:
        sys.stdout.buffer.write(diff)
    return 0
