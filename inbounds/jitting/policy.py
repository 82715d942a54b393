"""Which fusions our kernels take. A fusion is left to XLA unless we are known to run its kind faster."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from inbounds.arrays.recipes import graph_of
from inbounds.jitting import jaxprs, primitives
from inbounds.jitting.fusions import Fusion
from inbounds.jitting.jaxprs import Eqn
from inbounds.jitting.options import Options
from inbounds.runtime import triton

SHARDED = "its arrays may be sharded, and a kernel runs on one device: use jax.shard_map"
AS_FAST = "XLA's fusion is as fast"
NOT_ON_ARRAYS = "it is not an op on arrays of known shapes in the device's memory"
_SMALL = "it is so small that a call out of XLA would cost more than it saves"
_ON_CPU = "XLA's code for a CPU is faster; backend='host' takes what a GPU would, at any size"

# Below this many elements a kernel takes about as long as its launch, which XLA makes cheaper.
_LEAST_ELEMENTS = 1 << 21
# An update costs XLA at least this many plain ones if many threads meet in a table of a few cache lines, or
# if its type has no atomic of its own.
_SLOW_UPDATE, _CONTENDED_BYTES, _ATOMIC_BYTES = 32, 1 << 12, 4
_LONG_ROW = 1024  # which the threads of a block search together
_FEW_ROWS = 64  # a product of no more is bound by reading its weights


@dataclass(frozen=True, slots=True)
class Target:
    """What JAX is compiling for."""

    platform: str | None  # None if there are several
    devices: int
    is_exported: bool


@dataclass(frozen=True, slots=True)
class Policy:
    options: Options
    target: Target

    @property
    def backend(self) -> str:
        return self.options.backend or ("cuda" if self.target.platform == "cuda" else "host")

    def requires(self, eqn: Eqn) -> bool:
        """Whether leaving it would break a promise."""
        return self.options.strict or (
            self.options.deterministic and eqn.primitive.name in primitives.UNORDERED
        )

    def is_sharded(self, eqn: Eqn) -> bool:
        return self.target.devices > 1 and not jaxprs.mesh_of(eqn).are_all_axes_manual

    def why_left(self, fusion: Fusion) -> str | None:
        head = fusion.head
        if not all(map(jaxprs.is_array, [*head.invars, *head.outvars])):
            return NOT_ON_ARRAYS
        if self.requires(head):
            return None
        work = _RULES.get(fusion.name, _without_a_rule)(fusion)
        if isinstance(work, str):
            return work
        if not all(jaxprs.has_whole_bytes(each) for each in (*fusion.inputs, *head.outvars)):
            return "XLA cannot hand us arrays of less than a byte an element"
        return self._why_left_here(head) or (_SMALL if work < self._least_elements else None)

    @property
    def _least_elements(self) -> int:
        """A backend other than the GPU's is asked for to check kernels, and not for its speed."""
        return 1 if self.options.backend in ("host", "reference") else _LEAST_ELEMENTS

    def _why_left_here(self, eqn: Eqn) -> str | None:
        if self.target.is_exported:
            return "an exported function must run in other processes"
        if getattr(eqn.ctx, "compute_type", None):
            return "it is to be computed on another device"
        if self.is_sharded(eqn):
            return SHARDED
        if self.options.backend in ("host", "reference") or self.target.platform == "cuda":
            return None
        return _ON_CPU if self.target.platform == "cpu" else "our kernels are for NVIDIA's GPUs"


def _without_a_rule(fusion: Fusion) -> str:
    known = primitives.PRODUCERS | primitives.REDUCTIONS | primitives.WINDOWS | primitives.IN_PLACE
    return AS_FAST if fusion.name in known else "we have no kernel of its own for it"


def _scatter(fusion: Fusion) -> int | str:
    table, _, updates = fusion.head.invars
    numbers, shape = fusion.head.params["dimension_numbers"], table.aval.shape
    indexed = {*numbers.inserted_window_dims, *numbers.operand_batching_dims}
    axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    if axes and axes[-1] in numbers.inserted_window_dims and not indexed.issuperset(axes):
        return "XLA is as fast at a scatter into columns"
    is_contended = jaxprs.bytes_of(table) <= _CONTENDED_BYTES
    has_atomic = table.aval.dtype.itemsize >= _ATOMIC_BYTES or fusion.name == "scatter"
    return jaxprs.size_of(updates) * (1 if has_atomic and not is_contended else _SLOW_UPDATE)


def _search(fusion: Fusion) -> int | str:
    operand, (axis,) = fusion.head.invars[0], fusion.head.params["axes"]
    is_along_rows = axis == operand.aval.ndim - 1 and operand.aval.shape[axis] >= _LONG_ROW
    return jaxprs.size_of(operand) if is_along_rows else AS_FAST


def _dot(fusion: Fusion) -> int | str:
    """XLA writes quantized weights out in full if they have scales by group. Our tiles decode them."""
    operands = sorted(fusion.head.invars, key=jaxprs.size_of)
    (contracted, _), (batch, _) = fusion.head.params["dimension_numbers"]
    depth = math.prod(fusion.head.invars[0].aval.shape[axis] for axis in (*contracted, *batch))
    names = {eqn.primitive.name for eqn in fusion.eqns}
    is_decoded = {"mul", "reshape"} <= names and any(
        each.aval.dtype == "int8" and jaxprs.size_of(each) == jaxprs.size_of(operands[1])
        for each in fusion.inputs
    )
    if not is_decoded or operands[1].aval.dtype.name not in ("bfloat16", "float16"):
        return "it has nothing to fuse that XLA's own products do not"
    if jaxprs.size_of(operands[0]) > _FEW_ROWS * depth:
        return "its arithmetic outweighs its traffic, and cuBLAS is as fast at that"
    return jaxprs.size_of(operands[1]) if triton.installed() else "our products need the triton extra"


def _array_function(fusion: Fusion) -> int | str:
    """It runs on our kernels in any case. A region is better only if it spares an operand's traffic."""
    spared = sum(map(jaxprs.bytes_of, fusion.head.invars)) - sum(map(jaxprs.bytes_of, fusion.inputs))
    is_sorted_once = any(each.op == "prepared" for each in graph_of(fusion.head.params["recipe"]).nodes)
    return 0 if is_sorted_once else spared // fusion.head.outvars[0].aval.dtype.itemsize


# Each gives the number of elements that our kernel would work on, or why XLA is as good.
_RULES: Mapping[str, Callable[[Fusion], int | str]] = {
    **dict.fromkeys(primitives.SCATTERS, _scatter),
    **dict.fromkeys(primitives.SEARCHES, _search),
    **dict.fromkeys(primitives.SCANS | primitives.WINDOW_SCATTERS, lambda _: AS_FAST),
    primitives.ARRAY_FUNCTION: _array_function,
    primitives.DOT: _dot,
    primitives.CONVOLUTION: lambda _: "cuDNN is faster",
}
