"""Exact questions about a domain, answered by isl in a worker process.

Each function raises `worker.OutOfTimeError` if `seconds` pass first. This module does not import isl.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

from inbounds.indexing import worker
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Expr

DEFAULT_SECONDS = 10.0

Point = dict[str, int]


def find_point(
    domain: Domain, alternatives: Sequence[Sequence[Expr]] = ((),), *, seconds: float = DEFAULT_SECONDS
) -> Point | None:
    """A point of the domain, sizes included, at which all the expressions of some alternative are nonnegative.

    None is a proof that there is none, and rests on no simplifier rule where the problem is affine.
    Products and symbolic divisors are split on their operands' values, which ends if those are bounded.
    """
    point: Point | None = ask("isl_sets.find_point", domain, alternatives, seconds=seconds)
    return point


def ask(function: str, *arguments: object, seconds: float) -> Any:
    """Call `module.function` of this package in the worker. It goes by name so that only the worker loads isl."""
    return worker.call(_call_by_name, function, arguments, seconds=seconds)


def _call_by_name(function: str, arguments: tuple[object, ...]) -> Any:
    module, name = function.split(".")
    return getattr(importlib.import_module(f"inbounds.indexing.{module}"), name)(*arguments)
