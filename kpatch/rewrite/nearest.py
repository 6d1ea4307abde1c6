"""Finds the code that a pattern most resembles, for the message when it does not match."""

from __future__ import annotations

import difflib
import heapq
import re

from kpatch.rewrite.matcher import Pattern
from kpatch.rewrite.source import one_line
from kpatch.rewrite.tree import Node

_COMPARED_CHARACTERS = 400
_SHORTLIST = 30


def describe(node: Node) -> str:
    """A node's file, line and code."""
    source = node.source
    return f"{source.name}:{source.line_of(node.span[0])}  {one_line(source.text[slice(*node.span)])}"


def closest(pattern: Pattern, scope: Node) -> Node | None:
    """Of a pattern with several statements, the first that is not there is the one that is compared."""
    wanted, is_header = _missing_part(pattern, scope), pattern.shape == "header"
    text = _text(wanted, is_header)
    words = set(re.findall(r"\w+", text))
    texts = {}
    for node in scope.walk():
        if node.has_span and node.parent and (node.is_statement or node.kind in (wanted.kind, "keyword")):
            texts[node] = _text(node, is_header)

    def shared_words(node: Node) -> float:
        own = set(re.findall(r"\w+", texts[node]))
        return len(words & own) / (len(words | own) or 1)

    def likeness(node: Node) -> float:
        return difflib.SequenceMatcher(None, text, texts[node]).ratio()

    return max(heapq.nlargest(_SHORTLIST, texts, key=shared_words), key=likeness, default=None)


def _missing_part(pattern: Pattern, scope: Node) -> Node:
    parts = pattern.readings[0].nodes
    present = set()
    if pattern.shape == "statements":
        present = {node.fingerprint for node in scope.walk() if node.is_statement}
    for part in parts:
        if part.has_span and part.fingerprint not in present:
            return part
    return parts[0]


def _text(node: Node, header_only: bool) -> str:
    start, end = node.span
    if header_only and node.is_statement and node.field("body"):
        start, end = node.header
    code = node.source.text[start : min(end, start + 4 * _COMPARED_CHARACTERS)]
    return one_line(re.sub(r"__holes?\d+_\w*", "", code), _COMPARED_CHARACTERS)


def advice(pattern: Pattern, closest_node: Node, scope: Node) -> list[str]:
    """For a pattern that does not match because it has the wrong shape for the code that it means."""
    wanted = pattern.readings[0].nodes[0]
    if pattern.shape == "statements" and closest_node.kind == "keyword":
        return ["a pattern for an argument ends in a comma"]
    if wanted.kind == "If" and closest_node.kind == "Elif":
        return ["a pattern for an `elif` begins with `elif`"]
    if pattern.shape == "items" and wanted.is_expression:
        for node in scope.walk(pattern.word):
            if node.fingerprint == wanted.fingerprint and node.parent and node.parent.kind in ("Delete", "MatchValue"):
                return ["the items of a `del` or a `case` cannot be added or removed; replace all of the statement"]
    return []
