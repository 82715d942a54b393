"""A plan's steps as ready-made driver calls.

Whatever differs between runs (an address, a size, a grid) is a cell in one table, and the calls point into
it. A run fills the table at once, and then makes one foreign call for each step.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from inbounds.analysis.kernel.plan import Branch, Copy, Launch, Place, Plan, Step, While, all_steps
from inbounds.indexing.expr import Expr, variable
from inbounds.runtime import driver

NO_ALLOCATION = -1  # a plain number is an offset from this, whose address is 0
_CELL_BYTES = 8  # a narrower argument reads a cell's first bytes, which are its low ones

Call = Callable[[], int]  # gives the driver's status


def cells_of(plan: Plan) -> dict[Place, int]:
    places = dict.fromkeys(place for step in all_steps(plan.steps) for place in _places(plan, step))
    return {place: number for number, place in enumerate(places)}


def _places(plan: Plan, step: Step) -> Iterator[Place]:
    match step:
        case Launch():
            yield from _arguments(plan, step)
            if plan.kernels[step.kernel].grid.as_int is None:
                yield _number(plan.kernels[step.kernel].grid)
        case Copy():
            yield from (step.source, step.target, _number(step.bytes))
        case While():
            yield step.flag
        case Branch():
            yield step.selector


def _arguments(plan: Plan, launch: Launch) -> list[Place]:
    sizes = plan.kernels[launch.kernel].sizes
    return [*launch.arguments, *(_number(variable(size.variable.name)) for size in sizes)]


def _number(expr: Expr) -> Place:
    return Place(NO_ALLOCATION, expr)


class Launches:
    """Serves one run at a time. The driver copies arguments when it queues a launch, so it is free on return."""

    def __init__(
        self,
        plan: Plan,
        cells: Mapping[Place, int],
        functions: Sequence[tuple[ctypes.c_void_p, int]],
        context: ctypes.c_void_p,
    ) -> None:
        self._plan, self._cells, self._functions = plan, cells, functions
        self._api = api = driver.api()
        self._table = (ctypes.c_uint64 * len(cells))()
        self._fill = partial(struct.Struct(f"{len(cells)}q").pack_into, self._table, 0)
        self._stream = ctypes.c_void_p()
        self._push = partial(api.cuCtxPushCurrent_v2, context)
        self._pop = partial(api.cuCtxPopCurrent_v2, ctypes.byref(ctypes.c_void_p()))
        self._calls = self._sequence(plan.steps)

    def run(self, values: Iterable[int], stream: int, wait: bool) -> None:
        self._fill(*values)
        self._stream.value = stream
        if status := self._push():
            driver.check(status)
        try:
            status = _in_turn(self._calls)
        finally:
            if wait:
                status = self._api.cuStreamSynchronize(self._stream) or status
            self._pop()
        if status:
            driver.check(status)

    def _sequence(self, steps: Sequence[Step]) -> list[Call]:
        return [self._call(step) for step in steps]

    def _call(self, step: Step) -> Call:
        if isinstance(step, Launch):
            return self._launch(step)
        if isinstance(step, Copy):
            target, source, count = map(self._cell, (step.target, step.source, _number(step.bytes)))
            return _unless_zero(
                count, partial(self._api.cuMemcpyDtoDAsync_v2, target, source, count, self._stream)
            )
        if isinstance(step, While):
            flag = ctypes.c_uint8()
            condition = self._sequence(step.condition) + self._read(step.flag, flag)
            return partial(_repeat, condition, flag, self._sequence(step.body))
        assert isinstance(step, Branch)
        selector = ctypes.c_uint32()  # unsigned, so that a negative one is past the end too
        return partial(
            _choose, self._read(step.selector, selector), selector, list(map(self._sequence, step.branches))
        )

    def _launch(self, step: Launch) -> Call:
        kernel, (function, shared_bytes) = self._plan.kernels[step.kernel], self._functions[step.kernel]
        start = ctypes.addressof(self._table)
        addresses = [start + _CELL_BYTES * self._cells[place] for place in _arguments(self._plan, step)]
        rest = (
            1,
            1,
            kernel.threads,
            1,
            1,
            shared_bytes,
            self._stream,
            (ctypes.c_void_p * len(addresses))(*addresses),
            None,
        )
        if kernel.grid.as_int is None:
            blocks = ctypes.c_uint32.from_buffer(self._table, _CELL_BYTES * self._cells[_number(kernel.grid)])
            return _unless_zero(blocks, partial(self._api.cuLaunchKernel, function, blocks, *rest))
        return (
            partial(self._api.cuLaunchKernel, function, kernel.grid.as_int, *rest)
            if kernel.grid.as_int
            else int
        )

    def _read(self, place: Place, into: ctypes.c_uint8 | ctypes.c_uint32) -> list[Call]:
        count = ctypes.c_size_t(ctypes.sizeof(into))
        copy = partial(
            self._api.cuMemcpyDtoHAsync_v2, ctypes.byref(into), self._cell(place), count, self._stream
        )
        return [copy, partial(self._api.cuStreamSynchronize, self._stream)]

    def _cell(self, place: Place) -> ctypes.c_uint64:
        return ctypes.c_uint64.from_buffer(self._table, _CELL_BYTES * self._cells[place])


def _in_turn(calls: Sequence[Call]) -> int:
    for call in calls:
        if status := call():
            return status
    return 0


def _unless_zero(count: ctypes.c_uint32 | ctypes.c_uint64, call: Call) -> Call:
    return lambda: count.value and call()


def _repeat(condition: Sequence[Call], flag: ctypes.c_uint8, body: Sequence[Call]) -> int:
    status = _in_turn(condition)
    while not status and flag.value:
        status = _in_turn(body) or _in_turn(condition)
    return status


def _choose(read: Sequence[Call], selector: ctypes.c_uint32, branches: Sequence[Sequence[Call]]) -> int:
    return _in_turn(read) or _in_turn(branches[min(selector.value, len(branches) - 1)])
