"""Which fusions our kernels take: those that an option demands, and those that we run faster here."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

from inbounds.jitting import fusions, gains, jaxprs, primitives, translation
from inbounds.jitting.fusions import Fusion
from inbounds.jitting.jaxprs import Atom, Eqn
from inbounds.jitting.options import Options
from inbounds.jitting.passes import repeated_passes

SHARDED = "its arrays may be sharded, and a kernel runs on one device: use jax.shard_map"
_SMALL = "it is so small that a call out of XLA would cost more than it saves"
_ON_CPU = "XLA's code for a CPU is faster; backend='host' takes what a GPU would, at any size"

# Below this many elements a kernel takes about as long as its launch, which XLA makes cheaper.
_LEAST_ELEMENTS = 1 << 21
_LEAST_REREAD_BYTES = 1 << 25  # a smaller array is read again from the cache
_PLAIN = primitives.PRODUCERS | primitives.REDUCTIONS


@dataclass(frozen=True, slots=True)
class Target:
    """What JAX is compiling for."""

    platform: str | None  # None if there are several
    devices: int
    is_exported: bool

    @property
    def lowered_for(self) -> str:
        return self.platform or "cpu"


@dataclass(frozen=True, slots=True)
class Policy:
    options: Options
    target: Target

    @property
    def backend(self) -> str:
        return self.options.backend or ("cuda" if self.target.platform == "cuda" else "host")

    def requires(self, eqn: Eqn) -> bool:
        """Whether leaving it would break a promise."""
        if self.options.strict or not self.options.deterministic:
            return self.options.strict
        is_scatter = eqn.primitive.name in primitives.UNORDERED
        return is_scatter or translation.hides_a_scatter(eqn, self.target.lowered_for)

    def is_sharded(self, eqn: Eqn) -> bool:
        return self.target.devices > 1 and not jaxprs.mesh_of(eqn).are_all_axes_manual

    def reasons(
        self, eqns: Sequence[Eqn], results: Sequence[Atom], once: Container[Eqn] = ()
    ) -> dict[Fusion, str | None]:
        """A flat jaxpr's fusions, each with why it is left to XLA, or None if we take it."""
        if self.options.strict:
            return {fusions.alone(eqn): translation.why_not_whole(eqn) for eqn in eqns}
        found = fusions.fusions(eqns, results, once)
        reasons = {fusion: self._why_no_gain(fusion) for fusion in found}
        plain = {each for each, why in reasons.items() if why == gains.AS_FAST and each.name in _PLAIN}
        reasons |= dict.fromkeys(
            repeated_passes(found, plain, _LEAST_REREAD_BYTES if self._is_for_speed else 1)
        )
        ranks = {eqn.outvars[0].aval.ndim for eqn in eqns if _has_channels_first(eqn)}
        for fusion, why in reasons.items():
            is_required = why != translation.NOT_ON_ARRAYS and self.requires(fusion.head)
            reasons[fusion] = None if is_required else why or self._obstacle(fusion, ranks)
        return reasons

    @property
    def _is_for_speed(self) -> bool:
        """The backends without a GPU are asked for to try kernels out, at any size."""
        return self.options.backend not in ("host", "reference")

    def _why_no_gain(self, fusion: Fusion) -> str | None:
        if not all(map(jaxprs.is_array, [*fusion.head.invars, *fusion.head.outvars])):
            return translation.NOT_ON_ARRAYS
        work = gains.work_of(fusion)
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
