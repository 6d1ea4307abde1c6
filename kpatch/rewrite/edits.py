"""Turns a recipe's edits into splices of one source."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Sequence

from kpatch.errors import DriftError, RecipeError, suggestion
from kpatch.recipe.model import Edit, Evidence, Search
from kpatch.rewrite import forms, nearest, snippet, surgery, template
from kpatch.rewrite.forms import Form
from kpatch.rewrite.matcher import Match, pattern_for
from kpatch.rewrite.splice import Splice
from kpatch.rewrite.tree import Node, Run, definitions


class Mismatch(DriftError):
    """A pattern has the wrong number of matches. The search for the nearest one waits until it is reported."""

    def __init__(self, where: str, edit: Edit, scopes: list[Node], matches: list[Match]) -> None:
        self.where, self.edit, self.scopes, self.matches = where, edit, scopes, matches

    def __str__(self) -> str:
        pattern, count = pattern_for(self.edit.find or ""), self.edit.count
        place = ".".join(self.scopes[0].path) or self.scopes[0].source.name
        lines = [
            f"{self.where}: expected {count} match{'es' * (count != 1)} in {place}, found {len(self.matches)}",
            f"looked for  {nearest.one_line(pattern.text)}",
            *(
                f"{key:12}{nearest.one_line(text)}"
                for key in ("within", "follows", "position")
                if (text := getattr(self.edit, key))
            ),
            *(f"matched     {nearest.describe(match.run.nodes[0])}" for match in self.matches[:5]),
        ]
        if not self.matches and (node := nearest.closest(pattern, self.scopes[0])):
            lines.append(f"closest     {nearest.describe(node)}")
            if node.kind == "keyword" and pattern.shape == "statements":
                lines.append("a pattern for an argument ends in a comma")
        return "\n  ".join(lines)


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
    wanted, base = dotted.split("."), len(outer[0].path)
    paths = {node: node.path[base:] for scope in outer for node in definitions(scope)}
    found = [node for node, path in paths.items() if list(path) == wanted]
    if not exact:
        found = found or [node for node, path in paths.items() if path[-1] == wanted[-1] and _skips_to(wanted, path)]
        found = found or [scope for scope in outer if scope.path[-1:] == (dotted,)]
    names = sorted({".".join(node.path[base:]) for node in found})
    place = ".".join(outer[0].path) or outer[0].source.name
    if not found:
        known = [".".join(path if exact or len(wanted) > 1 else path[-1:]) for path in paths.values()]
        raise DriftError(f"{where}: {place} has no def {dotted!r}{suggestion(dotted, known)}")
    if len(names) > 1:
        raise DriftError(f"{where}: {place} has {len(names)} defs named {dotted!r}; write one of {', '.join(names)}")
    return found


def _skips_to(wanted: list[str], path: tuple[str, ...]) -> bool:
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
        runs = [match.whole for match in found(wanted.follows)]
        following = {node for run in runs for node in run.group.nodes[run.stop : run.stop + 1]}
        matches = [
            match
            for match in matches
            if not following.isdisjoint((match.run.nodes[0], *match.run.nodes[0].ancestors()))
        ]
    if wanted.position == "first":
        return [match for match in matches if match.whole.start == 0]
    return [match for match in matches if not wanted.position or match.whole.stop == len(match.whole.group.nodes)]


def holds(evidence: Evidence, outer: Sequence[Node]) -> bool:
    try:
        count = len(search(evidence, find_scopes(outer, evidence.scope, "")))
    except DriftError:
        count = 0
    return count > 0 if evidence.count is None else count == evidence.count


def splices_for(edit: Edit, outer: Sequence[Node], where: str) -> list[Splice]:
    scopes = find_scopes(outer, edit.scope, where)
    if edit.find is not None:
        with located(where):
            matches = search(edit, scopes)
        if len(matches) != edit.count:
            raise Mismatch(where, edit, scopes, matches)
    elif len(scopes) != edit.count:
        raise DriftError(f"{where}: expected {edit.count} def named {scopes[0].path[-1]!r}, found {len(scopes)}")
    else:
        matches = [Match(Run.of(scope), "statements", {}) for scope in scopes if scope.parent]
    cuts: list[surgery.Cut] = []
    try:
        for match in matches[edit.nth - 1 : edit.nth] if edit.nth else matches:
            cuts += cuts_for(edit, match)
        if not matches:
            cuts += _module_cuts(edit, scopes[0])
    except SyntaxError as error:
        at = f"\n  at  {nearest.describe(match.run.nodes[0])}" if matches else ""
        raise DriftError(f"{where}: {error.msg}{at}") from None
    return [(*cut, where) for cut in cuts]


def cuts_for(edit: Edit, match: Match) -> Iterator[surgery.Cut]:
    run, node = match.whole, match.run.nodes[0]
    if edit.body is not None:
        yield surgery.replace_body(node, forms.Code(snippet.tidy(edit.body), forms.STATEMENTS))
        return
    if edit.replace is not None:
        is_header = match.shape == "header"
        code = template.fill(edit.replace, match.captures, forms.HEADER_FORMS if is_header else _forms_at(run, match))
        if code:
            yield surgery.replace_header(node, code) if is_header else surgery.replace(run, code)
            return
    if run.group.sort == "part":
        raise SyntaxError("the match is only part of an expression or statement; match all of it, or use `replace`")
    if edit.delete or edit.replace is not None:
        yield _delete_clause(node) if match.shape == "header" and node.kind == "Elif" else surgery.delete(run)
    for text, after in ((edit.before, False), (edit.after, True)):
        if text is not None and (
            code := template.fill(text, match.captures, _forms_at(run, match._replace(shape="items")))
        ):
            yield surgery.insert(run, code, after)


def _delete_clause(clause: Node) -> surgery.Cut:
    """Remove one `elif` and keep those that follow it."""
    source = clause.source
    return source.line_start(clause.span[0]), source.next_line_start(clause.field("body")[-1].span[1]), ""


def _forms_at(run: Run, match: Match) -> tuple[Form, ...]:
    sort = run.group.sort
    if sort == "statement":
        return (*forms.BLOCK_FORMS, forms.DECORATORS)
    if sort == "decorator":
        return (forms.DECORATORS, forms.EXPRESSION) if match.shape == "expression" else (forms.DECORATORS,)
    own = forms.ITEM_FORMS.get(sort, forms.EXPRESSION)
    return (forms.EXPRESSION, own) if match.shape == "expression" else (own,)


def _module_cuts(edit: Edit, module: Node) -> Iterator[surgery.Cut]:
    """`before` goes below the docstring and the `__future__` imports, and `after` at the end."""
    source, body = module.source, module.field("body")
    preamble = [node for node in body if getattr(node.ast, "module", None) == "__future__"]
    preamble = preamble or body[: ast.get_docstring(source.tree) is not None]
    for text, anchors in ((edit.before, preamble), (edit.after, body)):
        if text is None or not (code := template.fill(text, {}, (forms.STATEMENTS,))):
            continue
        if anchors or body:
            yield surgery.insert(Run.of(anchors[-1] if anchors else body[0]), code, after=bool(anchors))
        else:
            gap = source.newline * bool(source.text and not source.text.endswith(("\n", "\r")))
            yield len(source.text), len(source.text), gap + code.at("", newline=source.newline) + source.newline
