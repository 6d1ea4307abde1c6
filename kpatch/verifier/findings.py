"""Matches the findings of the two sides by their source lines, carried across the edits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from kpatch.emulator.findings import UNPROVEN, Access, Finding
from kpatch.emulator.outcome import Line
from kpatch.verifier.patching import Patching
from kpatch.verifier.tracing import real_path

_PAGE_BYTES = 4096


def is_fault(finding: Finding) -> bool:
    return finding.kind != UNPROVEN


def added(original: Sequence[Finding], patched: Sequence[Finding], patching: Patching) -> list[Finding]:
    """The patched side's findings that the original does not have."""
    new = []
    for finding in patched:
        counterparts = [each for each in original if _is_same(each, finding, patching)]
        # A race is counted in the order in which waves happen to run, but a stray access is the same in any.
        is_worse = finding.kind == "out-of-bounds" and _strays_more(finding, counterparts)
        if not counterparts or is_worse or finding.kind == "never-ends":
            new.append(finding)
    return new


def _strays_more(finding: Finding, counterparts: Sequence[Finding]) -> bool:
    """More often, or first at a place that is over a page further out."""
    if finding.count > sum(each.count for each in counterparts):
        return True
    return all(_distance_outside(finding) > _distance_outside(each) + _PAGE_BYTES for each in counterparts)


def _distance_outside(finding: Finding) -> int:
    return max(-finding.offset, finding.offset - finding.size)


def unknown(original: Sequence[Finding], patched: Sequence[Finding], patching: Patching) -> list[Finding]:
    """Those at lines where the original has none. Its cases may be others, so counts and offsets tell nothing."""
    new = []
    for finding in patched:
        if finding.kind == "never-ends" or not any(_is_same(each, finding, patching) for each in original):
            new.append(finding)
    return new


def removed(original: Sequence[Finding], patched: Sequence[Finding], patching: Patching) -> list[Finding]:
    return [each for each in original if not any(_is_same(each, finding, patching) for finding in patched)]


def with_installed_lines(finding: Finding, patching: Patching) -> Finding:
    """A finding of the patched side, with lines of the installed files as in the rest of the report."""
    accesses = []
    for access in finding.accesses:
        accesses.append(replace(access, lines=tuple(map(patching.installed_line, access.lines))))
    return replace(finding, accesses=tuple(accesses))


def _is_same(original: Finding, patched: Finding, patching: Patching) -> bool:
    if original.kind != patched.kind or len(original.accesses) != len(patched.accesses):
        return False
    if original.kind == "out-of-bounds" and original.buffer != patched.buffer:
        return False
    for accesses in itertools.permutations(patched.accesses):  # Either access of a race may be met first.
        if all(_is_same_access(before, after, patching) for before, after in zip(original.accesses, accesses)):
            return True
    return False


def _is_same_access(original: Access, patched: Access, patching: Patching) -> bool:
    """The callers must agree from the outermost to the first edited line, below which an edit may call anything."""
    if original.action != patched.action:
        return False
    before = {Line(real_path(line.file), line.number) for line in original.lines}
    for line in reversed(patched.lines):
        if not patching.origins(line) & before:
            return False
        if patching.edits_at(line):
            break
    return True
