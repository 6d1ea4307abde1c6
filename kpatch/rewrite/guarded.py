"""Renders one def that has guards, wrappers or a part in a launch.

A guard becomes an `if` at the top of the body, with a patched copy of the body inside it. The def then keeps its
kind, its signature and its decorators, and the code outside the guard keeps its text, by which compilers know it.
Where two bodies cannot share one def, each version is a def of its own, and a decorator chooses.
"""

from __future__ import annotations

import ast
import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from kpatch.errors import ConflictError, DriftError
from kpatch.rewrite import combining, soundness
from kpatch.rewrite.combining import Cut
from kpatch.rewrite.difference import Function, defaults_of, meanings_of_names, parameters_of
from kpatch.rewrite.lines import RenderedLine, cut_lines, new_lines, text_of
from kpatch.rewrite.patch import SourcePatch
from kpatch.rewrite.scaffolding import Scaffolding, name_of
from kpatch.rewrite.source import Source, mask, shared_length
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.version import PLAIN, Version, can_share_a_scope

MAX_GUARDS_ON_ONE_STATEMENT = 6
"""Each combination of them is a copy of the statement."""

_CACHE = re.compile(r"(\w+\.)?(cache|lru_cache)\b")


@dataclasses.dataclass
class Roles:
    """What the patches ask of one def."""

    guarded: list[SourcePatch] = dataclasses.field(default_factory=list)
    wrappers: list[SourcePatch] = dataclasses.field(default_factory=list)
    launches: list[SourcePatch] = dataclasses.field(default_factory=list)
    """Those whose launch guard is on it."""
    below_launches: list[SourcePatch] = dataclasses.field(default_factory=list)
    """Those for whose launch guard its cache must keep the two sides apart."""

    @property
    def patches(self) -> list[SourcePatch]:
        return [*self.guarded, *self.wrappers, *self.launches, *self.below_launches]


class _Stretch(NamedTuple):
    """Neighbouring statements of a body, and the numbers of the guarded patches that change them."""

    first: int
    stop: int
    patches: tuple[int, ...]


