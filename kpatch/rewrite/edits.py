"""Turns a recipe's edits into splices of one source."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from kpatch.errors import DriftError, RecipeError, UnworkableError, suggestion
from kpatch.recipe.model import Edit, Evidence, Search
from kpatch.rewrite import forms, nearest, snippet, surgery, template
from kpatch.rewrite.forms import CodeForm
from kpatch.rewrite.index import index_of
from kpatch.rewrite.matcher import Match, pattern_for
from kpatch.rewrite.source import one_line, preamble_length
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import Node, Run, definitions


class WrongMatchCount(DriftError):
    """A pattern has the wrong number of matches. The search for the nearest one waits until it is reported."""

    def __init__(self, where: str, edit: Edit, scopes: list[Node], matches: list[Match]) -> None:
        self.where, self.edit, self.scopes, self.matches = where, edit, scopes, matches

    def __str__(self) -> str:
        edit, pattern = self.edit, pattern_for(self.edit.find or "")
        expected = "1 match" if edit.count == 1 else f"{edit.count} matches"
        lines = [
            f"{self.where}: expected {expected} in {_name_of(self.scopes[0])}, found {len(self.matches)}",
            f"looked for  {one_line(pattern.text)}",
        ]
        for key, text in {"within": edit.within, "follows": edit.follows, "position": edit.position}.items():
            if text:
                lines.append(f"{key:12}{one_line(text)}")
        for match in self.matches[:5]:
            lines.append(f"matched     {nearest.describe(match.run.nodes[0])}")
        if not self.matches and (node := nearest.closest(pattern, self.scopes[0])):
            lines.append(f"closest     {nearest.describe(node)}")
            lines += nearest.advice(pattern, node, self.scopes[0])
        return "\n  ".join(lines)


def _name_of(scope: Node) -> str:
    return ".".join(scope.path) or scope.source.name


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Say where in the recipe an invalid snippet stands."""
    try:
        yield
    except RecipeError as error:
        raise RecipeError(f"{where}: {error}") from None


def validate_patterns(wanted: Search, where: str) -> None:
    for key in ("find", "within", "follows"):
        if (text := getattr(wanted, key)) is not None:
            with located(f"{where}, `{key}`"):
                pattern_for(text)


def validate(edit: Edit, where: str) -> None:
    """Check what can be checked without the source."""
    validate_patterns(edit, where)
    bound = [] if edit.find is None else pattern_for(edit.find).holes
    for key in ("replace", "before", "after", "body"):
        if (text := getattr(edit, key)) is None:
            continue
        with located(f"{where}, `{key}`"):
            for hole in snippet.holes_in(text):
                if hole not in bound or not hole.name:
                    advice = suggestion(str(hole), [str(known) for known in bound if known.name])
                    raise RecipeError(f"{hole} is not bound by `find`{advice}")
            if not text.strip():
                raise RecipeError("it is empty; to remove code, write `delete = true`")
            snippet.first_reading(snippet.tidy(text), (forms.STATEMENTS,) if key == "body" else forms.FORMS)


def find_scopes(outer: Sequence[Node], dotted: str | None, where: str, exact: bool = False) -> list[Node]:
    """The defs that a dotted name means. Defs with one full name, as under `if` and `else`, count as one scope."""
    if dotted is None:
        return list(outer)
    wanted = tuple(dotted.split("."))
    depth = len(outer[0].path)
    named = [node for scope in outer for node in index_of(scope).definitions.get(wanted[-1], ())]
    found = [node for node in named if node.path[depth:] == wanted]
    if not found and not exact:
        found = [node for node in named if _skips_to(wanted, node.path[depth:])]
    if not found and not exact:
        found = [scope for scope in outer if scope.path[-1:] == wanted]
    place = _name_of(outer[0])
    if not found:
        paths = [node.path[depth:] for scope in outer for node in definitions(scope)]
        if not exact and len(wanted) == 1:
            paths = [path[-1:] for path in paths]
        raise DriftError(f"{where}: {place} has no def {dotted!r}{suggestion(dotted, map('.'.join, paths))}")
    names = sorted({".".join(node.path[depth:]) for node in found})
    if len(names) > 1:
        raise DriftError(f"{where}: {place} has {len(names)} defs named {dotted!r}; write one of {', '.join(names)}")
    return found


def _skips_to(wanted: tuple[str, ...], path: tuple[str, ...]) -> bool:
    remaining = iter(path)
    return all(name in remaining for name in wanted)


def search(wanted: Search, scopes: Sequence[Node]) -> list[Match]:
    def found(pattern: str) -> list[Match]:
        return [match for scope in scopes for match in pattern_for(pattern).search(scope)]

    matches = found(wanted.find or "")
    if wanted.within and matches:
        outer = {node for match in found(wanted.within) for node in match.run.nodes}
        matches = [match for match in matches if not outer.isdisjoint(match.run.nodes[0].ancestors())]
    if wanted.follows and matches:
        following = set()
        for match in found(wanted.follows):
            following.update(match.whole.group.nodes[match.whole.stop : match.whole.stop + 1])
        matches = [match for match in matches if _is_or_is_inside(match.run.nodes[0], following)]
    if wanted.position == "first":
        return [match for match in matches if match.whole.start == 0]
    if wanted.position == "last":
        return [match for match in matches if match.whole.stop == len(match.whole.group.nodes)]
    return matches


