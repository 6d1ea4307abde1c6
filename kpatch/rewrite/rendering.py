"""Renders a module with its patches, guards included. `apply`, `diff` and `export` all use this one text."""

from __future__ import annotations

import array
import bisect
import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from kpatch import cache
from kpatch.errors import ConflictError, DriftError
from kpatch.rewrite import clashes, combining, difference, shadowing, soundness
from kpatch.rewrite.combining import apply_splices
from kpatch.rewrite.guarded import GuardedDef, Roles
from kpatch.rewrite.lines import RenderedLine, cut_lines, text_of
from kpatch.rewrite.patch import FileToRender, SourcePatch
from kpatch.rewrite.rendered import EditLines, RenderedFile
from kpatch.rewrite.scaffolding import Scaffolding
from kpatch.rewrite.source import Source, decode, encoding_of, preamble_length, read_source
from kpatch.rewrite.splice import Splice


@functools.lru_cache(maxsize=8)  # A recipe is rendered once to check it, and again when it is applied.
def render(file: FileToRender, original: bytes | None) -> RenderedFile:
    """`original` is None for a new module.

    Raises DriftError if the result is unsound, and ConflictError if the patches do not go together.
    """
    module, path, patches, support = file
    source = read_source(decode(original or b""), path)
    own = [patch for patch in patches if patch.path == path]
    unguarded = [patch for patch in own if not patch.is_routed]
    _require_one_creator(own)
    clashes.require_none(source, own)
    combining.in_order(source.text, _splices_of(own))
    unchecked = [name for patch in own for name in patch.unchecked]
    base = _checked(source, unguarded, unchecked) if unguarded else source
    scaffolding = Scaffolding(source, support)
    lines = _module_lines(source, _roles_in(path, patches), _splices_of(unguarded), scaffolding)
    _check_guarded(source, unguarded, [patch for patch in own if patch.is_guarded and patch.splices], unchecked)
    position = _scaffolding_index(base, lines)
    lines[position:position] = scaffolding.lines()
    real_lines = [line for line in lines if line.text]
    content = _encoded(text_of(lines), original or b"")
    return RenderedFile(
        module,
        path,
        content,
        cache.digest(content),
        stamp=None if original is None else cache.digest(original),
        patches=tuple(patch.key for patch in own),
        doubtful_defs=shadowing.doubtful_defs(source, own),
        edits=_edit_lines(source, own, lines),
        origins=array.array("I", [line.origin for line in real_lines]).tobytes(),
        branches=_branches(real_lines),
        guards=tuple(scaffolding.guards),
        support=tuple(scaffolding.support_modules),
        changed_names=_changed_names(source, base, own),
        guarded_names=_guarded_names(own),
    )


def _splices_of(patches: Sequence[SourcePatch]) -> list[Splice]:
    return [splice for patch in patches for splice in patch.splices]


def _checked(source: Source, patches: Sequence[SourcePatch], unchecked: Sequence[str]) -> Source:
    """The module with the edits of some patches, abridged. A fault is put down to the last."""
    return soundness.check(source, apply_splices(source.text, _splices_of(patches)), patches[-1].label, unchecked)


def _check_guarded(
    source: Source, unguarded: Sequence[SourcePatch], guarded: Sequence[SourcePatch], unchecked: Sequence[str]
) -> None:
    """Each must be sound without the others. Edits to the bodies of different defs are, if they are so together."""
    rounds: dict[object, list[SourcePatch]] = defaultdict(list)
    seen: Counter[str | None] = Counter()
    for patch in guarded:
        seen[patch.function] += 1
        rounds[patch.key if _changes_a_header(source, patch) else seen[patch.function]].append(patch)
    for patches in rounds.values():
        try:
            _checked(source, [*unguarded, *patches], unchecked)
        except DriftError:
            for patch in patches:  # To name the one at fault
                _checked(source, [*unguarded, patch], unchecked)
            raise


def _require_one_creator(patches: Sequence[SourcePatch]) -> None:
    creators = [patch for patch in patches if patch.creates]
    if len(creators) > 1:
        raise ConflictError(f"two patches create {creators[0].module}:\n  {creators[0].label}\n  {creators[1].label}")


def _roles_in(path: str, patches: Sequence[SourcePatch]) -> dict[str, Roles]:
    """By the dotted name of each def."""
    roles: dict[str, Roles] = defaultdict(Roles)
    for patch in patches:
        if patch.path == path and patch.function and patch.is_routed:
            own = roles[patch.function]
            if patch.wrapper:
                own.wrappers.append(patch)
            else:
                own.guarded.append(patch)
            if patch.launch:
                own.below_launches.append(patch)
        if patch.launch is None:
            continue
        if patch.launch.place.path == path:
            roles[patch.launch.place.name].launches.append(patch)
        for place in patch.clears:
            if place.path == path:
                roles[place.name].below_launches.append(patch)
    return roles


