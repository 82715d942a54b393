"""The reference backend: the NumPy evaluator, which shares no index code with the kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from inbounds.analysis.hlo.evaluator import evaluate
from inbounds.analysis.hlo.module import Module
from inbounds.analysis.hlo.opcodes import require_runnable
from inbounds.analysis.hlo.size_classes import with_sizes
from inbounds.runtime.backend import Executable
from inbounds.runtime.signature import Signature, Sizes, flattened, nested

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Evaluation(Executable):
    def __init__(self, module: Module, donations: Mapping[int, int]) -> None:
        require_runnable(module.entry)
        super().__init__(Signature.of(module))
        self._module, self.donations = module, donations

    def run(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> list[NDArray[Any]]:
        entry = with_sizes(self._module, sizes).entry
        outputs = flattened([evaluate(entry, nested(self.signature.parameters, iter(inputs)))])
        # An output may be a view of a donated input, which is about to be overwritten.
        return [each.copy() if self.donations else each for each in outputs]
