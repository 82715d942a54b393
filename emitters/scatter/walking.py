"""The walk, which totals a scatter's sorted entries by row.

A team writes each row that begins and ends inside its stretch at once. Then the teams of a section join what
is left at their stretches' ends, so that only the rows at the section's two ends are left in pieces.
"""

from __future__ import annotations

from functools import partial

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import Operands, Point, at_most, below
from inbounds.emitters.scatter import stretches
from inbounds.emitters.scatter.in_order import Reading
from inbounds.emitters.scatter.pieces import Pieces
from inbounds.emitters.scatter.target import RowWriter
from inbounds.emitters.scatter.teams import Teams
from inbounds.indexing.expr import Expr, as_expr

# Threads of a team read the indices of several batches together, and so wait for indices less often.
_MOST_SHARERS, _ENTRIES_PER_SHARER = 8, 4
_RESIDENT_BLOCKS = 4  # or one fewer, if the most entries are in flight and need the registers
_TRUE, _FALSE = (ir.Constant(ElementType.PRED, value) for value in (True, False))


def kernels(pieces: Pieces, writer: RowWriter) -> list[ir.Kernel]:
    """After these, only the rows in pieces and the empty ones are yet to be written."""
    return pieces.around(_Walk(pieces, writer).kernel())


class _Walk:
    """Spare teams walk too, past the last entry, so that whole warps reach each shuffle and barrier.

    A team's state is the current run's key, whether that is the stretch's first run, and its totals.
    """

    def __init__(self, pieces: Pieces, writer: RowWriter) -> None:
        self.s = s = pieces.s
        self.order, self.pieces, self.writer = pieces.order, pieces, writer
        self.shape, self.length = stretches.team_shape(s), stretches.length(s)
        self.per_section = stretches.per_section(s)
        self.teams = teams = Teams(s, self.shape, pieces.sections * self.per_section)
        self.b, self.e, self.lanes = teams.b, teams.e, len(teams.columns)
        self.identities, self.combine = pieces.combiner.identities, partial(pieces.combiner.combine, self.b)
        # The total of a stretch's first run waits here, since earlier stretches may have more of its row.
        self.first_totals = [
            self.b.shared("first_totals", each.type, self.b.threads, self.lanes) for each in self.identities
        ]

    def kernel(self) -> ir.Kernel:
        b = self.b
        with b.when(self.teams.block_has_units):
            stretch = b.step(self.teams.unit, "stretch")
            first_key = self.order.key_before(self.e, stretch * self.length)
            start = first_key, _TRUE, *self.identities
            self._keep_first(self.identities)
            walk = partial(self._walk, stretch, start)
            self._join(stretch, first_key, b.choose(self._has_rows(stretch, first_key), walk, lambda: start))
        reason = f"{self.shape.threads} threads walk each {self.length} entries"
        reason += f", in {self.shape.strips} strips" if self.shape.strips > 1 else ""
        resident = _RESIDENT_BLOCKS - stretches.has_most_in_flight(self.lanes)
        return b.finish("scatter_walk", resident_blocks=resident, schedule="grouped", reason=reason)

    def _has_rows(self, stretch: Expr, key_before: ir.Operand) -> ir.Operand:
        """Whether any thread of the warp may meet a row. Our sort puts the dropped entries last."""
        if not self.order.records:
            return _TRUE
        b = self.b
        own = b.compute("or", b.holds(below(stretch, 1)), b.compare("NE", key_before, self.s.rows))
        return b.compare("NE", b.vote("ballot", own), 0)

    def _walk(self, stretch: Expr, start: Operands) -> Operands:
        s, b, e, lanes = self.s, self.b, self.e, self.lanes
        most_sharers = min(_MOST_SHARERS, self.length // _ENTRIES_PER_SHARER)
        sharers, batch = memory.dividing_lanes(self.shape.threads, most_sharers), stretches.in_flight(lanes)
        at_once = max(batch, sharers * min(batch, _ENTRIES_PER_SHARER))
        assert self.length % at_once == at_once % batch == 0, "a stretch is whole readings of whole batches"
        widths = [1, 1] + [lanes] * len(self.identities)
        keys = b.local("keys", s.counter, batch)
        updates = [b.local("updates", each.type, batch, lanes) for each in self.identities]

        def add_entry(first: Expr, k: Expr, state: Operands) -> Operands:
            (current, is_first), totals = state[:2], state[2:]
            key = memory.read(b, keys, [(k,)])
            changed = b.compare("NE", key, current)
            with b.when_set(changed), s.row_of(b, current) as row:
                b.choose(
                    is_first, lambda: self._keep_first(totals), lambda: self._write(row, first + k, totals)
                )
            so_far = b.select_each(changed, self.identities, totals)
            totals = self.combine(so_far, memory.read_each(b, updates, self._vector(k)))
            return key, b.select(changed, _FALSE, is_first), *totals

        def add_batch(reading: Reading, place: Expr, state: Operands) -> Operands:
            found = self.order.batch(e, reading, place, batch, self.teams.columns)
            for k, (key, update) in enumerate(zip(*found, strict=True)):
                memory.write(b, keys, [(as_expr(k),)], key)
                memory.write_each(b, updates, self._vector(as_expr(k)), update)
            first = reading.first + place * batch
            return b.fold(batch, "k", state, partial(add_entry, first), widths, unroll=batch)

        def add_reading(iteration: Expr, state: Operands) -> Operands:
            first = b.step(stretch * (self.length // at_once) + iteration, "reading") * at_once
            reading = self.order.read(e, first, at_once, sharers)
            return b.fold(at_once // batch, "batch", state, partial(add_batch, reading), widths)

        return b.fold(self.length // at_once, "iteration", start, add_reading, widths)

    def _join(self, stretch: Expr, first_key: ir.Operand, state: Operands) -> None:
        """A row that ends in this stretch takes what the section's earlier stretches have of it."""
        s, b, teams, pieces = self.s, self.b, self.teams, self.pieces
        (last_key, is_one_run), last = state[:2], state[2:]
        section, place = b.label(stretch // self.per_section, "section"), stretch % self.per_section
        head_key, first = first_key, memory.read_each(b, self.first_totals, self._vector(b.thread))
        if self.per_section > 1:
            assert isinstance(self.shape.threads, int)
            head_key = pieces.row_before(self.e, section)
            earlier, last = blocks.scan_runs(
                b, last_key, last, self.shape.threads, self.per_section, self.combine
            )
            first = b.select_each(b.holds(below(0, place)), self.combine(earlier, first), first)

        def end_head(row: Expr) -> None:
            pieces.leave_head(teams, section, first)
            pieces.note_end(teams, section, row)

        with b.when(below(section, pieces.sections)):
            with b.when_set(b.compute("not", is_one_run)), s.row_of(b, first_key) as row:
                b.choose(
                    b.compare("EQ", first_key, head_key),
                    lambda: end_head(row),
                    lambda: self._write(row, stretch * self.length, first),
                )
            with b.when(at_most(self.per_section - 1, place)), s.row_of(b, last_key) as row:
                b.choose(
                    b.compare("EQ", last_key, head_key),
                    lambda: pieces.leave_head(teams, section, last),
                    lambda: pieces.leave_tail(teams, section, row, last),
                )

    def _keep_first(self, totals: Operands) -> None:
        memory.write_each(self.b, self.first_totals, self._vector(self.b.thread), totals)

    def _write(self, row: Expr, run: Expr, totals: Operands) -> None:
        """`run` tells the row's run from all others: it is the position just after it, or, for a run that
        began in an earlier stretch, this stretch's first position, which no other run gets."""
        self.order.assume_one_run(self.b, row, run)
        self.writer.update(self.e, row, self.teams.columns, partial(self.combine, right=totals))
        self.pieces.note_written(self.teams, row)

    def _vector(self, number: Expr) -> list[Point]:
        return [(number, as_expr(lane)) for lane in range(self.lanes)]
