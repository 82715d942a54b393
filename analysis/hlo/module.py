"""Modules, computations and instructions: an immutable graph whose nodes compare by identity."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from inbounds.analysis.hlo.sizes import Dimension
from inbounds.analysis.hlo.types import ArrayShape, Shape
from inbounds.indexing.errors import InboundsError, ShapeError, Span

_Node = TypeVar("_Node")
_Error = TypeVar("_Error", bound=InboundsError)


class Slice(NamedTuple):
    start: Dimension
    limit: Dimension
    stride: int = 1


class Padding(NamedTuple):
    low: int
    high: int
    interior: int = 0


class WindowDimension(NamedTuple):
    size: int
    stride: int = 1
    pad_low: int = 0
    pad_high: int = 0
    base_dilation: int = 1
    window_dilation: int = 1
    reversed: bool = False


class ConvolutionLabels(NamedTuple):
    """Which dimension of the input, the kernel and the output plays each role."""

    input_batch: int
    input_feature: int
    input_spatial: tuple[int, ...]
    kernel_input_feature: int
    kernel_output_feature: int
    kernel_spatial: tuple[int, ...]
    output_batch: int
    output_feature: int
    output_spatial: tuple[int, ...]


@dataclass(frozen=True)
class Deferred:
    """An attribute that is computed when first read, so that parsing need not import NumPy or ml_dtypes."""

    compute: Callable[[], Any]

    @cached_property
    def value(self) -> Any:
        return self.compute()


class Attributes(Mapping[str, Any]):
    """An instruction's attributes, read-only."""

    __slots__ = ("_entries",)

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries = dict(entries)

    def __getitem__(self, name: str) -> Any:
        entry = self._entries[name]
        return entry.value if type(entry) is Deferred else entry

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(dict(self))


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Instruction:
    """One op applied to operands. Build one with `build.make`, which checks it."""

    name: str
    opcode: str
    shape: Shape
    operands: tuple[Instruction, ...]
    attributes: Mapping[str, Any]
    span: Span | None = None

    @property
    def array(self) -> ArrayShape:
        """The shape, which must not be a tuple."""
        if not isinstance(self.shape, ArrayShape):
            raise self.error(ShapeError, f"expected an array, but the shape is {self.shape}")
        return self.shape

    @property
    def called(self) -> tuple[Computation, ...]:
        """The computations that the attributes name."""
        values = (self.attributes[name] for name in self.attributes if name != "literal")
        groups = (value if type(value) is tuple else (value,) for value in values)
        return tuple(value for group in groups for value in group if isinstance(value, Computation))

    def error(self, kind: type[_Error], message: str) -> _Error:
        """An error that points at this instruction."""
        return kind(message, self.span, self.name)

    def __repr__(self) -> str:
        return f"<{self.name} = {self.shape} {self.opcode}({', '.join(o.name for o in self.operands)})>"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Computation:
    """A function. Operands come before their users, and instructions that the root never reads are kept."""

    name: str
    instructions: tuple[Instruction, ...]
    root: Instruction
    parameters: tuple[Instruction, ...]

    @classmethod
    def from_root(cls, name: str, root: Instruction, parameters: Sequence[Instruction]) -> Computation:
        """The computation of `parameters`, given by number, and of all that `root` reads."""
        return cls(name, post_order([*parameters, root], lambda node: node.operands), root, tuple(parameters))

    @property
    def called(self) -> tuple[Computation, ...]:
        return tuple(callee for instruction in self.instructions for callee in instruction.called)

    def __repr__(self) -> str:
        return f"<computation {self.name}: {len(self.instructions)} instructions>"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Module:
    """A program. A computation comes before those that call it."""

    name: str
    computations: tuple[Computation, ...]
    entry: Computation

    @classmethod
    def from_entry(cls, name: str, entry: Computation) -> Module:
        """The module of `entry` and all that it calls."""
        return cls(name, post_order([entry], lambda node: node.called), entry)

    def __str__(self) -> str:
        from inbounds.analysis.hlo.printer import print_hlo

        return print_hlo(self)

    def __repr__(self) -> str:
        return f"<module {self.name}: {len(self.computations)} computations>"


def post_order(roots: Iterable[_Node], children: Callable[[_Node], Iterable[_Node]]) -> tuple[_Node, ...]:
    """Every node that `roots` reach, once, with children first unless they close a cycle."""
    order: list[_Node] = []
    seen: set[_Node] = set()
    path: list[_Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                pending.append(iter(children(node)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return tuple(order)
