"""Exact questions about a domain, answered by isl in a worker process.

Each function raises `worker.OutOfTimeError` if `seconds` pass first. The answers are computed in `isl_sets`.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

from inbounds.indexing import worker
from inbounds.indexing.bounds import INFINITY, End
from inbounds.indexing.domain import Domain, Graph, Point
from inbounds.indexing.expr import Expr

DEFAULT_SECONDS = 10.0


def find_point(
    domain: Domain, alternatives: Sequence[Sequence[Expr]] = ((),), *, seconds: float = DEFAULT_SECONDS
) -> Point | None:
    """A point of the domain, sizes included, where all expressions of some alternative are nonnegative.

    None is a proof that there is none, and rests on no simplifier rule where the problem is affine.
    Products and symbolic divisors are split on their operands' values, which ends if those are bounded.
    """
    point: Point | None = _ask("find_point", domain, alternatives, seconds=seconds)
    return point


def greatest(domain: Domain, expr: Expr, *, seconds: float) -> End:
    """The maximum of an expression on a domain that is not empty."""
    found = _ask("greatest", domain, expr, seconds=seconds)
    return INFINITY if found is None else found


def find_unmatched(
    graph: Graph, others: Sequence[Graph], shared: Sequence[str], *, seconds: float
) -> tuple[Point, tuple[int, ...]] | None:
    """Values of the shared names, and a result that `graph` gives there and no point of `others` does."""
    values: list[int] | None = _ask("find_unmatched", graph, others, shared, seconds=seconds)
    return None if values is None else (dict(zip(shared, values, strict=False)), tuple(values[len(shared) :]))


def to_map(graph: Graph, parameters: Sequence[str], dimensions: Sequence[str], *, seconds: float) -> Any:
    """An `islpy.Map` in this process. Variables that are not named here are existential."""
    import islpy

    made = islpy.Map(_ask("map_text", graph, parameters, dimensions, seconds=seconds))
    # Names are set afterwards because isl's parser takes neither its keywords nor letters outside ASCII.
    for kind, names in ((islpy.dim_type.param, parameters), (islpy.dim_type.in_, dimensions)):
        for position, name in enumerate(names):
            made = made.set_dim_name(kind, position, name)
    return made


def _ask(question: str, *arguments: object, seconds: float) -> Any:
    return worker.call(_answer, question, arguments, seconds=seconds)


def _answer(question: str, arguments: tuple[object, ...]) -> Any:
    """A question goes by name so that only the worker imports isl."""
    return getattr(importlib.import_module("inbounds.indexing.isl_sets"), question)(*arguments)
