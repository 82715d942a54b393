"""Combiners whose result does not depend on the order of the updates."""

from typing import NamedTuple

import numpy as np

from inbounds.analysis.hlo.build import make
from inbounds.analysis.hlo.module import Computation
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from tests.analysis.hlo.generator import data


def associative(element):
    if element.is_complex:
        return ["add"]
    bitwise = [] if element.is_float else ["and", "or", "xor"]
    return ["add", "add", "maximum", "minimum", "multiply", *bitwise]


def for_scatter(element):
    """A scatter may also use one that is not associative."""
    if element is ElementType.PRED:
        return associative(element)
    return [*associative(element), "subtract", "add-twice"]


def identity(kind, element):
    if kind not in ("maximum", "minimum", "and"):
        return int(kind == "multiply")
    if element.is_float:
        high = 448 if element is ElementType.F8E4M3FN else np.inf
        return -high if kind == "maximum" else high
    low, high = element.limits
    return {"maximum": low, "minimum": high, "and": -1 if low else high}[kind]


class Combiner(NamedTuple):
    """One kind for each operand, or the pair ("argmax", "argmax") for a value and its index."""

    kinds: list
    elements: list

    def computation(self):
        count = len(self.elements)
        parameters = [
            make("parameter", (), f"{'ab'[k // count]}{k % count}", ArrayShape(element, ()), number=k)
            for k, element in enumerate(self.elements * 2)
        ]
        if self.kinds[0] == "argmax":
            results = _argmax(*parameters)
        else:
            results = [_combined(kind, *parameters[k::count]) for k, kind in enumerate(self.kinds)]
        root = make("tuple", results) if count > 1 else results[0]
        return Computation.from_root("_".join(self.kinds), root, parameters)

    def operands(self, scope, dimensions, terms):
        """Arrays of which any `terms` elements combine exactly, and then again with as many others."""
        return [
            _operand(scope, *pair, dimensions, terms) for pair in zip(self.kinds, self.elements, strict=True)
        ]

    def identities(self, scope):
        kinds = ["maximum", "minimum"] if self.kinds[0] == "argmax" else self.kinds
        return [scope.constant(e, identity(kind, e)) for kind, e in zip(kinds, self.elements, strict=True)]


def random_combiner(scope, kinds_for, most=3):
    if most > 1 and scope.chance(0.1):
        value, index = scope.element(lambda e: not e.is_complex), scope.element(lambda e: e.is_integer)
        return Combiner(["argmax", "argmax"], [value, index])
    elements = [scope.element() for _ in range(1 if scope.chance(0.8) else scope.between(1, most))]
    return Combiner([scope.one_of(kinds_for(element)) for element in elements], elements)


def _combined(kind, current, update):
    if kind == "overwrite":
        return update
    if kind == "add-twice":
        return make("add", [make("add", [current, update]), update])
    return make(kind, [current, update])


def _argmax(value, index, other_value, other_index):
    greater = make("compare", [value, other_value], direction="GT")
    equal = make("compare", [value, other_value], direction="EQ")
    earlier = make("compare", [index, other_index], direction="LT")
    stays = make("or", [greater, make("and", [equal, earlier])])
    return [make("select", [stays, value, other_value]), make("select", [stays, index, other_index])]


def _operand(scope, kind, element, dimensions, terms):
    if not (element.is_float or element.is_complex) or kind in ("maximum", "minimum", "overwrite"):
        return scope.operand(element, dimensions)
    if kind == "argmax":
        return scope.operand(element, dimensions, lambda node: not node.has_nan)
    if kind == "multiply":
        return scope.new(element, np.asarray(scope.rng.choice([-1, 1], dimensions)).astype(element.dtype))
    return scope.summable(element, dimensions, terms, data.exact_range(element) // 4)
