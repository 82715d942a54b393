"""What a load finds in shared or local memory, if the store that put it there can be named.

The writer is a guess: what counts is the check that it stores to this cell. That no other thread does so too,
or overtakes it, is the claim on races.
"""

from __future__ import annotations

from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.kernel import THREAD_IDS
from inbounds.analysis.proofs.model.terms import (
    ONE,
    ZERO,
    Op,
    Term,
    all_of,
    conjuncts,
    equal,
    substitute,
    within,
)
from inbounds.analysis.proofs.obligations.linear import as_sum, as_term, quotient
from inbounds.analysis.proofs.obligations.paths import Path, Role
from inbounds.analysis.proofs.obligations.trace import Accessed, Arrived, Loops, Trace


def forwarded(trace: Trace, load: s.Access, size: int, offset: Term, path: Path, loops: Loops) -> Term | None:
    """The stored value, in the writer's type, of the `size` bytes at `offset`."""
    meeting = path if load.buffer.space is Space.LOCAL else None  # where the writer is known to have been
    for event in reversed(trace.events):
        if isinstance(event, Arrived) and event.statement.group is s.Group.BLOCK and path.extends(event.path):
            meeting = event.path if event.statement.orders_memory and meeting is not path else meeting
        if not isinstance(event, Accessed) or event.buffer.memory != load.buffer.memory:
            continue
        store, start = event.statement, event.offset
        if not store.effect.writes:
            continue
        if start is None or store.buffer is not load.buffer:
            return None
        stored, loaded = trace.intervals.ends(start), trace.intervals.ends(offset)  # over all threads
        if stored[1] + store.width <= loaded[0] or loaded[1] + size <= stored[0]:
            continue
        if meeting is None or store.effect is not s.Effect.WRITE or not _is_latest(event, loops):
            return None
        for part, value in zip(store.parts, event.stored, strict=False):
            writer = (
                _writer(trace, event, start + part.at, offset, path, meeting)
                if part.type.bytes == size
                else None
            )
            if writer is not None:
                trace.writers.append(tuple(writer.get(name, name) for name in THREAD_IDS))
                return substitute(value, writer)
        return None
    return None


def _is_latest(event: Accessed, loops: Loops) -> bool:
    """Whether no loop that has only one of the store and the load holds another write to the memory.

    Nor may the store's own hold a barrier, which would let two threads take turns at one cell.
    """
    is_symbolic = [number.value is None for loop, number in event.iterations if (loop, number) not in loops]
    if any(is_symbolic[:-1]):
        return False  # an inner loop's other copies of the store run again in later iterations
    for loop, number in set(event.iterations).symmetric_difference(loops):
        for each in s.statements(s.bodies(loop)[0]):
            if isinstance(each, s.Barrier) and (loop, number) not in loops:
                return False
            is_write = (
                isinstance(each, s.Access)
                and each.effect.writes
                and each.buffer.memory == event.buffer.memory
            )
            if is_write and (each is not event.statement or (loop, number) in loops):
                return False
    return True


def _writer(
    trace: Trace, store: Accessed, start: Term, offset: Term, path: Path, meeting: Path
) -> dict[Term, Term] | None:
    """The thread, and the iteration of a loop that has ended, in which the store has the load's offset."""
    fork, is_own = store.path.common(meeting), store.buffer.space is Space.LOCAL
    steps, writer = store.path.since(fork), dict[Term, Term]()
    ended = [step.iteration for step in steps if step.iteration]
    tests = [step.fact for step in steps if step.role is not Role.GIVEN]
    if len(ended) > 1 or not all(each.is_exact for each in ended):
        return None
    outer = {each.variable.label for each in fork.scope.ranges if each.variable not in trace.threads}
    for name in () if is_own else trace.threads:
        pins = [
            t.operands[1] for t in conjuncts(all_of(*tests)) if t.op is Op.EQUAL and t.operands[0] is name
        ]
        writer[name] = next((pin for pin in pins if pin.variables <= outer), ZERO)
    unknowns = [*[each.counter for each in ended], *reversed(writer)]  # from the longest stride down
    unknowns = [name for name in unknowns if name.label in start.variables]
    origin = dict.fromkeys(unknowns, ZERO)
    rest = as_term(as_sum(offset - substitute(start, origin)))
    for name in unknowns:
        stride = as_term(as_sum(substitute(start, origin | {name: ONE}) - substitute(start, origin)))
        writer[name] = (
            rest // stride if stride.value is None or stride.value < 1 else quotient(rest, stride.value)
        )
        rest %= stride
    for step in steps:  # no later iteration comes back to the cell, whether or not those between store
        if step.iteration:
            counter = step.iteration.counter
            advances = substitute(start, {counter: counter + 1}) >= start + store.statement.width
            if counter not in writer or not trace.holds(step, advances):
                return None
    ranges = [within(*each) for each in store.path.scope.ranges if each.variable in writer]
    needed = substitute(all_of(*ranges, *tests), writer)
    return writer if trace.holds(path, all_of(needed, equal(substitute(start, writer), offset))) else None
