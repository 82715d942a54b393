"""A group of nodes that one schedule computes."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from inbounds.analysis.hlo.module import Instruction


class Kind(Enum):
    LOOP = "loop"
    REDUCTION = "reduction"
    DOT = "dot"
    SCATTER = "scatter"
    SCAN = "scan"
    SORT = "sort"
    UPDATE = "update"  # a dynamic-update-slice that writes only its window
    STEP = "step"  # control flow, or an opaque op: no kernel of its own


class Crossing(NamedTuple):
    """A column reduction that a group of rows begins, and a later group finishes."""

    op: Instruction
    height: int  # of a band of rows
    partials: list[Instruction]  # each band's totals, for each of the op's results


@dataclass(eq=False)
class Group:
    """Filled in while the graph is partitioned, and only read afterwards."""

    kind: Kind
    head: Instruction  # the node that started the group, and the last of its members to run
    cut: str  # why the head is written to memory
    roots: list[Instruction] = field(default_factory=list)  # the arrays that it writes
    folds: list[Instruction] = field(default_factory=list)  # what its threads share, last first
    members: dict[Instruction, None] = field(default_factory=dict)  # last first
    inputs: dict[Instruction, None] = field(default_factory=dict)  # the arrays that it reads from memory
    crossing: Crossing | None = None
