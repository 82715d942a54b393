"""Totals a block's commonest scalar keys in shared memory, since atomics to one place run one at a time.

Each thread offers a few of its keys to a small table, where a common key is likely to end up holding its
slot. Updates to a row that holds its slot are totalled there, and reach the output as one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import KernelBuilder, Point
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.grid import each_of_block

THREADS = 512  # a larger block finds rarer keys, and waits longer at its barriers
_SLOTS = 4 * THREADS  # with fewer, rare keys more often take the slot of a common one
_OFFERS = 4  # of each thread; with fewer, a key that occurs a few times is more often missed
_FEWEST_ENTRIES = 1 << 16  # below this, even the atomics of one key take little time

AddTotal = Callable[[ir.Operand, ir.Operand], None]  # puts a key's total in the output


def are_likely(s: Scatter) -> bool:
    is_promised = s.is_unique or s.op.attributes["indices_are_sorted"]
    return s.columns == 1 and not is_promised and s.expected_entries >= _FEWEST_ENTRIES


class HotRows:
    """The whole block must make it, and call `flush`."""

    def __init__(self, s: Scatter, b: KernelBuilder, keys: Sequence[ir.Operand], to_output: AddTotal) -> None:
        assert s.monoid is not None
        self._b, self._monoid, self._to_output = b, s.monoid, to_output
        self._keys, self._totals = (
            b.shared("keys", s.counter, _SLOTS),
            b.shared("totals", s.monoid.type, _SLOTS),
        )
        self._dropped = b.from_index(s.rows, s.counter)
        with each_of_block(b, _SLOTS, "slot") as slot:
            memory.write(b, self._keys, [(slot,)], self._dropped)
            memory.write(b, self._totals, [(slot,)], s.monoid.identity)
        b.barrier()
        for key in keys[:_OFFERS]:
            memory.write(b, self._keys, self._slot(key), key, relaxed=True)
        b.barrier()

    def combine(self, key: ir.Operand, total: ir.Operand) -> None:
        b, slot = self._b, self._slot(key)
        with b.when_set(b.compare("NE", key, self._dropped)):
            b.choose(
                b.compare("EQ", memory.read(b, self._keys, slot), key),
                lambda: self._monoid.apply_atomically(b, self._totals, slot, total),
                lambda: self._to_output(key, total),
            )

    def flush(self) -> None:
        b = self._b
        b.barrier()
        with each_of_block(b, _SLOTS, "slot") as slot:
            self._to_output(*(memory.read(b, each, [(slot,)]) for each in (self._keys, self._totals)))

    def _slot(self, key: ir.Operand) -> list[Point]:
        return [(self._b.label(self._b.to_index(key, "key") % _SLOTS, "slot"),)]
