"""A `Plan` is all that the emitters hand over: plain data, which every backend only consumes."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel.device import Device
from inbounds.analysis.kernel.ir import Kernel, Size
from inbounds.indexing.expr import Expr


@dataclass(frozen=True, slots=True)
class Allocation:
    """Memory that starts at a multiple of `WIDEST_ACCESS` bytes.

    A parameter is the caller's and is never written: an array that is not row-major and so aligned is
    copied first. A donated one is the caller's too, but also holds a result. The other kinds are ours, and
    are padded to a multiple of 4 bytes.
    """

    kind: Literal["parameter", "donated", "constant", "result", "scratch"]
    bytes: Expr
    contents: builtins.bytes = b""  # of a constant


@dataclass(frozen=True, slots=True)
class Place:
    """A byte offset into an allocation. Buffers that are never live together alias through it."""

    allocation: int
    offset: Expr


@dataclass(frozen=True, slots=True)
class Array:
    """A parameter or result: a whole allocation, row-major.

    If `packed`, elements narrower than a byte share bytes, the first in the low bits.
    """

    name: str
    allocation: int
    type: ElementType
    shape: tuple[Expr, ...]  # a parameter's dimension that is a bare size gives that size its value
    packed: bool = False


Tree = Array | tuple["Tree", ...]


@dataclass(frozen=True, slots=True)
class Launch:
    kernel: int
    arguments: tuple[Place, ...]


@dataclass(frozen=True, slots=True)
class Copy:
    source: Place
    target: Place
    bytes: Expr


@dataclass(frozen=True, slots=True)
class While:
    """Runs `condition`, and then `body` and so on again for as long as the pred at `flag` is set."""

    condition: tuple[Step, ...]
    flag: Place
    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class Branch:
    """Runs the branch that the s32 at `selector` numbers, or the last if there is no such branch."""

    selector: Place
    branches: tuple[tuple[Step, ...], ...]


@dataclass(frozen=True, slots=True)
class Choice:
    """Any one of the options does the work. A backend may time them all, and otherwise takes the first."""

    options: tuple[tuple[Step, ...], ...]


@dataclass(frozen=True, slots=True)
class Opaque:
    """An instruction with no kernel. A plan that has one can be proved and printed, but not run."""

    instruction: str
    opcode: str
    reason: str


Step = Launch | Copy | While | Branch | Choice | Opaque


@dataclass(frozen=True, slots=True)
class Fusion:
    """Why a group of instructions runs as it does."""

    roots: tuple[str, ...]
    instructions: tuple[str, ...]
    cut: str  # why the roots are written to memory
    schedule: str
    reason: str  # why that schedule
    kernels: tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    name: str
    device: Device
    parameters: tuple[Tree, ...]
    result: Tree
    allocations: tuple[Allocation, ...]
    kernels: tuple[Kernel, ...]
    steps: tuple[Step, ...]
    sizes: tuple[Size, ...] = ()
    fusions: tuple[Fusion, ...] = ()

    @property
    def opaque(self) -> tuple[Opaque, ...]:
        return tuple(step for step in all_steps(self.steps) if isinstance(step, Opaque))

    def with_steps(self, steps: tuple[Step, ...]) -> Plan:
        """The same memory under other steps, and only the kernels that those launch."""
        used = sorted({step.kernel for step in all_steps(steps) if isinstance(step, Launch)})
        numbers = {old: new for new, old in enumerate(used)}
        return replace(
            self,
            kernels=tuple(self.kernels[number] for number in used),
            steps=rewritten(
                steps, lambda s: [replace(s, kernel=numbers[s.kernel]) if isinstance(s, Launch) else s]
            ),
            fusions=tuple(
                replace(each, kernels=tuple(numbers[k] for k in each.kernels if k in numbers))
                for each in self.fusions
            ),
        )


def inner_steps(step: Step) -> tuple[tuple[Step, ...], ...]:
    match step:
        case While():
            return step.condition, step.body
        case Branch(_, sequences) | Choice(sequences):
            return sequences
    return ()


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Every step at any depth."""
    for step in steps:
        yield step
        for inner in inner_steps(step):
            yield from all_steps(inner)


def rewritten(steps: Iterable[Step], rewrite: Callable[[Step], Iterable[Step]]) -> tuple[Step, ...]:
    """Replaces every step at any depth, the inner ones first."""

    def inside(step: Step) -> Step:
        inner = tuple(rewritten(each, rewrite) for each in inner_steps(step))
        match step:
            case While():
                return While(inner[0], step.flag, inner[1])
            case Branch():
                return Branch(step.selector, inner)
        return Choice(inner) if inner else step

    return tuple(new for step in steps for new in rewrite(inside(step)))


def arrays(tree: Tree) -> Iterator[Array]:
    if isinstance(tree, Array):
        yield tree
    else:
        for part in tree:
            yield from arrays(part)
