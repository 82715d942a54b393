"""A user's own map as a program: `out[d] = in[map(d)]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel.device import H100, Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.analysis.proofs.frontends.maps import extents_of
from inbounds.indexing.errors import ArgumentError, ProofError, Source
from inbounds.indexing.expr import Expr
from inbounds.indexing.map import IndexingMap
from inbounds.indexing.syntax import parse_map
from inbounds.program import Program, choose_backend, load_cached
from inbounds.proving import Shape, prove_map, shape_text
from inbounds.runtime.backend import Executable
from inbounds.runtime.signature import Signature, Sizes, shape_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

_TYPES = {str(element): element for element in ElementType if element.runnable}


def compile_map(
    map: str | IndexingMap | Source, shape: Shape | Source, element_type: str = "f32",
    backend: str = "auto", *,
    checked: bool = False,
) -> Program:  # fmt: skip
    """A proved kernel that reads an array of `shape` through a map, and writes 0 where a guard fails.

    The map's sizes are launch arguments. A call takes those that `shape` does not give as `sizes={"n": 5}`.
    """
    text = map if isinstance(map, Source) else Source(str(map), "<map>")
    extents = shape if isinstance(shape, Source) else Source(shape_text(shape), "<shape>")
    compiler = choose_backend(backend, checked)
    if compiler is None:
        plan = plan_map(text, extents, element_type, H100)
        return Program("reference", _Evaluation(IndexingMap.parse(text), plan), lambda: plan)
    key = ("map", text.text, extents.text, element_type)
    return load_cached(key, lambda device, _: plan_map(text, extents, element_type, device), compiler)


def plan_map(text: Source, shape: Source, element_type: str, device: Device) -> Plan:
    from inbounds.emitters.schedules.copy import plan_copy

    element = element_named(element_type)
    if not (report := prove_map(text, shape, ["bounds"], None, None)):
        raise ProofError(f"the map is not proved to stay inside the shape:\n{report}")
    return plan_copy(*read_map(text, shape), element, device)


def read_map(text: Source, shape: Source) -> tuple[IndexingMap, tuple[Expr, ...]]:
    syntax = parse_map(text)
    m = IndexingMap.from_syntax(syntax)
    return m, tuple(node.value for node in extents_of(shape, syntax, m))


def element_named(name: str) -> ElementType:
    if name not in _TYPES:
        raise ArgumentError(f"unknown element type {name!r}; choose from {', '.join(_TYPES)}")
    return _TYPES[name]


class _Evaluation(Executable):
    def __init__(self, m: IndexingMap, plan: Plan) -> None:
        super().__init__(Signature(plan.parameters, plan.result, plan.sizes))
        self._map = m

    def run(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> list[NDArray[Any]]:
        import numpy as np

        m, (source,) = self._map, inputs
        out = np.zeros(shape_of(self.signature.outputs[0], sizes), source.dtype)
        lows = [m.domain.ranges[name].low.evaluate(sizes) for name in m.dimensions]
        point: list[Any] = [axis + low for axis, low in zip(list(np.indices(out.shape)), lows, strict=True)]
        used = {name: sizes[name] for name in m.sizes}
        inside = np.broadcast_to(m.contains(*point, **used), out.shape)
        if inside.any():
            out[inside] = source[m(*[axis[inside] for axis in point], **used)]
        return [out]
