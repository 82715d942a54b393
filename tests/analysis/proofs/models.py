"""Random kernels of the prover's model, and what the interpreter finds wrong with them at every size."""

import itertools
import random

from inbounds.analysis.proofs.model import conflicts, machine
from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Buffer, Promise, Space
from inbounds.analysis.proofs.model.interpreter import Inputs, OutOfSteps, Run
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Kernel, Parameter
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import (
    ONE,
    TRUE,
    ZERO,
    all_of,
    any_of,
    ceil_divide,
    constant,
    equal,
    maximum,
    minimum,
    negation,
    select,
    variable,
    within,
)
from inbounds.indexing.errors import Source, Span

N, M = variable("n"), variable("m")
BLOCK, THREAD = BLOCK_IDS[0], THREAD_IDS[0]
NARROW = IntType(5), IntType(4, False), IntType(6)  # so that small sizes overflow and wrap
_LINES = Source("x\n" * 500, "generated")


class Generator:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.numbers = itertools.count()
        self.has_tiles = draw.random() < 0.2
        self.width = draw.choice([2, 4, 4, 4, 34] if not self.has_tiles else [2, 4])
        self.lane = variable("lane") if self.has_tiles else THREAD
        self.lanes = (s.Lane(self.lane, constant(self.width)),) if self.has_tiles else ()
        self.blocks = draw.choice(
            [ceil_divide(N, self.width), ONE, constant(2), M][: 2 if self.width > 4 else 4]
        )
        self.out = Buffer("out", (N,), 4, is_filled=draw.random() < 0.6)
        self.tile = Buffer("tile", (constant(self.width * draw.choice([1, 2])),), 4, Space.SHARED)
        order = draw.choice([(False, False), (True, False), (False, True)])
        self.table = Buffer("table", (N,), 4, promise=Promise("a promise", ZERO, N - 1, *order))
        self.mutable = []

    def kernel(self):
        body = (s.Let(variable("i"), BLOCK * self.width + self.lane), *self.body([variable("i")], [], 0))
        block = (ONE if self.has_tiles else constant(self.width), ONE, ONE)
        sizes = Parameter("n", 1, 9), Parameter("m", 1, 3)
        buffers = self.out, self.tile, self.table
        return Kernel(
            "generated", sizes, buffers, body, (self.blocks, ONE, ONE), block, has_tiles=self.has_tiles
        )

    def span(self):
        line = next(self.numbers) % 500
        return Span(_LINES, 2 * line, 2 * line + 1)

    def name(self):
        return variable(f"v{next(self.numbers)}")

    def uniform(self):
        return self.draw.choice([N, M, BLOCK, *map(constant, (0, 1, 2, 3, self.width))])

    def term(self, names, depth=2):
        draw = self.draw
        if depth == 0 or draw.random() < 0.35:
            return (
                draw.choice([*names, *names[-1:], self.lane])
                if names and draw.random() < 0.75
                else self.uniform()
            )
        x, y, type = self.term(names, depth - 1), self.term(names, 0), draw.choice(NARROW)
        value = draw.choice(
            [
                lambda: x + y,
                lambda: x + self.uniform(),
                lambda: x - y,
                lambda: x * self.uniform(),
                lambda: draw.choice([minimum, maximum])(x, y),
                lambda: x % draw.choice([N, 2, self.width]),
                lambda: x // draw.choice([M, 2]),
                lambda: machine.truncating_remainder(x, machine.nonzero(self.uniform(), self.span())),
                lambda: machine.truncating_divide(x, 2),
                lambda: draw.choice([x & 1, x ^ 1, x & -2]),
                lambda: select(self.test(names, 0), x, y),
            ]
        )()
        return draw.choice(
            [value, value, value, machine.wrap(value, type), machine.exact(value, type, self.span())]
        )

    def test(self, names, depth=1):
        draw, x, y = self.draw, self.term(names, depth), self.uniform()
        if depth and draw.random() < 0.2:
            return draw.choice([all_of, any_of])(self.test(names, 0), self.test(names, 0))
        return draw.choice([x < y, x < N, x >= y, equal(x, y), negation(equal(x, y))])

    def branching(self, names):
        """What a branch may test: in a kernel of tiles, nothing that differs by lane."""
        return [] if self.has_tiles or self.draw.random() < 0.4 else names

    def body(self, names, labels, depth):
        names, mutable, body = list(names), len(self.mutable), []
        kinds = [self.access] * 4 + [self.let, self.update, self.barrier, self.barrier, self.leave]
        kinds += [] if self.has_tiles else [self.exchange]
        for _ in range(self.draw.randint(2, 4) - (depth > 1)):
            body += self.draw.choice(kinds + [self.branch, self.counted, self.loop] * (depth < 2))(
                names, labels, depth
            )
        del self.mutable[mutable:]
        return tuple(body)

    def access(self, names, labels, depth):
        draw = self.draw
        buffer = draw.choice([self.out, self.out, self.table] + [self.tile] * (0 if self.has_tiles else 3))
        own = self.lane if buffer is self.tile else draw.choice([names[0], names[-1]])
        index = draw.choice([own, own, self.term(names), self.term(names, 1), buffer.length - 1 - own])
        guard = (
            within(index, 0, buffer.length - 1) if draw.random() < 0.85 else draw.choice([TRUE, index < N])
        )
        effect = draw.choice(
            [s.Effect.READ, s.Effect.READ, s.Effect.WRITE, s.Effect.WRITE, s.Effect.ATOMIC_UPDATE]
        )
        effect, name, parts = s.Effect.READ if buffer is self.table else effect, self.name(), ()
        if effect is s.Effect.WRITE:
            parts = (s.Part(self.term(names, 0), machine.S32),)
        elif buffer is self.table or draw.random() < 0.2:
            parts = (s.Part(name, machine.S32),)
        alignment = draw.choice([4] * 15 + [8])
        yield s.Access(buffer, effect, index * 4, 4, guard, self.lanes, parts, alignment, span=self.span())
        if parts and effect is not s.Effect.WRITE:
            yield s.Let(name, select(guard, name, 0))
            names.append(name)

    def exchange(self, names, labels, depth):
        """Through shared memory, or by a shuffle."""
        draw, name, value = self.draw, self.name(), self.term(names, 1)
        source = draw.choice([ZERO, ONE, self.width - 1 - THREAD, self.term(names, 0) % self.width])
        if draw.random() < 0.25:
            yield s.Barrier(s.Group.WARP, orders_memory=False, span=self.span())
            yield s.Shuffle(name, value, source % 2, machine.S32)
        else:
            guard = draw.choice([TRUE, TRUE, equal(THREAD, 0), THREAD < N])
            yield s.Access(
                self.tile,
                s.Effect.WRITE,
                THREAD * 4,
                4,
                guard,
                (),
                (s.Part(value, machine.S32),),
                span=self.span(),
            )
            yield from self.barrier(names, labels, depth)
            yield s.Access(
                self.tile, s.Effect.READ, source * 4, 4, parts=(s.Part(name, machine.S32),), span=self.span()
            )
        names.append(name)
        yield s.Access(self.out, s.Effect.READ, name * 4, 4, span=self.span())

    def let(self, names, labels, depth):
        yield s.Let(name := self.name(), self.term(names))
        names.append(name)
        self.mutable.append(name)

    def update(self, names, labels, depth):
        if self.mutable:
            name, draw = self.draw.choice(self.mutable), self.draw
            value = draw.choice([name + self.uniform(), name + 1, name * 2, self.term(names)])
            type = draw.choice(NARROW)
            yield s.Let(
                name, draw.choice([value, machine.wrap(value, type), machine.exact(value, type, self.span())])
            )

    def barrier(self, names, labels, depth):
        is_warp = not self.has_tiles and self.draw.random() < 0.3
        yield s.Barrier(s.Group.WARP if is_warp else s.Group.BLOCK, span=self.span())

    def leave(self, names, labels, depth):
        jump = self.draw.choice([s.Return(), *map(s.Break, labels), *map(s.Break, labels)])
        yield s.If(self.test(self.branching(names)), (jump,))

    def branch(self, names, labels, depth):
        otherwise = self.body(names, labels, depth + 1) if self.draw.random() < 0.4 else ()
        yield s.If(self.test(self.branching(names)), self.body(names, labels, depth + 1), otherwise)

    def ends(self, names):
        start = self.draw.choice([ZERO, ZERO, *self.branching(names)[:1]])
        return (
            start,
            self.draw.choice([N, N, M, constant(3), machine.exact(N + M * 3, NARROW[0], self.span())]),
            self.draw.choice([ONE, M, self.blocks * self.width]),
        )

    def counted(self, names, labels, depth):
        yield from self.let(names, labels, depth)
        (start, stop, step), counter, label = self.ends(names), self.name(), str(self.name())
        body = (
            *self.body([*names, counter], [*labels, label], depth + 1),
            *self.update(names, labels, depth),
        )
        type = self.draw.choice([None, None, NARROW[1]])
        yield s.Block(label, (s.For(counter, start, stop, body, step, type, span=self.span()),))

    def loop(self, names, labels, depth):
        (start, stop, step), counter, draw = self.ends(names), self.name(), self.draw
        label, skip = str(self.name()), str(self.name())
        start, test, following = draw.choice(
            [
                (start, counter < stop, counter + step),
                (start, counter < stop, machine.wrap(counter + step, NARROW[0])),
                (start, counter < stop, machine.exact(counter + step, NARROW[1], self.span())),
                (start, counter < stop, counter + select(counter % 2, 1, 2)),
                (stop, counter > 0, counter // 2),
                (ONE, counter < stop, counter * 2),
                (stop, counter > start, counter - 1),
            ]
        )
        body = self.body([*names, counter], [*labels, label, skip], depth + 1)
        yield s.Let(counter, start)
        yield s.Loop(
            label, (s.If(negation(test), (s.Break(label),)), s.Block(skip, body), s.Let(counter, following))
        )
        names.append(counter)


class Memory(Inputs):
    """Random contents that keep the promises."""

    def __init__(self, seed, n):
        self.draw, self.n, self.cells = random.Random(seed), n, {}

    def contents(self, buffer, type, offset, thread):
        if buffer not in self.cells:
            promise, count = buffer.promise, self.n
            values = [
                self.draw.randrange(count) if promise else self.draw.randint(-2, 12) for _ in range(count)
            ]
            if promise and promise.is_distinct:
                values = self.draw.sample(range(count), count)
            self.cells[buffer] = sorted(values) if promise and promise.is_sorted else values
        return self.cells[buffer][offset // 4 % self.n]


def faults(kernel, seed):
    """The kind and the place of each fault, at all sizes. None if some thread never ends."""
    found = set()
    for n, m in itertools.product(*[range(low, high + 1) for _, low, high in kernel.parameters]):
        run = Run(kernel, {"n": n, "m": m}, Memory(seed + m, n), steps=150_000)
        try:
            run.execute(run.threads)
        except OutOfSteps:
            return None
        found |= {
            (each.kind, each.site.span if each.site else each.place.statement.span) for each in run.faults
        }
        found |= {("convergence", place.statement.span) for place, _ in conflicts.divergences(run)}
        for buffer in kernel.buffers:
            if next(conflicts.races(run, buffer.memory), None):
                found.add(("races", buffer.name))
            if buffer.is_filled and next(conflicts.unwritten(run, buffer), None):
                found.add(("coverage", buffer.name))
    return found
