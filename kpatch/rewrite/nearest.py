"""Finds the code that a pattern most resembles, for the message when it does not match."""

from __future__ import annotations

import difflib
import heapq
import re

from kpatch.rewrite.matcher import Pattern
from kpatch.rewrite.tree import Node

_COMPARED_CHARACTERS = 400


def one_line(code: str, width: int = 110) -> str:
    line = re.sub(r"(?<=[(\[{]) | (?=[)\]}])", "", " ".join(code[: width * 20].split()))
    return line if len(line) <= width else line[: width - 3] + "..."


def describe(node: Node) -> str:
    """A node's file, line and code."""
    source = node.source
    return f"{source.name}:{source.line_of(node.span[0])}  {one_line(source.text[slice(*node.span)])}"


def closest(pattern: Pattern, scope: Node) -> Node | None:
    """Of a pattern with several statements, the first that is not there is the one that is compared."""
    present = {node.fingerprint for node in scope.walk() if node.is_statement} if pattern.shape == "statements" else ()
    parts = pattern.readings[0].nodes
    wanted = next((part for part in parts if part.fingerprint not in present and part.has_span), parts[0])
    text = _text(wanted, pattern.shape == "header")
    words = set(re.findall(r"\w+", text))
    candidates = [
        (_text(node, pattern.shape == "header"), node)
        for node in scope.walk()
        if node.has_span and node.parent and (node.kind == wanted.kind or node.is_statement or node.kind == "keyword")
    ]

    def shared_words(candidate: tuple[str, Node]) -> float:
        own = set(re.findall(r"\w+", candidate[0]))
        return len(words & own) / (len(words | own) or 1)

    shortlist = heapq.nlargest(30, candidates, key=shared_words)
    best = max(shortlist, key=lambda candidate: difflib.SequenceMatcher(None, text, candidate[0]).ratio(), default=None)
    return best[1] if best else None


def _text(node: Node, header_only: bool) -> str:
    start, end = node.header if header_only and node.is_statement and node.field("body") else node.span
    code = re.sub(r"__holes?\d+_\w*", "", node.source.text[start : min(end, start + 4 * _COMPARED_CHARACTERS)])
    return one_line(code, _COMPARED_CHARACTERS)
