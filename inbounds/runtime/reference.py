"""The reference backend: the NumPy evaluator, which shares no index code with the kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from inbounds.analysis.hlo.evaluator import evaluate
from inbounds.analysis.hlo.module import Module
from inbounds.analysis.hlo.opcodes import require_runnable
from inbounds.analysis.hlo.types import ArrayShape, Shape
from inbounds.analysis.kernel.plan import Array, Tree
from inbounds.indexing.expr import as_expr
from inbounds.runtime.backend import Executable
from inbounds.runtime.signature import Signature, Sizes, flattened, nested

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Evaluation(Executable):
    def __init__(self, module: Module) -> None:
        self._entry = entry = module.entry
        require_runnable(entry)
        parameters = tuple(_tree(parameter.name, parameter.shape) for parameter in entry.parameters)
        super().__init__(Signature(parameters, _tree(entry.root.name, entry.root.shape)))

    def run(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> list[NDArray[Any]]:
        result = evaluate(self._entry, nested(self.signature.parameters, iter(inputs)))
        return list(flattened([result]))


def _tree(name: str, shape: Shape) -> Tree:
    if isinstance(shape, ArrayShape):
        return Array(name, -1, shape.element, tuple(map(as_expr, shape.dimensions)))
    return tuple(_tree(name, part) for part in shape.parts)
