"""Strategies for random Python, as syntax trees and as text."""

import ast

from hypothesis import strategies as st

_TEMPLATES = (
    "({} + {})", "({} * {})", "({} ** {})", "({} and {})", "({} or {})", "({} < {})", "({} if {} else x)", "({}, {})",
    "f({}, k={})", "g({}, {}, x)", "[{}, {}]", "{{{}: {}}}", "({})[{}]", "(lambda: {})({})", "(not {} is {})",
    "(-{}).real + {}",
)  # fmt: skip
expressions = st.recursive(
    st.sampled_from(["a", "b", "c", "1", "2.5", "'s'", "None"]),
    lambda inner: st.builds(
        lambda template, left, right: template.format(left, right), st.sampled_from(_TEMPLATES), inner, inner
    ),
    max_leaves=6,
)


def _indented(statements):
    return "".join(f"    {line}\n" for statement in statements for line in statement.splitlines())


def _compound(inner):
    body = st.lists(inner, min_size=1, max_size=4).map(_indented)
    return st.one_of(
        st.builds("if {}:\n{}".format, expressions, body),
        st.builds("if {}:\n{}else:\n{}".format, expressions, body, body),
        st.builds("if a:\n{}elif {}:\n{}".format, body, expressions, body),
        st.builds("for i in {}:\n{}".format, expressions, body),
        st.builds("try:\n{}except E:\n{}".format, body, body),
        st.builds("def {}(p, q={}):\n{}".format, st.sampled_from("uvw"), expressions, body),
    )


statements = st.recursive(
    st.one_of(st.builds("{} = {}".format, st.sampled_from("xyz"), expressions), st.builds("h({})".format, expressions)),
    _compound,
    max_leaves=8,
)
modules = st.lists(statements, min_size=1, max_size=5).map(
    lambda parts: ast.unparse(ast.parse("\n".join(parts))) + "\n"
)


def tree(text):
    return ast.dump(ast.parse(text))
