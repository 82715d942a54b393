"""Finds the loops and the nesting in a function's graph of blocks.

Each block is placed in one of two ways. One that a single jump reaches stands where that jump is. Any other
follows the code that holds all the jumps to it, which so become breaks out of that code.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from inbounds.analysis.llvm import ir


@dataclass(frozen=True)
class Flow:
    entry: str
    loops: Mapping[str, frozenset[str]]  # the blocks of each loop, by its header
    after_block: Mapping[str, Sequence[str]]  # what follows a block and those that stand in it, in order
    after_loop: Mapping[str, Sequence[str]]  # what follows a loop, by its header
    rank: Mapping[str, int]  # only the jump that repeats a loop goes to a block of no higher rank
    crossing: frozenset[str]  # phis, and the registers that are defined in one block and used in another


def flow_of(function: ir.Function) -> Flow | None:
    """None if a jump enters a loop elsewhere than at its header, as only `goto` and `switch` can."""
    order = _reverse_postorder(function)
    rank = {label: place for place, label in enumerate(order)}
    sources: dict[str, list[str]] = defaultdict(list)
    for label in order:
        for target in dict.fromkeys(function.blocks[label].terminator.labels):
            sources[target].append(label)
    forward = {label: [each for each in sources[label] if rank[each] < rank[label]] for label in order}

    loops = {}
    for header in order:
        if latches := [each for each in sources[header] if rank[each] >= rank[header]]:
            loops[header] = _reaching(latches, header, sources)
            if order[0] in loops[header]:
                return None

    dominator: dict[str, str] = {}
    after_block: dict[str, list[str]] = defaultdict(list)
    after_loop: dict[str, list[str]] = defaultdict(list)
    for label in order[1:]:
        dominator[label] = parent = _common_dominator(forward[label], dominator, rank)
        left = [header for header, blocks in loops.items() if parent in blocks and label not in blocks]
        if left:
            after_loop[left[0]].append(label)  # the outermost
        elif len(forward[label]) > 1:
            after_block[parent].append(label)
    return Flow(order[0], loops, dict(after_block), dict(after_loop), rank, frozenset(_crossing(function)))


def _reverse_postorder(function: ir.Function) -> list[str]:
    entry = next(iter(function.blocks))
    seen, finished = {entry}, []
    stack = [(entry, list(function.blocks[entry].terminator.labels))]
    while stack:
        label, targets = stack[-1]
        if not targets:
            finished.append(label)
            stack.pop()
        elif (target := targets.pop()) not in seen:  # the last first, so that the order is the source's
            seen.add(target)
            stack.append((target, list(function.blocks[target].terminator.labels)))
    return finished[::-1]


def _reaching(latches: list[str], header: str, sources: Mapping[str, list[str]]) -> frozenset[str]:
    """The blocks from which a latch is reached without passing the header."""
    found, waiting = {header}, list(latches)
    while waiting:
        if (label := waiting.pop()) not in found:
            found.add(label)
            waiting += sources.get(label, ())
    return frozenset(found)


def _common_dominator(labels: list[str], dominator: Mapping[str, str], rank: Mapping[str, int]) -> str:
    common = labels[0]
    for other in labels[1:]:
        while common != other:
            common, other = (
                (dominator[common], other) if rank[common] > rank[other] else (common, dominator[other])
            )
    return common


def _crossing(function: ir.Function) -> Iterator[str]:
    """The entry block runs once, so its registers need no such care."""
    blocks = list(function.blocks.values())
    home = {each.result: block.label for block in blocks[1:] for each in block.instructions if each.result}
    for block in blocks:
        for instruction in (*block.instructions, block.terminator):
            is_phi = instruction.opcode == "phi"
            if is_phi and instruction.result:
                yield instruction.result
            for place, operand in enumerate(instruction.operands):
                user = instruction.labels[place] if is_phi else block.label
                if isinstance(operand, ir.Register) and home.get(operand.name, user) != user:
                    yield operand.name
