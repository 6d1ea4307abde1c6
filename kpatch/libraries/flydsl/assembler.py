"""Runs FlyDSL's real code generator in a process of its own, because LLVM aborts on code that it cannot compile."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from typing import IO

import flydsl

from kpatch import cache
from kpatch.emulator.machine_code import CompileError

_SERVER = os.path.join(os.path.dirname(__file__), "assembler_process.py")
_DEVICE_LIBRARIES = ("ocml.bc", "ockl.bc")
_INLINE_ASSEMBLY = re.compile(r'llvm\.inline_asm[^"]*"([^"]*)"')
_SURELY_VALID = re.compile(r"(s_barrier|s_waitcnt( (vm|lgkm)cnt\(\d\))+|\\0[9A]| )*")
"""Most inline assembly is just this, and not worth compiling the kernel a second time for."""
_lock = threading.Lock()


def flydsl_identity() -> tuple[str, str]:
    return flydsl.__version__, os.path.dirname(flydsl.__file__)


def assembly(text: str, binary_pass: str, options: dict[str, object]) -> str:
    """Of a module in the `llvm` and `rocdl` dialects."""
    sources = _library_folders() if re.search(r"@__oc[mk]l_", text) else [None]

    def compile_with(source: str | None) -> str:
        toolkit = f'toolkit="{_toolkit(source)}"'
        result = _ask(text, binary_pass.replace("format=fatbin", f"format=isa {toolkit}"), options)
        if not all(map(_SURELY_VALID.fullmatch, _INLINE_ASSEMBLY.findall(text))):  # Only the assembler reads it.
            _ask(text, binary_pass.replace("format=fatbin", f"format=bin {toolkit}"), options)
        return result

    def generate() -> str:
        for source in sources[:-1]:
            with contextlib.suppress(CompileError):  # An older LLVM cannot read the libraries of a newer one.
                return compile_with(source)
        return compile_with(None)

    return cache.cached(("assembly", text, binary_pass, options, flydsl_identity(), sources), generate)


@functools.cache
def _library_folders() -> list[str | None]:
    """Where the device maths may come from: ROCm, else Triton's wheel, else nowhere, which leaves it as calls."""
    folders = [os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "amdgcn", "bitcode")]
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        folders.append(os.path.join(os.path.dirname(triton.origin), "backends", "amd", "lib"))
    return [*(each for each in folders if os.path.exists(os.path.join(each, _DEVICE_LIBRARIES[0]))), None]


@functools.cache
def _toolkit(source: str | None) -> str:
    """A folder that is laid out like ROCm. Its linker does nothing, because nothing here runs the binary."""
    root = cache.temporary_folder(f"rocm-{cache.digest(source)}")
    links = {"llvm/bin/ld.lld": shutil.which("true", path=os.defpath) or ""}
    for name in _DEVICE_LIBRARIES:
        links[f"amdgcn/bitcode/{name}"] = os.path.join(source, name) if source else os.devnull
    for name, target in links.items():
        os.makedirs(os.path.dirname(os.path.join(root, name)), exist_ok=True)
        if target == os.devnull:  # To LLVM an empty file is an empty module.
            cache.write_atomically(os.path.join(root, name), b"")
        else:
            os.symlink(target, os.path.join(root, name))
    return root


class _Server:
    def __init__(self) -> None:
        self.errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115  (It lives as long as the process.)
        variables = {name: value for name, value in os.environ.items() if not name.startswith("KPATCH")}
        command = [sys.executable, "-I", "-S", _SERVER, os.path.dirname(flydsl.__file__), json.dumps(sys.path)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors, env=variables, text=True
        )
        atexit.register(self.stop, os.getpid())

    def stop(self, owner: int) -> None:
        if os.getpid() == owner:
            self.process.kill()
            self.process.communicate()
            self.errors.close()


@functools.cache
def _server(process_id: int) -> _Server:
    return _Server()


def start_early() -> None:
    """So that it loads while this process works."""
    _server(os.getpid())


def _ask(text: str, binary_pass: str, options: dict[str, object]) -> str:
    with _lock:
        server = _server(os.getpid())
        assert server.process.stdin and server.process.stdout
        start = server.errors.seek(0, os.SEEK_END)
        answer = ""
        try:
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps([text, binary_pass, options]), file=server.process.stdin, flush=True)
            answer = server.process.stdout.readline()
        finally:
            if not answer:  # It has died, or would give its answer to the next question.
                server.process.kill()
                _server.cache_clear()
        server.errors.seek(start)
        errors = server.errors.read().decode(errors="replace")
    if not answer or re.search(r"(?m)^(.*: )?error: ", errors):
        reasons = [line for line in errors.splitlines() if re.search(r"error|ERROR", line)] or errors.splitlines()
        raise CompileError("the code generator rejects the kernel: " + "\n  ".join(each[:300] for each in reasons[:3]))
    return json.loads(answer)
