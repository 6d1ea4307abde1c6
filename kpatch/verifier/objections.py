"""What a rule has to say. It becomes a remark of the report once it has the rule's name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from kpatch.verifier.report import Remark, Rule, Weight

T = TypeVar("T")


class Objection(NamedTuple):
    weight: Weight
    text: str


def failure(text: str) -> Objection:
    return Objection(Weight.FAILURE, text)


def doubt(text: str) -> Objection:
    return Objection(Weight.DOUBT, text)


def note(text: str) -> Objection:
    return Objection(Weight.NOTE, text)


def remarks_by(rules: Mapping[Rule, Callable[[T], Iterator[Objection]]], subject: T) -> list[Remark]:
    remarks = []
    for rule, objections_to in rules.items():
        for objection in objections_to(subject):
            remarks.append(Remark(objection.weight, rule, objection.text))
    return remarks
