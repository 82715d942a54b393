"""Shapes and layouts. `str(shape)` writes them."""

from __future__ import annotations

import re

from inbounds.analysis.hlo.build import exceeded_limit
from inbounds.analysis.hlo.limits import MAX_ELEMENTS
from inbounds.analysis.hlo.sizes import Dimension, is_at_most, size
from inbounds.analysis.hlo.text.scanner import Scanner
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Shape, TupleShape
from inbounds.indexing.errors import ArgumentError, LimitError, ShapeError, UnsupportedError

_ELEMENTS = {element.value: element for element in ElementType}
_SHAPE_START = re.compile(r"\(|\w++\s*+\[")
# After a signature, a brace may open the computation instead.
_LAYOUT_START = re.compile(r"\{\s*+(?:[:}]|-?[0-9]++\s*+[,:}]|/\*[^*]*+\*/\s*+[0-9])")
_COMPACT = re.compile(r"\w++\[[0-9,]*+\](?:\{[0-9,]*+\}|(?!\s*+[{/]))")
_DYNAMIC = re.compile(r"<=|\?")
_SIGN, _TIMES = re.compile(r"[-+]"), re.compile(r"[*/]")
_SIZE_NAME = re.compile(r"[A-Za-z]\w*+")
_LAYOUT_DETAIL = re.compile(r"([A-Z#*]++)((?:\([^()]*+\))++)")


class ShapeReader:
    """Reads shapes, and remembers those that dumps repeat."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._seen: dict[str, Shape] = {}

    def optional(self) -> Shape | None:
        return self.read() if self._scanner.peek(_SHAPE_START) else None

    def read(self) -> Shape:
        scanner, start = self._scanner, self._scanner.position
        compact = scanner.peek(_COMPACT)
        if compact and compact[0] in self._seen:
            scanner.accept(compact[0])
            return self._seen[compact[0]]
        shape: Shape
        if scanner.at("("):
            with scanner.nested():
                shape = TupleShape(scanner.listed("(", self.read))
        else:
            shape = self._array()
        if excess := exceeded_limit(shape):
            raise scanner.error(excess, start, LimitError)
        if compact:
            self._seen[compact[0]] = shape
        return shape

    def _array(self) -> ArrayShape:
        scanner, start = self._scanner, self._scanner.position
        name = scanner.name("a shape")
        if name not in _ELEMENTS:
            raise scanner.error(f"there is no element type {name}", start)
        element, dimensions = _ELEMENTS[name], scanner.listed("[", self._dimension)
        if not scanner.peek(_LAYOUT_START):
            return ArrayShape(element, dimensions)

        scanner.expect("{")
        order: list[int] = []
        while not (scanner.at(":") or scanner.at("}")):
            if order:
                scanner.expect(",")
            order.append(scanner.integer())
        details = {}
        if scanner.accept(":"):
            while detail := scanner.take(_LAYOUT_DETAIL):
                details[detail[1]] = detail[2]
        scanner.expect("}")
        if sorted(order) != list(range(len(dimensions))):
            raise scanner.error("a layout must list each dimension once", start, ShapeError)
        width = details.get("E", "(0)")
        if element.bits < 8 and width not in ("(0)", "(8)", f"({element.bits})"):
            raise scanner.error(f"{element} cannot be stored as E{width}", start, UnsupportedError)
        packed = element.bits < 8 and width not in ("(0)", "(8)")
        return ArrayShape(
            element, dimensions, tuple(order), packed, f"T{details['T']}" if "T" in details else ""
        )

    def _dimension(self) -> Dimension:
        scanner, start = self._scanner, self._scanner.position
        if scanner.take(_DYNAMIC):
            message = "dynamic dimensions are not supported; give the size a name, as in f32[n]"
            raise scanner.error(message, start, UnsupportedError)
        extent = read_dimension(scanner)
        if not is_at_most(0, extent):
            raise scanner.error(f"a dimension cannot have the size {extent}", start, ShapeError)
        return extent


def read_dimension(scanner: Scanner) -> Dimension:
    """An integer, or sums, products and quotients of named sizes, as in `2*n+1`."""
    total = _read_term(scanner)
    while sign := scanner.take(_SIGN):
        term = _read_term(scanner)
        total = total + term if sign[0] == "+" else total - term
    return total


def _read_term(scanner: Scanner) -> Dimension:
    start, total = scanner.position, _read_factor(scanner)
    while operator := scanner.take(_TIMES):
        if operator[0] == "*":
            total *= _read_factor(scanner)
        elif (divisor := scanner.integer()) > 0:
            total //= divisor
        else:
            raise scanner.error("a dimension's divisor must be positive", start, ShapeError)
        if isinstance(total, int) and abs(total) > MAX_ELEMENTS:
            raise scanner.error(f"a dimension is past the limit of {MAX_ELEMENTS:,}", start, LimitError)
    return total


def _read_factor(scanner: Scanner) -> Dimension:
    start = scanner.position
    if scanner.accept("("):
        with scanner.nested():
            inside = read_dimension(scanner)
        scanner.expect(")")
        return inside
    if not (name := scanner.take(_SIZE_NAME)):
        return scanner.integer()
    try:
        return size(name[0])
    except ArgumentError as error:
        raise scanner.error(error.message, start) from None
