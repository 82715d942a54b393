"""A kernel's arguments as a contract sees them, and a contract to fill in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from inbounds.analysis.proofs.model.machine import IntType
from inbounds.indexing.errors import Span


@dataclass(frozen=True)
class Element:
    """What a pointer points to."""

    bytes: int
    word: IntType  # the type in which its first scalar is loaded
    is_integer: bool = False
    is_const: bool = False


@dataclass(frozen=True, eq=False)
class Argument:
    """A scalar that the kernel is passed, by itself or inside a struct."""

    name: str  # such as `n` or `p.sizes[0]`
    type: IntType  # of its bits, if it is no integer
    span: Span | None = None
    is_integer: bool = True
    choices: tuple[int, ...] = ()  # all the values of a bool or an enum
    element: Element | None = None  # if it is a pointer

    @property
    def limits(self) -> tuple[int, int]:
        return (0, 1) if self.choices == (0, 1) else (self.type.low, self.type.high)

    @property
    def is_member(self) -> bool:
        return not self.name.isidentifier()


def blank_contract(arguments: Sequence[Argument]) -> list[str]:
    """The lines of a contract, with `...` where only the host knows."""
    lines = ["<<<..., ...>>>"]
    for argument in arguments:
        if argument.element:
            lines.append(f"{argument.name}: {'in' if argument.element.is_const else 'inout'}[...]")
    names = [each.name for each in arguments if each.is_integer and not each.choices and "[" not in each.name]
    return [*lines, f"require ...  // on {', '.join(names)}, each at least 1 by default"] if names else lines
