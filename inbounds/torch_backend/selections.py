"""Estimates of sizes that depend on data, such as the number of edges that a mask keeps.

PyTorch has no example of such a size. We expect a selection to keep all that it chooses from. An estimate
only decides who runs an op, and never what it computes.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

# Each chooses among the elements of its last tensor operand. Only an index that is a mask makes a new size.
_SELECTIONS = frozenset({
    aten.index.Tensor, aten.nonzero.default, aten.masked_select.default, aten._unique2.default,
    aten.unique_consecutive.default,
})  # fmt: skip

_ESTIMATES: ContextVar[dict[object, object] | None] = ContextVar("estimates", default=None)  # by symbol


@contextmanager
def estimating(graph: Any) -> Iterator[None]:
    """Inside it, `estimated` has an estimate for each of this graph's selections."""
    token = _ESTIMATES.set(estimates := dict[object, object]())
    try:
        for node in graph.nodes:
            if node.target in _SELECTIONS and (symbols := _symbols(node.meta.get("val"))):
                operands = [each.meta["val"] for each in node.all_input_nodes]
                count = estimated(operands[-1].numel())
                formula = count.node.expr if isinstance(count, torch.SymInt) else count
                for symbol in symbols - _symbols(operands):
                    estimates.setdefault(symbol, formula)
        yield
    finally:
        _ESTIMATES.reset(token)


def estimated(size: Any) -> Any:
    """The size, with an estimate in place of each selection's count, unless that leaves no positive size."""
    estimates = _ESTIMATES.get()
    if not estimates or not isinstance(size, torch.SymInt) or size.node.hint is not None:
        return size
    with suppress(ArithmeticError, AssertionError):  # as when it divides by the number that a mask drops
        estimate = size.node.shape_env.create_symintnode(size.node.expr.subs(estimates), hint=None)
        hint = estimate.node.hint if isinstance(estimate, torch.SymInt) else estimate
        if hint is None or hint > 0:
            return estimate
    return size


def _symbols(values: Any) -> set[object]:
    return set(free_unbacked_symbols(tree_leaves(values)))