class GuardedDef:
    def __init__(self, source: Source, function: Function, key: str, roles: Roles) -> None:
        self._source, self._key, self._roles = source, key, roles
        self._function = function
        start, end = source.span(function)
        self.start, self.end = source.line_start(start), source.next_line_start(end)
        self._last_line_end = source.line_end(end)
        self._indent = source.indent_at(start)
        self.unguarded: list[Splice] = []
        """The edits in it that every version has."""
        self._versions: dict[tuple[int, ...], Version] = {}

    def holds(self, splice: Splice) -> bool:
        """Whether a splice changes the def, and not what is around it."""
        if splice.start == splice.end == self._last_line_end:  # New lines below it: in its body, or after it
            code = re.sub(r"(?m)^[ \t]*\r?\n", "", mask(splice.text))
            return len(code) - len(code.lstrip()) > len(self._indent)
        return self.start <= splice.start < self.end and self.start < splice.end <= self.end

    def touches(self, cut: Cut) -> bool:
        return cut.start <= self._last_line_end

    def lines_below(self, cut: Cut) -> list[RenderedLine]:
        """The code that an edit puts after the def. Its line break goes from its start to its end."""
        if cut.start != self._last_line_end:
            label = self._roles.patches[0].label
            raise ConflictError(
                f"an edit replaces {self._key}, which a patch needs:\n  {cut.splices[0].origin}\n  {label}"
            )
        newline = self._source.newline
        moved = Cut(self.end, self.end, cut.text.removeprefix(newline) + newline, cut.splices)
        return cut_lines(self._source, self.end, self.end, [moved])

    def render(self, scaffolding: Scaffolding) -> list[RenderedLine]:
        for patch in self._roles.guarded:
            if not all(map(self.holds, patch.splices)):
                raise _not_confined(patch)
        roles, base = self._roles, self._version(())
        singles = [self._version((number,)) for number in range(len(roles.guarded))]
        for patch, version in zip(roles.guarded, singles):
            self._require_confined(patch, version)
        self._require_parameters(base)
        decorators = []
        if roles.launches:
            decorators.append(scaffolding.launching(roles.launches, base.node))
        decorators += [scaffolding.wrapping(patch, base.node) for patch in roles.wrappers]
        lines = list(base.lines)
        if roles.guarded and self._can_share_a_def(singles):
            lines[base.body_start : base.body_start] = self._branch(scaffolding)
        elif roles.guarded:
            decorators.append(self._routing(scaffolding))
        kernel_decorators = max((patch.kernel_decorators for patch in [*roles.guarded, *roles.wrappers]), default=0)
        position = base.decorator_index(len(base.node.decorator_list) - kernel_decorators)
        for name in reversed(decorators):
            lines[position:position] = self._lines(f"@{name}", self._indent)
        if roles.below_launches:
            self._split_caches(lines, scaffolding)
        return lines

    def _version(self, chosen: tuple[int, ...]) -> Version:
        """The def with the edits of the guarded patches that have these numbers."""
        if chosen in self._versions:
            return self._versions[chosen]
        patches = [self._roles.guarded[number] for number in chosen]
        splices = list(self.unguarded)
        for patch in patches:
            splices += patch.splices
        lines = cut_lines(self._source, self.start, self.end, combining.cuts_of(self._source.text, splices))
        for index, line in enumerate(lines):
            if line.text and not line.text.endswith(("\n", "\r")):  # The file's last line
                lines[index] = line._replace(text=line.text + self._source.newline)
        label = (patches or self._roles.patches)[-1].label
        try:
            self._versions[chosen] = Version(lines, self._function.name, self._indent, self._source)
        except SyntaxError as error:
            raise soundness.not_python(error, label) from None
        except LookupError:
            raise ConflictError(f"{label}: an edit removes or renames {self._key}, which this patch needs") from None
        return self._versions[chosen]

    def _require_confined(self, patch: SourcePatch, version: Version) -> None:
        if not version.is_alone or version.decorators != self._version(()).decorators:
            raise _not_confined(patch)

    def _require_parameters(self, base: Version) -> None:
        lost = parameters_of(self._function).keys() - parameters_of(base.node).keys()
        roles = self._roles
        guards = [(patch, patch.when) for patch in [*roles.guarded, *roles.wrappers]]
        guards += [(patch, patch.launch.when) for patch in roles.launches if patch.launch]
        for patch, when in guards:
            for name in lost.intersection(re.findall(r"\w+", mask(when or ""))):
                raise ConflictError(f"{patch.label}: its guard needs {name!r}, which an edit takes from {self._key}")

    def _can_share_a_def(self, versions: Sequence[Version]) -> bool:
        base = self._version(())
        if self._roles.guarded[0].kernel_decorators:
            return False
        if any(version.header != base.header for version in versions):
            return False
        return can_share_a_scope([base, *versions])

    def _branch(self, scaffolding: Scaffolding) -> list[RenderedLine]:
        """The `if` that runs a patched body and returns."""
        patches, base = self._roles.guarded, self._version(())
        indent = base.body_indent
        if patches[0].is_compiled:
            tests = [scaffolding.test(patch.when, base.node) for patch in patches]
        else:
            tests = [scaffolding.guard(patch, base.node) for patch in patches]
        names = ", ".join(dict.fromkeys(map(name_of, patches)))
        if len(patches) == 1:
            version = self._version((0,))
            opening = f"if {tests[0]}:  # kpatch: {names}"
            body = self._inside(version, version.lines[version.body_start :], 1)
            returns = isinstance(version.node.body[-1], (ast.Return, ast.Raise))
        else:
            flags = [f"_kpatch_holds_{number}" for number in range(1, len(patches) + 1)]
            opening = "".join(f"{flag} = {test}\n" for flag, test in zip(flags, tests))
            opening += f"if {' or '.join(flags)}:  # kpatch: {names}"
            body = self._combined_body(flags)
            returns = False
        if not returns:
            body += self._lines("    return", indent)
        lines = [*self._lines(opening, indent), *(line._replace(is_in_branch=True) for line in body)]
        if len(patches) > 1:  # The original body may look at `locals()`.
            lines += self._lines(f"del {', '.join(flags)}", indent)
        return lines

    def _combined_body(self, flags: Sequence[str]) -> list[RenderedLine]:
        """One copy of the body, in which only the statements that patches change are there once for each outcome."""
        base = self._version(())
        body: list[RenderedLine] = []
        position = 0
        for stretch in self._stretches():
            body += self._inside(base, _joined(base.statements[position : stretch.first]), 1)
            position = stretch.stop
            keyword = "if"
            for chosen in self._combinations(stretch.patches):
                version = self._version(chosen)
                stop = stretch.stop + len(version.statements) - len(base.statements)
                condition = " and ".join(flags[number] for number in chosen)
                header = f"{keyword} {condition}" if chosen else "else"
                lines = self._inside(version, _joined(version.statements[stretch.first : stop]), 2)
                if not mask(text_of(lines)).strip():
                    lines += self._lines("        pass", base.body_indent)
                body += [*self._lines(f"    {header}:", base.body_indent), *lines]
                keyword = "elif"
        return body + self._inside(base, _joined(base.statements[position:]), 1)

    def _stretches(self) -> list[_Stretch]:
        old = self._version(()).statements
        own = []
        for number in range(len(self._roles.guarded)):
            new = self._version((number,)).statements
            first = shared_length(old, new)
            stop = len(old) - shared_length(old[first:][::-1], new[first:][::-1])
            own.append(_Stretch(first, stop, (number,)))
        merged: list[_Stretch] = []
        for stretch in sorted(own):
            if merged and stretch.first < merged[-1].stop:
                last = merged.pop()
                stretch = _Stretch(last.first, max(last.stop, stretch.stop), last.patches + stretch.patches)
            merged.append(stretch)
        return merged

    def _combinations(self, numbers: Sequence[int]) -> list[tuple[int, ...]]:
        """Every choice of some patches, from all of them down to none."""
        if len(numbers) > MAX_GUARDS_ON_ONE_STATEMENT:
            labels = "".join(f"\n  {self._roles.guarded[number].label}" for number in numbers)
            raise ConflictError(
                f"{len(numbers)} guarded patches change one part of {self._key}, and the limit is "
                f"{MAX_GUARDS_ON_ONE_STATEMENT}; join some, or test the arguments in the new code{labels}"
            )
        combinations: list[tuple[int, ...]] = []
        for size in range(len(numbers), -1, -1):
            combinations += itertools.combinations(sorted(numbers), size)
        return combinations

    def _inside(self, version: Version, lines: Sequence[RenderedLine], levels: int) -> list[RenderedLine]:
        margin = self._version(()).body_indent + self._source.indent_unit * levels
        return version.moved(lines, version.body_indent, margin)

    def _routing(self, scaffolding: Scaffolding) -> str:
        patches, base = self._roles.guarded, self._version(())
        same_defaults = defaults_of(base.node)
        versions = {}
        for chosen in self._combinations(range(len(patches)))[:-1]:
            version = self._version(chosen)
            self._require_separable(version, patches[chosen[-1]])
            first = version.decorator_index(len(version.node.decorator_list) - patches[0].kernel_decorators)
            lines = version.moved(version.lines[first:], self._indent, self._source.indent_unit)
            if not patches[0].kernel_decorators:  # Under its own name it would hide the function from itself.
                index = next(index for index, line in enumerate(lines) if mask(line.text).strip())
                renamed = re.sub(r"\bdef\s+\w+", "def _kpatch_version", lines[index].text, count=1)
                lines[index] = lines[index]._replace(text=renamed)
            holding = tuple(number in chosen for number in range(len(patches)))
            versions[holding] = [line._replace(is_in_branch=True) for line in lines]
            same_defaults = dict(same_defaults.items() & defaults_of(version.node).items())
        return scaffolding.routing(patches, base.node, versions, sorted(same_defaults))

    def _require_separable(self, version: Version, patch: SourcePatch) -> None:
        """Raises unless the version can be a def of its own, at the top of the file."""
        advice = "make that edit in a patch without a guard"
        if needs_class := self._use_of_class(version):
            raise DriftError(
                f"{patch.label}: {self._key} uses {needs_class}, so under a guard it must keep its parameters, "
                f"and its names their scope; {advice}"
            )
        kind = self._version(()).kind
        if kind not in (PLAIN, version.kind):
            raise DriftError(f"{patch.label}: {self._key} is {kind}, and under a guard it must stay one; {advice}")
        if patch.is_compiled:
            raise DriftError(f"{patch.label}: {self._key} is compiled, so under a guard it must keep its parameters")

    def _use_of_class(self, version: Version) -> str | None:
        """What a method would lose outside its class: `super()`, private names, and class members in its header."""
        owner = self._key.rpartition(".")[0]
        if not owner:
            return None
        if found := re.search(r"\bsuper\(\s*\)|\b__class__\b|\b__\w+\b(?<!__)", version.source.masked):
            return found[0]
        members = meanings_of_names(self._source)
        for part in filter(None, (version.node.args, version.node.returns)):
            for node in ast.walk(part):
                if isinstance(node, ast.Name) and f"{owner}.{node.id}" in members:
                    return f"{owner}.{node.id}"
        return None

    def _split_caches(self, lines: list[RenderedLine], scaffolding: Scaffolding) -> None:
        base = self._version(())
        for number, decorator in reversed(list(enumerate(base.node.decorator_list))):
            if _CACHE.match(ast.unparse(decorator)):
                name = scaffolding.support("split_cache")
                position = base.decorator_index(number)
                lines[position:position] = self._lines(f"@{name}", self._indent)

    def _lines(self, code: str, indent: str) -> list[RenderedLine]:
        return new_lines(code, indent, self._source)


def _not_confined(patch: SourcePatch) -> DriftError:
    return DriftError(
        f"{patch.label}: a guard can confine only edits inside {patch.function}, not its decorators "
        "or neighbours; make those in a patch without a guard"
    )


def _joined(statements: Sequence[list[RenderedLine]]) -> list[RenderedLine]:
    return list(itertools.chain.from_iterable(statements))
