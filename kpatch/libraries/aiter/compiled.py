"""Takes the place of all that aiter compiles: its enums, and the functions that it declares with `compile_ops`."""

from __future__ import annotations

import enum
import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from kpatch.errors import UnsupportedError

ENUM_MODULES = ("module_aiter_core", "module_aiter_enum")
_ENUM_HEADERS = ("aiter_enum.h", "mx_quant_utils.h")


class _BoundEnum(enum.Enum):
    """Like pybind11's, a member can be passed as an integer and is not equal to one."""

    def __index__(self) -> int:
        return int(self.value)


def define_enums(module: Any, package: str) -> None:
    """Fills the module that aiter would compile, with the members that the headers give the enums."""
    folders = [Path(package).parent / parent / "csrc" / "include" for parent in ("", "aiter_meta")]
    headers = [folder / name for folder in folders for name in _ENUM_HEADERS if (folder / name).is_file()]
    if not headers:
        raise UnsupportedError(f"importing aiter needs csrc/include/{_ENUM_HEADERS[0]} beside {package}")
    module.__file__ = os.fspath(headers[0])
    for header in headers:
        code = re.sub(r"//.*", "", header.read_text(errors="replace"))
        for name, body in re.findall(r"enum class (\w+)[^{;]*\{([^}]*)\}", code):
            members = _BoundEnum(name, _members(body), module=module.__name__)  # type: ignore[call-arg]
            members.__doc__ = "Members:"  # By this aiter knows a pybind11 enum.
            setattr(module, name, members)


def _members(body: str) -> dict[str, int]:
    members = {}
    value = -1
    for member in filter(str.strip, body.split(",")):
        match = re.fullmatch(r"\s*(\w+)\s*(?:=\s*(-?[1-9]\d*|0|0x[\da-fA-F]+)\s*)?", member)
        if not match:
            raise UnsupportedError(f"kpatch cannot read `{member.strip()}` in the header of aiter's enums")
        name, given = match.groups()
        value = int(given, 0) if given else value + 1
        members[name] = value
    return members


def replace_compile_ops(core: Any) -> None:
    """In `aiter.jit.core`, before any function is declared. Each stays a custom op of torch's, as on a GPU."""
    compile_ops = core.compile_ops

    def declare(_md_name: str, fc_name: str | None = None, *args: Any, **options: Any) -> Any:
        if _md_name in ENUM_MODULES:
            return compile_ops(_md_name, fc_name, *args, **options)

        def decorate(declaration: Callable[..., Any]) -> Any:
            run = functools.partial(_run, fc_name or declaration.__name__, _md_name, declaration)
            guard = core.torch_compile_guard(device="cuda", gen_fake=options.get("gen_fake"), calling_func_=declaration)
            return guard(run)

        return decorate

    core.compile_ops = declare


def _run(name: str, module: str, declaration: Callable[..., Any], /, *args: Any, **kwargs: Any) -> object:
    from kpatch.libraries.aiter.stand_ins import table  # It imports torch.

    if not table.has(name):
        raise _no_stand_in(name, module)
    return table.call(name, inspect.signature(declaration).bind(*args, **kwargs))


def refuse_templates(utils: Any) -> None:
    """In `csrc.cpp_itfs.utils`, which compiles C++ templates, as for paged attention, when they are first called."""

    def compile_template_op(src_template: object, md_name: str, *args: object, **kwargs: object) -> NoReturn:
        raise _no_stand_in(md_name, "csrc/cpp_itfs")

    utils.compile_template_op = compile_template_op


def _no_stand_in(name: str, module: str) -> UnsupportedError:
    return UnsupportedError(
        f"aiter's {name} (in {module}) is compiled HIP, CK or assembly, which the emulator cannot run, "
        "and it has no stand-in; this call needs an AMD GPU"
    )
