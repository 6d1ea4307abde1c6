"""A kernel as the real code generator made it."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from kpatch import cache
from kpatch.errors import KpatchError

_COUNTS = {
    "VGPRs": r"\.vgpr_count: +(\d+)",
    "SGPRs": r"\.sgpr_count: +(\d+)",
    "spills": r"\.[sv]gpr_spill_count: +(\d+)",
    "LDS bytes": r"\.group_segment_fixed_size: +(\d+)",
}
_DEBUG_DIRECTIVES = (".loc", ".file", ".cfi_")
_LABEL = re.compile(r"(?:\.L|\$L__)[\w.$]+")


class CompileError(KpatchError):
    """The real code generator rejects the kernel."""


@dataclass(frozen=True)
class MachineCode:
    name: str
    assembly: str
    """The kernel's instructions and labels, without debug information, so that two can be compared as text."""
    settings: dict[str, str]
    """Its descriptor: the modes that the hardware starts it in."""
    metadata: str
    support: str
    """The functions and tables beside it that it may use."""

    @classmethod
    def read(cls, text: str, name: str) -> MachineCode:
        """One kernel of a file of AMDGPU assembly."""
        quoted = re.escape(name)
        descriptor = re.search(rf'\.amdhsa_kernel "?{quoted}"?\n(.*?)\.end_amdhsa_kernel', text, re.DOTALL)
        settings = dict(re.findall(r"\.amdhsa_(\w+) (.*)", descriptor[1])) if descriptor else {}
        metadata = ""
        for entry in re.split(r"\n  - ", text.partition(".amdgpu_metadata")[2]):
            if re.search(rf"^    \.name: +'?{quoted}'?$", entry, re.MULTILINE):
                metadata = entry
        assembly, support = "", ""
        for symbol, body in re.findall(
            r'(?ms)^"?([^\s.";][^\s":]*|\.L__const\S*)"?:[^\n]*\n(.*?)^\t\.(?:size|section)', text
        ):
            if symbol == name:
                assembly = _without_debug_information(body)
            elif f".amdhsa_kernel {symbol}\n" not in text:
                support += _without_debug_information(body)
        return cls(name, assembly, settings, metadata, support)

    @classmethod
    def read_ptx(cls, text: str, name: str, counts: dict[str, int]) -> MachineCode:
        """For Triton on an NVIDIA GPU, where the driver does the rest and reports the counts."""
        code = re.sub(r"//.*", "", text.partition("\t.section\t.debug")[0]).replace(";", "").replace(name, "kernel")
        metadata = f".vgpr_count: {counts['registers']}\n.vgpr_spill_count: {counts['spills']}"
        return cls(name, _without_debug_information(code), {}, metadata, "")

    @functools.cached_property
    def digest(self) -> str:
        """Of what the code does: names and source lines are left out."""
        return cache.digest((self.assembly, self.settings, self.support))

    @functools.cached_property
    def counts(self) -> dict[str, int]:
        """Instructions, registers, spills and static LDS, by the names under which they are reported."""
        counts = {"instructions": len(re.findall(r"(?m)^\t[@a-z]", self.assembly))}
        for label, pattern in _COUNTS.items():
            counts[label] = sum(map(int, re.findall(pattern, self.metadata)))
        return counts

    @property
    def max_threads(self) -> int | None:
        found = re.search(r"\.max_flat_workgroup_size: +(\d+)", self.metadata)
        return int(found[1]) if found else None

    @property
    def required_block(self) -> tuple[int, ...] | None:
        found = re.search(r"\.reqd_workgroup_size:\s+- (\d+)\s+- (\d+)\s+- (\d+)", self.metadata)
        return tuple(map(int, found.groups())) if found else None


def _without_debug_information(body: str) -> str:
    """Also without comments and unused labels, and with the other labels numbered in order."""
    lines = []
    for line in body.splitlines():
        line = re.split(";|//", line)[0].strip()
        if line and not line.startswith(_DEBUG_DIRECTIVES):
            lines.append(line)
    used = {label for line in lines if not line.endswith(":") for label in _LABEL.findall(line)}
    text = ""
    for line in lines:
        if not line.endswith(":"):
            text += f"\t{line}\n"
        elif line[:-1] in used or not _LABEL.match(line):
            text += f"{line}\n"
    numbers: dict[str, int] = {}
    return _LABEL.sub(lambda label: f".L{numbers.setdefault(label[0], len(numbers))}", text)
