"""What the benchmarks share."""

import os
import subprocess
import sys
import textwrap
import time


def required(variable, meaning):
    if not os.environ.get(variable):
        print(f"skipped: set {variable} to {meaning}")
        sys.exit()
    return os.environ[variable]


def unpack_aiter(revision, folder, *more_paths):
    repository = required("KPATCH_AITER_REPO", "a git clone of aiter, with its tags")
    archive = subprocess.check_output(
        ["git", "-C", repository, "archive", revision, "aiter", "csrc/include", "setup.py", *more_paths]
    )
    os.makedirs(folder)
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    return str(folder)


def flydsl_folder(version):
    return os.path.join(required("KPATCH_FLYDSL_VERSIONS", "a folder with each flydsl version in a subfolder"), version)


def timed(*command, statuses=(0,), **variables):
    """A whole process's seconds and output."""
    start = time.perf_counter()
    done = subprocess.run([*map(str, command)], env={**os.environ, **variables}, capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start, done.stdout


def inside(setup, work, **variables):
    """In a fresh process: the seconds of `work`, and the peak memory in MB before and after it."""
    peak = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024"
    program = [
        textwrap.dedent(setup),
        f"import time; before = {peak}; start = time.perf_counter()",
        textwrap.dedent(work),
        f"print(time.perf_counter() - start, before, {peak})",
    ]
    return tuple(map(float, timed(sys.executable, "-c", "\n".join(program), **variables)[1].splitlines()[-1].split()))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*cells):
    print()
    row(*cells)
    print(f"|{'---|' * len(cells)}")
