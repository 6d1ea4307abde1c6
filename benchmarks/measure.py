"""What the benchmarks share."""

import hashlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path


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


def results_folder(path):
    """For a sweep that goes on where it stopped. One table must not mix the verdicts of two verifiers."""
    folder = Path(path).absolute()
    folder.mkdir(exist_ok=True)
    sources = sorted(Path(__file__).parent.parent.glob("kpatch/verifier/**/*.py"))
    version = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    stamp = folder / "verifier"
    if stamp.exists() and stamp.read_text() != version:
        sys.exit(f"{folder} has the results of another version of kpatch/verifier; name a new folder")
    stamp.write_text(version)
    return folder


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
