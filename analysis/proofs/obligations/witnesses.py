"""A witness as the interpreter's inputs: its parameters, threads, lanes and memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Buffer, Space
from inbounds.analysis.proofs.model.interpreter import Inputs, OutOfSteps, Place, Run, Thread
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import Op, Term, evaluate, substitute, variable, walk
from inbounds.analysis.proofs.obligations.pairs import primed
from inbounds.analysis.proofs.obligations.paths import Path
from inbounds.analysis.proofs.obligations.questions import Witness
from inbounds.analysis.proofs.obligations.trace import Trace
from inbounds.indexing.syntax import NAME

STEPS = 100_000  # operations of the interpreter for a witness's threads: a tenth of a second


class Scenario(Inputs):
    """What the witness leaves open keeps the promises. Its threads are `side` 0 and `side` 1."""

    def __init__(self, trace: Trace, witness: Witness) -> None:
        self.trace, self.witness = trace, witness
        self.parameters = {
            name: witness.get(variable(name), low or 0) for name, low, _ in trace.kernel.parameters
        }
        self.threads = [
            Thread(self.values(BLOCK_IDS, side), self.values(THREAD_IDS, side)) for side in (0, 1)
        ]
        self._lanes: dict[str, set[int]] = {}
        self._cells: defaultdict[object, dict[int, int]] = defaultdict(dict)
        self._unknowns: defaultdict[object, dict[tuple[Thread, tuple[int, ...]], int]] = defaultdict(dict)
        for term, value in witness.items():
            origin = trace.origins.get(term.label) if term.op is Op.APPLY else None
            if origin is None:
                continue
            side = any(name.endswith("'") for name in term.variables)
            if origin.type and isinstance(origin.statement, s.Access):
                cells = self._memory(origin.statement.buffer, origin.type, self.threads[side])
                cells[self.value(term.operands[-1]) * origin.spacing] = value
            else:
                self._unknowns[origin.statement][self.threads[side], self.values(origin.iterations, side)] = (
                    value
                )

    def value(self, term: Term, side: int = 0) -> int:
        """What the witness does not mention is 0."""
        if side:
            twins = {variable(name): primed(variable(name)) for name in term.variables}
            term = substitute(term, {name: twin for name, twin in twins.items() if twin in self.witness})
        parts = [part for part in walk(term, skip=self.witness) if part.op in (Op.VARIABLE, Op.APPLY)]
        return evaluate(
            term, {part: self.parameters.get(part.label, 0) for part in parts} | dict(self.witness)
        )

    def values(self, terms: Iterable[Term], side: int = 0) -> tuple[int, ...]:
        return tuple(self.value(term, side) for term in terms)

    def _memory(self, buffer: Buffer, type: IntType, thread: Thread) -> dict[int, int]:
        owners = {Space.GLOBAL: None, Space.SHARED: thread.block, Space.LOCAL: thread}
        return self._cells[buffer, type, owners[buffer.space]]

    def contents(self, buffer: Buffer, type: IntType, offset: int, thread: Thread) -> int:
        cells, promise = self._memory(buffer, type, thread), buffer.promise
        if offset not in cells:
            value = 0 if not promise or promise.low is None else self.value(promise.low)
            if cells and promise and promise.is_sorted:
                nearest = max((at for at in cells if at < offset), default=min(cells))
                value = cells[nearest] + promise.is_distinct * (offset - nearest) // buffer.element_bytes
            while promise and promise.is_distinct and value in cells.values():
                value += 1
            cells[offset] = value
        if promise and type.bytes == buffer.element_bytes:  # the witness may have placed the read elsewhere
            low, high = (
                cells[offset] if end is None else self.value(end) for end in (promise.low, promise.high)
            )
            return min(max(cells[offset], low), max(low, high))
        return cells[offset]

    def unknown(self, place: Place, low: int | None, high: int | None, inputs: tuple[int, ...] | None) -> int:
        choices, numbers = self._unknowns[place.statement], tuple(number for _, number in place.iterations)
        nearest = max(choices, key=lambda at: (at[0] == place.thread, at[1] == numbers), default=None)
        return super().unknown(place, low, high, inputs) if nearest is None else choices[nearest]

    def lanes(self, name: str, extent: int) -> Iterable[int]:
        if name not in self._lanes:
            self._lanes[name] = {self.value(variable(name), side) for side in (0, 1)}
        return [lane for lane in self._lanes[name] if 0 <= lane < extent]

    def run(self, sides: int, watches: Callable[[s.Statement], bool], steps: int = STEPS) -> tuple[Run, bool]:
        """One thread or both, beside those whose stores they read. With whether all got to their end."""
        run, threads = Run(self.trace.kernel, self.parameters, self, steps, watches), self.threads[:sides]
        counts = self.values(self.trace.kernel.block)
        for side in range(sides):
            writers = [self.values(ids, side) for ids in self.trace.writers]
            inside = [ids for ids in writers if all(0 <= id < n for id, n in zip(ids, counts, strict=True))]
            threads += [threads[side]._replace(thread=ids) for ids in inside]
        try:
            run.execute(sorted(set(threads)))
        except (OutOfSteps, RecursionError):
            return run, False
        return run, True

    def point(self, thread: Thread, names: Mapping[str, int]) -> dict[str, int]:
        """In the user's own names. A front end's temporaries are no identifiers."""
        ids = dict(zip((*BLOCK_IDS, *THREAD_IDS), (*thread.block, *thread.thread), strict=True))
        varying = {name.label: ids[name] for name in (*self.trace.blocks, *self.trace.threads)}
        own = {
            name: value for name, value in names.items() if NAME.fullmatch(name) and variable(name) not in ids
        }
        return self.parameters | varying | own

    def at(self, place: Place) -> dict[str, int]:
        return self.point(place.thread, {**place.names, **place.lanes})

    def on(self, path: Path, side: int = 0) -> dict[str, int]:
        """The point on a path, by its closed forms."""
        terms = {each.name: each.value for each in path.iterations if each.counter in self.witness}
        terms |= {name: variable(name) for name in sorted(path.declared)}
        return self.point(
            self.threads[side], dict(zip(terms, self.values(terms.values(), side), strict=True))
        )
