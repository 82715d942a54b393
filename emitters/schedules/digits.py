"""Finds the order in which a node's elements lie in the memory that they are read from.

This only steers the choice of a schedule. It is measured on the indexing map, and no result depends on it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from inbounds.analysis.access_cost import SECTOR_BYTES, sectors
from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.emitters.elements.movement import operand_map
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Expr, delinearize, linearize, substitute_all, variable

_INDEX = "index"


class Digit(NamedTuple):
    """A digit of a linear index, and how far one step of it moves the read, in bytes."""

    size: int
    stride: int


class Source(NamedTuple):
    """The largest input that a node reads, and the byte at which it reads it, for each linear index."""

    element_bytes: int
    address: Callable[[int], int]


def main_source(node: Instruction, stored: Container[Instruction]) -> Source | None:
    """Follows the way to the largest input. Guards are ignored, and offsets read at run time taken as 0."""
    weight: dict[Instruction, int] = {}
    for each in post_order([node], lambda user: () if user in stored else user.operands):
        own = each.array.size * each.array.element.bytes if each in stored else 0
        weight[each] = own or max((weight[o] for o in each.operands if each not in stored), default=0)
    domain = Domain().with_variable(_INDEX, 0, node.array.size - 1)
    point = delinearize(variable(_INDEX), node.array.dimensions)
    while node not in stored:
        if not weight[node] or node.opcode == "get-tuple-element":
            return None
        number = max(range(len(node.operands)), key=lambda k: weight[node.operands[k]])
        number = 0 if node.opcode in ("gather", "dynamic-slice") else number
        if node.opcode not in ELEMENTWISE or not node.operands[number].array.rank:
            given = operand_map(node, number)
            values = dict.fromkeys(given.range_variables + given.runtime_variables, 0)
            point = substitute_all(
                given.results, {**values, **dict(zip(given.dimensions, point, strict=True))}
            )
            point = tuple(map(domain.simplify, point))
        node = node.operands[number]
    offset: Expr = linearize(point, node.array.dimensions)
    width = node.array.element.bytes
    return Source(width, lambda index: offset.evaluate({_INDEX: index}) * width)


def efficiency(source: Source, requests: Iterable[Iterable[int]]) -> float:
    """The share of the fetched bytes that is wanted, if each request reads at some linear indices at once."""
    wanted = fetched = 0
    for indices in requests:
        addresses = list({abs(source.address(index)) for index in indices})  # padding lies before 0
        wanted += len(addresses) * source.element_bytes
        fetched += sectors(addresses, source.element_bytes) * SECTOR_BYTES
    return wanted / fetched


def digits_of(source: Source, size: int) -> list[Digit]:
    """Splits a linear index, major first, into the fewest digits along each of which the address is linear.
    Where no digit divides what is left, the rest is taken as one."""
    found: list[Digit] = []
    start, weight = source.address(0), 1
    while weight < size:
        remaining, stride = size // weight, source.address(weight) - start
        linear, bent = 1, remaining
        while linear + 1 < bent:
            middle = (linear + bent) // 2
            if source.address(middle * weight) - start == middle * stride:
                linear = middle
            else:
                bent = middle
        common = math.gcd(bent, remaining)
        found.append(Digit(common if common > 1 else remaining, stride))
        weight *= found[-1].size
    return found[::-1]
