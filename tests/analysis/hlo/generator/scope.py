"""A computation under construction, whose every value is known as soon as it is added."""

import math
from dataclasses import dataclass, replace

import numpy as np

from inbounds.analysis.hlo.build import make
from inbounds.analysis.hlo.evaluator import evaluate
from inbounds.analysis.hlo.module import Computation, Instruction, Padding, Slice
from inbounds.analysis.hlo.types import ArrayShape
from tests.analysis.hlo.generator import data

MAX_ELEMENTS = 20_000
_MOVES = {
    "broadcast",
    "reshape",
    "transpose",
    "reverse",
    "slice",
    "pad",
    "concatenate",
    "copy",
    "gather",
    "select",
}


class Unsuitable(Exception):
    """The op would be too large, or correct backends could disagree on its value."""


@dataclass(frozen=True, eq=False)
class Node:
    instruction: Instruction
    value: object
    signed_zeros: bool = True  # whether every backend agrees on the signs of its zeros
    approximate: bool = False  # backends agree only within a tolerance, so nothing may read it

    @property
    def element(self):
        return self.instruction.array.element

    @property
    def dimensions(self):
        return self.instruction.array.dimensions

    @property
    def rank(self):
        return len(self.dimensions)

    @property
    def has_nan(self):
        return self.element.is_float and bool(np.isnan(data.widened(self.value)).any())

    @property
    def has_known_bits(self):
        return self.signed_zeros and not self.has_nan


@dataclass(frozen=True)
class Options:
    types: tuple
    exclude: frozenset  # of opcodes, and "layouts"
    deterministic: bool
    depth: int = 0  # below the entry, new data is constants


