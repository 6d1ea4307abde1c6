"""Parses the command line. A command's module is imported only when it runs, so that `--help` is quick."""

from __future__ import annotations

import argparse
import gc
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import kpatch
from kpatch.cli.verdict_options import add_bench_options, add_verify_options
from kpatch.errors import KpatchError, UsageError, printable

AddArgument = Callable[..., argparse.Action]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n  see `{self.prog} --help`")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="python -m kpatch",
        description="Declarative, guarded and verified patches for GPU kernel libraries.",
        epilog="Exit codes: 0 good, 1 a recipe failed or drifted, 2 bad usage or an invalid recipe, 3 inconclusive.",
    )
    parser.add_argument("--version", action="version", version=f"kpatch {kpatch.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, has_json: bool = True, has_source: bool = True) -> AddArgument:
        sub = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        sub.set_defaults(json=False)
        if has_source:
            source_help = "a checkout to use instead of the installed package: the folder that holds it"
            sub.add_argument("--source", metavar="DIR", help=source_help)
        if has_json:
            sub.add_argument("--json", action="store_true", help="print one JSON object")
        return sub.add_argument

    recipe_help = "a recipe's name, or the path of its .toml file"
    command("list", "show the recipes, and the state of each against what is installed")

    add = command("diff", "print a recipe's edits as a unified diff")
    add("recipes", metavar="RECIPE", nargs="+", help=recipe_help)

    add = command("check", "tell whether recipes apply, without importing their target")
    add("recipes", metavar="RECIPE", nargs="*", help=f"{recipe_help}, or a folder of them; by default, all")
    add("--repo", metavar="GIT", help="a git repository to read the target from")
    add("--rev", metavar="REV", nargs="+", action="extend", help="its revisions, or ranges A..B; by default, HEAD")

    add_verify_options(command("verify", "run the patched and the original code, and compare them"))
    add_bench_options(command("bench", "time the patched and the original code on a GPU"))

    add = command("record", "make a recipe of a checkout's uncommitted changes, a diff or a commit")
    add("-o", "--output", metavar="RECIPE", required=True, help="the .toml file to write")
    add("--diff", metavar="FILE", help="a unified diff against the source; - for standard input")
    add("--commit", metavar="REV", help="a commit of the checkout")
    add("--when", metavar="GUARD", help="a Python expression on the arguments of each edited function")
    add("--summary", metavar="TEXT", help="one line on what the change does")
    add("--workload", metavar="NAME", help="a bundled workload, or a .py file beside the recipe, for `verify`")
    add(
        "--only",
        metavar="PATH",
        nargs="+",
        action="extend",
        default=[],
        help="record just these files and folders of the source",
    )
    add(
        "--unchecked",
        metavar="NAME",
        nargs="+",
        action="extend",
        default=[],
        help="names that may look undefined after the change",
    )
    add("--force", action="store_true", help="overwrite the file if it exists")
    commands.choices["record"].epilog = "After `--`, a test or script to store for `verify`."
    commands.choices["record"].set_defaults(program=[])

    add = command("rebase", "carry a recipe to another revision", has_source=False)
    add("recipe", metavar="RECIPE", help=recipe_help)
    add("--repo", metavar="GIT", required=True, help="a git repository of the target")
    add("--from", metavar="REV", dest="start", help="a revision that it applies to; by default, the recorded one")
    add("--to", metavar="REV", required=True, help="the revision to carry it to, newer or older")
    add("-o", "--output", metavar="RECIPE", help="write the result here, and leave the recipe as it is")
    add("--force", action="store_true", help="overwrite that file if it exists")

    add = command("run", "run a command patched, emulated or both", has_json=False)
    add("-p", "--patch", metavar="RECIPE", action="append", default=[], help=f"{recipe_help}; may be repeated")
    add("--emulate", action="store_true", help="run FlyDSL kernels on the CPU, and end with the sanitizer's findings")
    add("--arch", choices=["gfx950", "gfx942"], default="gfx950", type=str.lower, help="the GPU to emulate")
    add("program", metavar="-- COMMAND", nargs=argparse.REMAINDER, help="the command and its arguments")

    add = command("export", "write one Python file that applies recipes, and needs no kpatch")
    add("recipes", metavar="RECIPE", nargs="+", help=recipe_help)
    add("-o", "--output", metavar="FILE.py", required=True, help="the file to write")
    add("--force", action="store_true", help="overwrite the file even if it is no export")
    add("--early", action="store_true", help="a shorter file, which raises if a module to patch is already imported")

    add = command("status", "show what is live in running processes", has_source=False)
    add("--pid", metavar="PID", type=int, help="one process and its descendants; by default, all of yours")
    require_help = "exit with 1 unless each is live in some process"
    add("--require", metavar="RECIPE", nargs="+", action="extend", default=[], help=require_help)

    command("schema", "print the JSON Schema of a recipe, for editors", has_json=False, has_source=False)
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    """argparse cannot tell a list of values from a command that follows it, so `--` is dealt with here."""
    if "--" not in words or words[0] == "run":
        return _parser().parse_args(words)
    mark = words.index("--")
    options = _parser().parse_args(words[:mark])
    if "program" not in options:
        raise UsageError(f"`{options.command}` takes no command after --")
    options.program = words[mark + 1 :]
    if not options.program:
        raise UsageError("the command after -- is missing")
    return options


def _command(name: str) -> Callable[[argparse.Namespace], int]:
    match name:
        case "list" | "check" | "schema":
            from kpatch.cli.states import check_command, list_command, schema_command

            return {"list": list_command, "check": check_command, "schema": schema_command}[name]
        case "verify" | "bench":
            from kpatch.cli.verdicts import bench_command, verify_command

            return {"verify": verify_command, "bench": bench_command}[name]
        case "record" | "rebase":
            from kpatch.cli.record import rebase_command, record_command

            return {"record": record_command, "rebase": rebase_command}[name]
        case "diff":
            from kpatch.cli.diff import diff_command

            return diff_command
        case "run":
            from kpatch.cli.run import run_command

            return run_command
        case "export":
            from kpatch.cli.export import export_command

            return export_command
        case "status":
            from kpatch.cli.status import status_command

            return status_command
    raise AssertionError(name)


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(50_000)  # Syntax trees are many objects, and none of them garbage.
    words = list(sys.argv[1:] if argv is None else argv)
    own_words = list(itertools.takewhile(lambda word: word != "--", words))
    wants_json = "--json" in own_words and words[:1] != ["run"]
    try:
        options = _parse(words)
        status = _command(options.command)(options)
        sys.stdout.flush()
        return status
    except KpatchError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        if wants_json:
            from kpatch.cli.printing import print_json

            print_json([], error=str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more at exit.
        return 141
