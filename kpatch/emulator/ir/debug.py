"""The Python lines behind an operation, from LLVM's debug information."""

from __future__ import annotations

import functools
import os
import re

from kpatch.emulator.ir.tokens import unquoted
from kpatch.emulator.outcome import Line

_NODE = re.compile(r"^!(\d+) = (?:distinct )?!DI\w+\((.*)\)$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,]*)')


class DebugInfo:
    def __init__(self, text: str) -> None:
        self._nodes = dict(_NODE.findall(text))

    def lines(self, location: int) -> tuple[Line, ...]:
        """The innermost line first, and then each that called it."""
        lines = []
        fields = self._fields(f"!{location}")
        while fields:
            number = int(fields.get("line", 0))
            if number:  # Line 0 marks code that was merged from several lines.
                lines.append(Line(self._file(fields["scope"]), number))
            fields = self._fields(fields.get("inlinedAt", ""))
        return tuple(lines)

    def _fields(self, reference: str) -> dict[str, str]:
        return dict(_FIELD.findall(self._nodes.get(reference[1:], "")))

    def _file(self, scope: str) -> str:
        file = self._fields(self._fields(scope)["file"])
        return os.path.join(file_name(file["directory"]), file_name(file["filename"]))


@functools.cache
def file_name(quoted: str) -> str:
    """LLVM and MLIR escape each byte that is not ASCII."""
    return os.fsdecode(unquoted(quoted).encode("latin-1"))
