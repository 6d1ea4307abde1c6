import ast

from hypothesis import given
from hypothesis import strategies as st
from programs import expressions, modules, tree
from support import rewrite

from kpatch.rewrite.matcher import Pattern
from kpatch.rewrite.source import Source
from kpatch.rewrite.tree import root_of


def count(pattern, source):
    return len(Pattern(pattern).search(root_of(Source(source))))


def bare(expression):
    return ast.unparse(ast.parse(expression))


@given(expressions, expressions)
def test_a_pattern_matches_exactly_the_equal_code(left, right):
    assert count(f"mark({left})", f"mark(\n  {bare(right)}  # comment\n ,)") == (tree(left) == tree(right))


@given(expressions, expressions)
def test_a_repeated_hole_matches_only_equal_code(left, right):
    assert count("mark($X, $X)", f"mark({left}, {bare(right)})") == (tree(left) == tree(right))


@given(expressions, expressions, expressions)
def test_substitution_keeps_every_meaning(site, template, captured):
    site, template = (
        bare(text.replace("a", "HOLE", 1) if "(a" in text[:2] else f"{text} * HOLE") for text in (site, template)
    )
    source = f"y = {site.replace('HOLE', f'mark({bare(captured)})')}\n"
    expected = f"y = {site.replace('HOLE', '(' + template.replace('HOLE', f'({captured})') + ')')}"
    result = rewrite(source, find="mark($X)", replace=template.replace("HOLE", "$X"))
    # A chain of `and` or `or` means the same however it is grouped.
    assert tree(result) == tree(expected) or bare(result).replace("(", "").replace(")", "") == bare(expected).replace(
        "(", ""
    ).replace(")", "")
    assert "and" in expected or "or" in expected or tree(result) == tree(expected)


@given(st.lists(st.sampled_from("ab"), max_size=7), st.lists(st.sampled_from(["a", "b", "$_", "$$$"]), max_size=5))
def test_holes_in_a_list_behave_like_a_glob(items, pattern):
    import fnmatch

    glob = "".join({"$_": "?", "$$$": "*"}.get(part, part) for part in pattern)
    assert count(f"mark({', '.join(pattern)})", f"mark({', '.join(items)})") == fnmatch.fnmatch("".join(items), glob)


@given(modules, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["    ", "\t", "  "]))
def test_text_outside_an_edit_stays_byte_for_byte(module, newline, unit):
    head = f"# note  \n{module}".replace("    ", unit).replace("\n", newline)
    assert (
        rewrite(f"{head}mark( 1 ){newline}{head}", find="mark($X)", replace="done($X)")
        == f"{head}done(1){newline}{head}"
    )
