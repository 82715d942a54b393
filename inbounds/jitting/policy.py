"""Which fusions our kernels take. A fusion is left to XLA unless we are known to run its kind faster."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass

from inbounds.arrays.recipes import graph_of
from inbounds.jitting import jaxprs, primitives
from inbounds.jitting.fusions import Fusion
from inbounds.jitting.jaxprs import Eqn
from inbounds.jitting.options import Options
from inbounds.jitting.passes import repeated_passes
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
_LONG_ROW = 1024  # on which the threads of a block work together
# A smaller array is read again from the cache.
_LEAST_REREAD_BYTES = 1 << 25
_PLAIN = primitives.PRODUCERS | primitives.REDUCTIONS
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

    def reasons(self, fusions: Sequence[Fusion]) -> dict[Fusion, str | None]:
        """Why each fusion of one jaxpr is left to XLA, or None if we take it."""
        gains = {fusion: self._why_no_gain(fusion) for fusion in fusions}
        plain = {each for each, why in gains.items() if why == AS_FAST and each.name in _PLAIN}
        least_bytes = _LEAST_REREAD_BYTES if self._is_for_speed else 1
        gains |= dict.fromkeys(repeated_passes(fusions, plain, least_bytes))
        ranks = {each.head.outvars[0].aval.ndim for each in fusions if _has_channels_first(each.head)}
        return {
            fusion: why if self.requires(fusion.head) else why or self._obstacle(fusion, ranks)
            for fusion, why in gains.items()
        }

    @property
    def _is_for_speed(self) -> bool:
        """The backends without a GPU are asked for to try kernels out, at any size."""
        return self.options.backend not in ("host", "reference")

    def _why_no_gain(self, fusion: Fusion) -> str | None:
        if not all(map(jaxprs.is_array, [*fusion.head.invars, *fusion.head.outvars])):
            return NOT_ON_ARRAYS
        if self.requires(fusion.head):
            return None
        work = _RULES.get(fusion.name, _without_a_rule)(fusion)
        if isinstance(work, str):
            return work
        return _SMALL if work < (_LEAST_ELEMENTS if self._is_for_speed else 1) else None

    def _obstacle(self, fusion: Fusion, transposed_ranks: Container[int]) -> str | None:
        """What keeps us from a fusion that we would run faster."""
        arrays = (*fusion.inputs, *fusion.head.outvars)
        if self.target.is_exported:
            return "an exported function must run in other processes"
        if getattr(fusion.head.ctx, "compute_type", None):
            return "it is to be computed on another device"
        if self.is_sharded(fusion.head):
            return SHARDED
        if self._is_for_speed and self.target.platform != "cuda":
            return _ON_CPU if self.target.platform == "cpu" else "our kernels are for NVIDIA's GPUs"
        if not all(map(jaxprs.has_whole_bytes, arrays)):
            return "XLA cannot hand us arrays of less than a byte an element"
        if any(each.aval.ndim in transposed_ranks for each in arrays):
            return "XLA keeps channels-first images transposed, and would turn them back for us"
        return None


def _has_channels_first(eqn: Eqn) -> bool:
    if eqn.primitive.name != primitives.CONVOLUTION:
        return False
    _, feature, *spatial = eqn.params["dimension_numbers"].out_spec
    return bool(feature < max(spatial, default=0))


def _without_a_rule(fusion: Fusion) -> str:
    known = primitives.PRODUCERS | primitives.REDUCTIONS | primitives.WINDOWS | primitives.IN_PLACE
    return AS_FAST if fusion.name in known else "we have no kernel of its own for it"


def _scatter(fusion: Fusion) -> int | str:
    table, _, updates = fusion.head.invars
    is_contended = jaxprs.bytes_of(table) <= _CONTENDED_BYTES
    has_atomic = table.aval.dtype.itemsize >= _ATOMIC_BYTES or fusion.name == "scatter"
    return jaxprs.size_of(updates) * (1 if has_atomic and not is_contended else _SLOW_UPDATE)


def _search(fusion: Fusion) -> int | str:
    operand, (axis,) = fusion.head.invars[0], fusion.head.params["axes"]
    is_along_rows = axis == operand.aval.ndim - 1 and operand.aval.shape[axis] >= _LONG_ROW
    return jaxprs.size_of(operand) if is_along_rows else AS_FAST


def _scan(fusion: Fusion) -> int | str:
    operand = fusion.head.invars[0]
    return jaxprs.size_of(operand) if operand.aval.shape[fusion.head.params["axis"]] >= _LONG_ROW else AS_FAST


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
    **dict.fromkeys(primitives.SCANS, _scan),
    **dict.fromkeys(primitives.WINDOW_SCATTERS, lambda fusion: jaxprs.size_of(fusion.head.outvars[0])),
    primitives.ARRAY_FUNCTION: _array_function,
    primitives.DOT: _dot,
    primitives.CONVOLUTION: lambda _: "cuDNN is faster",
}
