"""The bits of a term that are the same for all values, by which a bit-field reads back as what was stored."""

from __future__ import annotations

from typing import NamedTuple

from inbounds.analysis.proofs.model.terms import MAX_EXPONENT, Op, Term, constant, walk


class _Bits(NamedTuple):
    """Two masks, in two's complement without end."""

    surely: int  # are 1
    possibly: int


_UNKNOWN = _Bits(0, -1)


class KnownBits:
    def __init__(self) -> None:
        self._known: dict[Term, _Bits] = {}

    def folded(self, term: Term, bits: int) -> Term:
        """A constant if the low `bits` of the term are all known, or else the term."""
        surely, possibly = self._of(term)
        return term if (surely ^ possibly) % (1 << bits) else constant(surely)

    def granule(self, term: Term, most: int) -> int:
        """The greatest power of two, up to `most`, that the term is known to be a multiple of."""
        return _lowest_bit(self._of(term).possibly | most)

    def _of(self, term: Term) -> _Bits:
        for part in walk(term, skip=self._known):
            self._known[part] = self._computed(part)
        return self._known[term]

    def _computed(self, term: Term) -> _Bits:
        if term.value is not None:
            return _Bits(term.value, term.value)
        if len(term.operands) < 2:
            return _UNKNOWN
        (x, y, *_), factor = (self._known[each] for each in term.operands), term.operands[1].value or 0
        if term.op is Op.BIT_AND:
            return _Bits(x.surely & y.surely, x.possibly & y.possibly)
        if term.op is Op.BIT_OR or (term.op is Op.ADD and not x.possibly & y.possibly):
            return _Bits(x.surely | y.surely, x.possibly | y.possibly)
        if term.op is Op.WRAP:
            low, high = (end.label for end in term.operands[1:])
            return _Bits(x.surely & high, x.possibly & high | low)
        if factor > 0 and factor.bit_count() == 1 and term.op is Op.MULTIPLY:
            return _Bits(x.surely * factor, x.possibly * factor)
        if factor > 0 and factor.bit_count() == 1 and term.op is Op.DIVIDE:
            return _Bits(x.surely // factor, x.possibly // factor)
        if term.op is Op.ADD or term.op is Op.SUBTRACT:
            return _Bits(0, -_lowest_bit(x.possibly | y.possibly))
        if term.op is Op.MULTIPLY:
            return _Bits(0, -min(_lowest_bit(x.possibly) * _lowest_bit(y.possibly), 1 << MAX_EXPONENT))
        return _UNKNOWN


def _lowest_bit(mask: int) -> int:
    return mask & -mask
