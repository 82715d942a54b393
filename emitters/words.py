"""Scalars of any real type as 32-bit words, so that several can travel in one vector."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import KernelBuilder

_U32, _U64 = ElementType.U32, ElementType.U64
_UNSIGNED = {each.bits: each for each in (ElementType.U8, ElementType.U16, _U32, _U64)}


def count(element: ElementType) -> int | None:
    """How many words a scalar takes, if it can be put in any."""
    is_possible = not element.is_complex and (element.bits in _UNSIGNED or not element.is_float)
    return -(-element.bytes // _U32.bytes) if is_possible else None


def to_words(b: KernelBuilder, scalar: ir.Operand) -> list[ir.Operand]:
    if scalar.type.is_float:
        scalar = b.compute("bitcast-convert", scalar, result=_UNSIGNED[scalar.type.bits], name="bits")
    high = [b.arithmetic("shift-right-logical", scalar, _U32.bits)] if scalar.type.bits > _U32.bits else []
    return [b.convert(each, _U32) for each in (scalar, *high)]


def from_words(b: KernelBuilder, words: Sequence[ir.Operand], element: ElementType) -> ir.Operand:
    bits = words[0]
    if len(words) > 1:
        low, high = (b.convert(each, _U64) for each in words)
        bits = b.compute("or", low, b.arithmetic("shift-left", high, _U32.bits))
    if element.is_float:
        return b.compute("bitcast-convert", b.convert(bits, _UNSIGNED[element.bits]), result=element)
    return b.convert(bits, element)