def _is_or_is_inside(node: Node, others: set[Node]) -> bool:
    return node in others or not others.isdisjoint(node.ancestors())


def holds(evidence: Evidence, outer: Sequence[Node]) -> bool:
    try:
        count = len(search(evidence, find_scopes(outer, evidence.scope, "")))
    except DriftError:
        count = 0
    if evidence.count is None:
        return count > 0
    return count == evidence.count


def splices_for(edit: Edit, outer: Sequence[Node], where: str) -> list[Splice]:
    """What one edit comes to. Raises DriftError if it does not match as it should, or cannot keep its meaning."""
    scopes = find_scopes(outer, edit.scope, where)
    splices = []
    if edit.find is None and scopes[0].parent is None:
        try:
            splices = _around_module(edit, scopes[0])
        except SyntaxError as error:
            raise UnworkableError(f"{where}: {error.msg}") from None
    else:
        for match in _chosen_matches(edit, scopes, where):
            try:
                splices += splices_at(edit, match)
            except SyntaxError as error:
                place = nearest.describe(match.run.nodes[0])
                raise UnworkableError(f"{where}: {error.msg}\n  at  {place}") from None
    return [splice._replace(origin=where) for splice in splices]


def _chosen_matches(edit: Edit, scopes: list[Node], where: str) -> list[Match]:
    if edit.find is None:
        if len(scopes) != edit.count:
            raise DriftError(f"{where}: expected {edit.count} def named {scopes[0].name!r}, found {len(scopes)}")
        matches = [Match(Run.of(scope), "statements", {}) for scope in scopes]
    else:
        with located(where):
            matches = search(edit, scopes)
        if len(matches) != edit.count:
            raise WrongMatchCount(where, edit, scopes, matches)
    if edit.nth:
        return [matches[edit.nth - 1]]
    return matches


def splices_at(edit: Edit, match: Match) -> list[Splice]:
    """What an edit does to one match. Raises SyntaxError."""
    run, node = match.whole, match.run.nodes[0]
    if edit.body is not None:
        return surgery.replace_body(node, forms.Fragment(snippet.tidy(edit.body), forms.STATEMENTS))
    if edit.replace is not None and match.shape == "header":
        header = template.fill(edit.replace, match.captures, forms.HEADER_FORMS)
        assert header
        return surgery.replace_header(node, header)
    if edit.replace is not None:
        code = template.fill(
            edit.replace, match.captures, _forms_at(run, may_be_expression=match.shape == "expression")
        )
        if code:
            return surgery.replace(run, code)
    if run.group.sort == "part":
        raise SyntaxError("the match is only part of an expression or statement; match all of it, or use `replace`")
    if edit.delete or edit.replace is not None:
        return _delete(match)
    splices = []
    for text, after in ((edit.before, False), (edit.after, True)):
        if text is None:
            continue
        code = template.fill(text, match.captures, _forms_at(run, may_be_expression=False))
        if code:
            splices += surgery.insert(run, code, after)
    return splices


def _delete(match: Match) -> list[Splice]:
    node = match.run.nodes[0]
    if match.shape == "header" and node.kind == "Elif":
        return surgery.delete_clause(node)
    if match.shape == "header" and node.kind == "If" and node.field("orelse"):
        raise SyntaxError(
            "this `if` has more branches, so it is unclear what to delete; to delete them all, match them all, "
            "and to keep the others, replace the header with `if False:`"
        )
    return surgery.delete(match.whole)


def _forms_at(run: Run, may_be_expression: bool) -> tuple[CodeForm, ...]:
    """The forms that new code may have in the place of a run, or beside it."""
    sort = run.group.sort
    if sort == "statement":
        return (*forms.BLOCK_FORMS, forms.DECORATORS)
    if sort == "decorator":
        return (forms.DECORATORS, forms.EXPRESSION) if may_be_expression else (forms.DECORATORS,)
    own = forms.ITEM_FORMS.get(sort, forms.EXPRESSION)
    return (forms.EXPRESSION, own) if may_be_expression else (own,)


def _around_module(edit: Edit, module: Node) -> list[Splice]:
    """`before` goes below the docstring and the `__future__` imports, and `after` at the end."""
    source, body = module.source, module.field("body")
    preamble = body[: preamble_length(source.tree)]
    splices = []
    for text, above in ((edit.before, preamble), (edit.after, body)):
        code = text and template.fill(text, {}, (forms.STATEMENTS,))
        if not code:
            continue
        if above:
            splices += surgery.insert(Run.of(above[-1]), code, after=True)
        elif body:
            splices += surgery.insert(Run.of(body[0]), code, after=False)
        else:
            lines = code.at("", newline=source.newline) + source.newline
            if source.text and not source.text.endswith(("\n", "\r")):
                lines = source.newline + lines
            splices.append(Splice(len(source.text), len(source.text), lines))
    return splices