def _module_lines(
    source: Source, roles: dict[str, Roles], splices: list[Splice], scaffolding: Scaffolding
) -> list[RenderedLine]:
    functions = difference.functions_of(source)
    definitions = [GuardedDef(source, functions[key], key, own) for key, own in roles.items()]
    definitions.sort(key=lambda definition: definition.start)
    outside = []
    for splice in splices:
        index = bisect.bisect_right(definitions, splice.start, key=lambda definition: definition.start)
        if index and definitions[index - 1].holds(splice):
            definitions[index - 1].unguarded.append(splice)
        else:
            outside.append(splice)
    lines: list[RenderedLine] = []
    position = 0
    cuts = combining.cuts_of(source.text, outside)[::-1]
    for definition in definitions:
        ahead = []
        while cuts and cuts[-1].end <= definition.start:
            ahead.append(cuts.pop())
        lines += cut_lines(source, position, definition.start, ahead)
        lines += definition.render(scaffolding)
        position = definition.end
        while cuts and definition.touches(cuts[-1]):
            lines += definition.lines_below(cuts.pop())
    return lines + cut_lines(source, position, len(source.text), cuts[::-1])


def _scaffolding_index(base: Source, lines: Sequence[RenderedLine]) -> int:
    """Below the docstring, the `__future__` imports and the comments that open the file."""
    statements = base.tree.body
    length = preamble_length(base.tree)
    if length == len(statements):
        return len(lines)
    last_line = base.line_of(base.span(statements[length])[0]) - 1
    if length:
        last_line = max(last_line, statements[length - 1].end_lineno or 0)
    real = [index for index, line in enumerate(lines) if line.text]
    return real[last_line]


def _changes_a_header(source: Source, patch: SourcePatch) -> bool:
    function = difference.functions_of(source)[patch.function or ""]
    colon = source.behind(source.span(function.body[0])[0])[1]
    return any(splice.start <= colon for splice in patch.splices)


def _encoded(text: str, original: bytes) -> bytes:
    try:
        return text.encode(encoding_of(original))
    except UnicodeEncodeError:  # The new code has characters that the file's declared encoding lacks.
        return re.sub(r"(coding[:=][ \t]*)[-\w.]+", r"\1utf-8", text, count=1).encode()


def _edit_lines(source: Source, patches: Sequence[SourcePatch], lines: Sequence[RenderedLine]) -> tuple[EditLines, ...]:
    written: dict[Splice, list[int]] = defaultdict(list)
    gaps: dict[Splice, list[int]] = defaultdict(list)
    number = 1
    for line in lines:
        numbers = written if line.text else gaps
        for splice in line.splices:
            numbers[splice].append(number)
        if line.text:
            number += 1
    edits = []
    for patch in patches:
        for label, group in itertools.groupby(patch.splices, key=lambda splice: splice.origin):
            own_lines: set[int] = set()
            own_gaps: set[int] = set()
            original_lines: set[int] = set()
            for splice in group:
                own_lines.update(written[splice])
                own_gaps.update(gaps[splice])
                if splice.start < splice.end:
                    original_lines.update(range(source.line_of(splice.start), source.line_of(splice.end - 1) + 1))
            edits.append(EditLines(patch.key, label, _ordered(own_lines), _ordered(own_gaps), _ordered(original_lines)))
    return tuple(edits)


def _ordered(numbers: set[int]) -> tuple[int, ...]:
    return tuple(sorted(numbers))


def _branches(lines: Sequence[RenderedLine]) -> tuple[range, ...]:
    branches = []
    number = 1
    for is_in_branch, group in itertools.groupby(lines, key=lambda line: line.is_in_branch):
        length = len(list(group))
        if is_in_branch:
            branches.append(range(number, number + length))
        number += length
    return tuple(branches)


def _changed_names(source: Source, base: Source, patches: Sequence[SourcePatch]) -> tuple[str, ...]:
    names = {_top_name(patch) for patch in patches if patch.wrapper and not patch.host_only}
    if any(not patch.is_routed and not patch.host_only for patch in patches):
        for one, other in ((source, base), (base, source)):
            known = set(map(other.code, other.tree.body))
            for statement in one.tree.body:
                if one.code(statement) not in known:
                    names.update(difference.names_affected_by(statement))
    return tuple(sorted(names))


def _guarded_names(patches: Sequence[SourcePatch]) -> tuple[str, ...]:
    names = {_top_name(patch) for patch in patches if patch.is_guarded and not patch.host_only}
    return tuple(sorted(names))


def _top_name(patch: SourcePatch) -> str:
    return (patch.function or "").partition(".")[0]