class Scope:
    def __init__(self, rng, options):
        self.rng = rng
        self.options = options
        self.parameters = []
        self.pool = []

    def chance(self, probability):
        return self.rng.random() < probability

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def one_of(self, choices):
        choices = list(choices)
        if not choices:
            raise Unsuitable
        return choices[self.between(0, len(choices) - 1)]

    def shuffled(self, items):
        items = list(items)
        return [items[k] for k in self.rng.permutation(len(items))]

    def some_of(self, items, probability=0.5):
        return [item for item in items if self.chance(probability)]

    def element(self, accepts=lambda element: True):
        return self.one_of(filter(accepts, self.options.types))

    def size(self):
        return 0 if self.chance(0.02) else self.one_of([1, 2, 2, 3, 3, 4, 5, 7, 8])

    def dimensions(self, rank=None):
        sizes = [
            self.size() for _ in range(self.one_of([0, 1, 1, 2, 2, 2, 3, 3, 4]) if rank is None else rank)
        ]
        while sizes and self.options.depth == 0 and math.prod(sizes) < 200 and self.chance(0.2):
            sizes[self.between(0, len(sizes) - 1)] = self.one_of([16, 31, 32, 33, 64, 100, 129, 256])
        return tuple(sizes)

    def shape(self, element, dimensions):
        if math.prod(filter(None, dimensions)) > MAX_ELEMENTS:
            raise Unsuitable
        if "layouts" in self.options.exclude:
            return ArrayShape(element, tuple(dimensions))
        order = self.shuffled(range(len(dimensions))) if self.chance(0.2) else ()
        return ArrayShape(element, tuple(dimensions), tuple(order), element.bits < 8 and self.chance(0.6))

    def parameter(self, shape, value, signed_zeros=True):
        number = len(self.parameters)
        self.parameters.append(
            Node(make("parameter", (), f"p{number}", shape, number=number), value, signed_zeros)
        )
        return self.parameters[-1]

    def constant(self, element, value):
        value = np.asarray(value).astype(element.dtype)
        return Node(make("constant", shape=self.shape(element, value.shape), literal=value), value)

    def new(self, element, value):
        """A parameter or a constant that holds `value`."""
        if self.options.depth or (value.size < 30 and self.chance(0.15)):
            return self.constant(element, value)
        return self.parameter(self.shape(element, value.shape), value)

    def emit(self, opcode, operands, element=None, sizes=None, **attributes):
        """Apply an op. `element` and `sizes` give the result's shape, where it cannot be inferred."""
        if opcode in self.options.exclude:
            raise Unsuitable
        shape = None if sizes is None else self.shape(element or operands[0].element, sizes)
        instruction = make(opcode, [node.instruction for node in operands], shape=shape, **attributes)
        if shape is None and isinstance(instruction.shape, ArrayShape) and opcode != "get-tuple-element":
            shape = self.shape(element or instruction.array.element, instruction.array.dimensions)
            instruction = make(opcode, instruction.operands, shape=shape, **attributes)
        value = value_of(instruction, [node.value for node in operands])
        if isinstance(value, tuple):
            return Node(instruction, value)
        element = instruction.array.element
        if not (element.is_float or element.is_complex):
            return Node(instruction, value)
        _require_ordinary(element, data.widened(value))
        only_moved = opcode in _MOVES and all(node.signed_zeros for node in operands)
        return Node(instruction, value, only_moved or not (element.is_complex or (value == 0).any()))

    def parts(self, node):
        if not isinstance(node.value, tuple):
            return [node]
        return [self.emit("get-tuple-element", [node], index=k) for k in range(len(node.value))]

    def operand(self, element=None, dimensions=None, suits=lambda node: True, values=data.any_values):
        """An earlier value made to fit if it `suits`, or else new `values`."""
        for _ in range(4 if self.pool and self.chance(0.8) else 0):
            node = self.pool[-1] if self.chance(0.5) else self.one_of(self.pool)
            if node.approximate or (element not in (None, node.element) and self.chance(0.5)):
                continue
            if element not in (None, node.element):
                node = self.emit("convert", [node], element, node.dimensions)
            if dimensions is not None:
                node = self.fitted(node, tuple(dimensions))
            if suits(node):
                return node
        element = element or self.element()
        dimensions = self.dimensions() if dimensions is None else tuple(dimensions)
        self.shape(element, dimensions)
        node = self.new(element, values(self.rng, element, dimensions))
        if not suits(node):
            raise Unsuitable
        return node

    def summable(self, element, dimensions, terms, budget):
        """An operand of which any `terms` values add up exactly, in any order and precision."""
        return self.operand(
            element,
            dimensions,
            lambda node: data.sums_stay_within(node.value, terms, budget),
            lambda *arguments: data.summable_values(*arguments, terms, budget),
        )

    def fitted(self, node, dimensions):
        """`node`'s elements, cut or repeated to fill other dimensions."""
        have, want = node.value.size, math.prod(dimensions)
        if node.dimensions == dimensions:
            return node
        if have != want:
            node = self.emit("reshape", [node], sizes=(have,))
        if have == 0 < want:
            node = self.emit("pad", [node, self.constant(node.element, 1)], padding=[Padding(0, want)])
        elif have < want:
            copies = self.emit("broadcast", [node], sizes=(-(-want // have), have), dimensions=[1])
            node = self.emit("reshape", [copies], sizes=(copies.value.size,))
        if node.value.size > want:
            start = self.between(0, node.value.size - want)
            node = self.emit("slice", [node], slice=[Slice(start, start + want)])
        return self.emit("reshape", [node], sizes=dimensions)

    def inner(self, **changes):
        return Scope(self.rng, replace(self.options, depth=self.options.depth + 1, **changes))

    def computation(self, name, root):
        return Computation.from_root(name, root.instruction, [node.instruction for node in self.parameters])


def value_of(instruction, arguments):
    parameters = [make("parameter", shape=x.shape, number=k) for k, x in enumerate(instruction.operands)]
    root = replace(instruction, operands=tuple(parameters))
    return evaluate(Computation.from_root("one_op", root, parameters), arguments)


def _require_ordinary(element, values):
    """Devices may flush subnormals, and the specification leaves complex infinities open."""
    sizes = np.abs(values)
    least_normal = np.finfo(np.float64 if element.component.bits == 64 else np.float32).tiny
    if ((sizes > 0) & (sizes < least_normal)).any() or (element.is_complex and not (sizes < 1e9).all()):
        raise Unsuitable
