"""The one walker over the kernel IR, and what each statement holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from inbounds.analysis.kernel import ir

Accessing = ir.Load | ir.Store | ir.Atomic | ir.CompareAndSwap
Waiting = ir.Barrier | ir.Shuffle | ir.Vote


def blocks(statement: ir.Statement) -> tuple[ir.Block, ...]:
    """The blocks directly inside a statement."""
    match statement:
        case ir.If():
            return statement.then, statement.otherwise
        case ir.For() | ir.CompareAndSwap():
            return (statement.body,)
        case ir.Dot():
            return statement.left, statement.right
    return ()


def with_blocks(statement: ir.Statement, rewrite: Callable[[ir.Block], ir.Block]) -> ir.Statement:
    """The statement, with each block directly inside it rewritten."""
    match statement:
        case ir.If():
            return replace(statement, then=rewrite(statement.then), otherwise=rewrite(statement.otherwise))
        case ir.For() | ir.CompareAndSwap():
            return replace(statement, body=rewrite(statement.body))
        case ir.Dot():
            return replace(statement, left=rewrite(statement.left), right=rewrite(statement.right))
    return statement


def statements(block: ir.Block) -> Iterator[ir.Statement]:
    """Every statement at any depth, in the order of the text."""
    for statement in block.statements:
        yield statement
        for inner in blocks(statement):
            yield from statements(inner)


def accesses(block: ir.Block) -> Iterator[Accessing]:
    return (statement for statement in statements(block) if isinstance(statement, Accessing))


def written(kernel: ir.Kernel) -> frozenset[ir.Buffer]:
    return frozenset(each.access.buffer for each in accesses(kernel.body) if not isinstance(each, ir.Load))
