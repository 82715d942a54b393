"""The launch that most kernels share: one thread for each of some number of items."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import MAX_BLOCKS
from inbounds.emitters.builder import KernelBuilder, below
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.schedules.job import THREADS, Job
from inbounds.indexing.expr import Expr, ExprLike, as_expr, ceildiv


def start_flat(job: Job, items: ExprLike, threads: int = THREADS) -> tuple[KernelBuilder, Elements]:
    """A kernel with a thread per item, as far as a grid can be that large."""
    count = as_expr(items).as_int
    if count is None:
        return job.start(ceildiv(items, threads), threads)
    threads = min(threads, -(-count // ir.WARP) * ir.WARP)
    return job.start(min(-(-count // threads), MAX_BLOCKS), threads)


@contextmanager
def each_item(b: KernelBuilder, items: ExprLike, name: str = "i") -> Iterator[Expr]:
    """The thread's item, in a kernel from `start_flat`. Threads past the last item do nothing."""
    grid, count = b.grid.as_int, as_expr(items).as_int
    per_round = (grid or 0) * b.threads
    with b.loop(-(-count // per_round) if count and per_round else 1, "round") as round_number:
        item = b.step(round_number * per_round + b.block * b.threads + b.thread, name)
        with b.when(below(item, items)):
            yield item


@contextmanager
def each_of_block(b: KernelBuilder, items: ExprLike, name: str, team: int = 1) -> Iterator[Expr]:
    """Shares some items out among the block's threads, or among its teams of consecutive threads."""
    teams = b.threads // team
    with b.loop(ceildiv(items, teams), "iteration") as iteration:
        item = b.step(iteration * teams + b.thread // team, name)
        with b.when(below(item, items)):
            yield item
