"""A plan's steps as a script: a list of 64-bit words, which launcher.cpp interprets.

    LAUNCH kernel blocks count CELL...      COPY CELL CELL bytes      JUMP position
    SWITCH CELL bytes count position...     END

A cell is a base and an offset, and stands for their sum. A switch reads an unsigned integer from memory, and
jumps to the position that it numbers, or to the last if there is no such position.
"""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.analysis.kernel.plan import Branch, Copy, Launch, Place, Plan, Step, While
from inbounds.indexing.expr import Expr, variable
from inbounds.runtime.memory import Homes

Word = Expr | int

END, LAUNCH, COPY, JUMP, SWITCH = range(5)
_LITERAL = -1  # the base of a cell that holds a number
_TRITON_SCRATCH = [(_LITERAL, 0)] * 2  # a Triton kernel takes two pointers that it does not use
_FLAG_BYTES, _SELECTOR_BYTES = 1, 4


def script_of(plan: Plan) -> tuple[Word, ...]:
    writer = _Writer(plan)
    writer.steps(plan.steps)
    return (*writer.words, END)


class _Writer:
    def __init__(self, plan: Plan) -> None:
        self.words: list[Word] = []
        self._kernels, self._homes = plan.kernels, Homes.of(plan)

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Launch():
                    self._launch(step)
                case Copy():
                    self.words += COPY, *self._cell(step.target), *self._cell(step.source), step.bytes
                case While():
                    self._while(step)
                case Branch():
                    self._branch(step)
                case _:
                    raise AssertionError(f"a plan with {type(step).__name__} is not ready to run")

    def _launch(self, step: Launch) -> None:
        kernel = self._kernels[step.kernel]
        cells = [self._cell(place) for place in step.arguments]
        cells += [(_LITERAL, variable(size.variable.name)) for size in kernel.sizes]
        if kernel.tiles:
            cells += _TRITON_SCRATCH
        self.words += LAUNCH, step.kernel, kernel.grid, len(cells), *(word for cell in cells for word in cell)

    def _while(self, step: While) -> None:
        start = len(self.words)
        self.steps(step.condition)
        to_end, to_body = self._switch(step.flag, _FLAG_BYTES, 2)
        self._land(to_body)
        self.steps(step.body)
        self.words += JUMP, start
        self._land(to_end)

    def _branch(self, step: Branch) -> None:
        to_branches = self._switch(step.selector, _SELECTOR_BYTES, len(step.branches))
        to_end: list[int] = []
        for to_branch, branch in zip(to_branches, step.branches, strict=True):
            self._land(to_branch)
            self.steps(branch)
            self.words.append(JUMP)
            to_end += self._blanks(1)
        for blank in to_end:
            self._land(blank)

    def _switch(self, place: Place, width: int, count: int) -> range:
        self.words += SWITCH, *self._cell(place), width, count
        return self._blanks(count)

    def _blanks(self, count: int) -> range:
        """Room for positions that are not known yet."""
        self.words += [0] * count
        return range(len(self.words) - count, len(self.words))

    def _land(self, blank: int) -> None:
        self.words[blank] = len(self.words)

    def _cell(self, place: Place) -> tuple[Word, Word]:
        base, start = self._homes.places[place.allocation]
        return base, place.offset + start
