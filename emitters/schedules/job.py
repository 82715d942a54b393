"""What a schedule is given, and what it gives back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import Device
from inbounds.emitters.builder import KernelBuilder, identifier
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.fusion.group import Group
from inbounds.indexing.expr import Expr, ExprLike, as_expr

THREADS = 256


@dataclass(frozen=True)
class Options:
    device: Device
    deterministic: bool = False
    schedule: str | None = None  # forces a scatter schedule
    sizes: tuple[ir.Size, ...] = ()
    triton: bool = False  # whether kernels of tiles can run
    tune: bool = False  # whether each plausible scatter schedule is offered, for the backend to time


@dataclass
class BufferNames:
    """Makes global buffers whose names are unique in a plan."""

    _counts: Counter[str] = field(default_factory=Counter)

    def buffer(self, name: str, element: ElementType, *shape: ExprLike) -> ir.Buffer:
        stem = identifier(name)
        self._counts[stem] += 1
        repeat = f"{self._counts[stem]}" if self._counts[stem] > 1 else ""
        return ir.Buffer(f"{stem}_buffer{repeat}", element, tuple(map(as_expr, shape)))


@dataclass(frozen=True)
class Job:
    group: Group
    inputs: Mapping[Instruction, ir.Buffer]
    outputs: Mapping[Instruction, ir.Buffer]  # a root that is updated in place has its operand's buffer
    options: Options
    names: BufferNames
    is_padded: bool = True  # whether the outputs are our own allocations, which end on a whole word

    @property
    def device(self) -> Device:
        return self.options.device

    def largest(self, count: Expr) -> int:
        """Of a count that grows with the sizes."""
        return count.evaluate({each.variable.name: each.high for each in self.options.sizes})

    def start(self, grid: ExprLike, threads: int = THREADS) -> tuple[KernelBuilder, Elements]:
        b = KernelBuilder(grid, threads, self.options.sizes)
        return b, Elements(b, self.inputs)

    def chained(self, kernels: Sequence[ir.Kernel]) -> list[ir.Kernel]:
        """Starts each kernel early, which saves over a microsecond a kernel."""
        return [replace(each, starts_early=self.device.has_early_launches) for each in kernels]


class Scheduled(NamedTuple):
    """Kernels that run in order. A parameter that is neither an input nor an output is scratch memory."""

    schedule: str
    reason: str
    kernels: list[ir.Kernel]
    alternatives: Sequence[list[ir.Kernel]] = ()  # each does the same work, and may be faster


def ceil_power_of_two(value: int) -> int:
    return 1 << max(0, value - 1).bit_length()


def floor_power_of_two(value: int) -> int:
    return 1 << max(1, value).bit_length() - 1
