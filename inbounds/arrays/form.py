"""The one scatter that every array function is, and the program that runs it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.hlo.types import ElementType, Kind
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.indexing.errors import ArgumentError
from inbounds.program import Program, choose_backend, load_cached
from inbounds.runtime.frameworks import element_type, framework_of

OPCODES: Mapping[str, str] = {"set": "", "add": "add", "mul": "multiply", "min": "minimum", "max": "maximum"}
MOST_UPDATES = 2**31 - 1
_TUNED_BYTES = (
    1 << 27
)  # of updates. Kernels are tuned for one batch, so that no result depends on an earlier call.
_COUNT = "updates"


class DimensionNumbers(NamedTuple):
    """As in `jax.lax.ScatterDimensionNumbers`. The last axis of the indices holds an index's components."""

    update_window_dims: Sequence[int]
    inserted_window_dims: Sequence[int]
    scatter_dims_to_operand_dims: Sequence[int]
    operand_batching_dims: Sequence[int] = ()
    scatter_indices_batching_dims: Sequence[int] = ()


class Form(NamedTuple):
    """All of a scatter but its arrays. A missing operand is the identity, and missing updates are 1."""

    shape: tuple[int, ...]
    dtype: str  # of the result, by NumPy's name
    numbers: DimensionNumbers
    reduce: str
    indices_are_sorted: bool
    unique_indices: bool
    deterministic: bool

    def batch_axes(self, rank: int) -> list[int]:
        """The axes of updates of this rank that run along the indices."""
        return [axis for axis in range(rank) if axis not in self.numbers.update_window_dims]

    def has_components(self, indices: Any, updates: Any) -> bool:
        """Whether the indices have a last axis for an index's components. If there is one, they need not."""
        return updates is not None and len(indices.shape) > len(self.batch_axes(len(updates.shape)))


class _Given(NamedTuple):
    """An array's type and shape. None stands for the number of updates."""

    dtype: str
    shape: tuple[int | None, ...]

    def text(self, count: int) -> str:
        return f"{element_type(self.dtype)}[{','.join(str(count if n is None else n) for n in self.shape)}]"


def identity(reduce: str, element: ElementType) -> float:
    if reduce in ("min", "max"):
        return (-math.inf, math.inf)[reduce == "min"] if element.is_float else element.limits[reduce == "min"]
    return int(reduce == "mul")


def run(form: Form, operand: Any, indices: Any, updates: Any, backend: str) -> Any:
    arrays = [each for each in (operand, indices, updates) if each is not None]
    batch = [0] if updates is None else form.batch_axes(len(updates.shape))
    count = indices.shape[0] if indices.shape and batch else 0
    varies = count > 0 and 0 not in form.numbers.scatter_indices_batching_dims
    varies = varies and (
        updates is None or updates.shape[batch[0]] == count
    )  # or the shape check says why not
    given = (
        _given(operand, None),
        _given(indices, 0 if varies else None),
        _given(updates, batch[0] if varies else None),
    )
    return _program(form, given, backend)(*arrays)


def _given(array: Any, varying: int | None) -> _Given | None:
    if array is None:
        return None
    shape = tuple([None if axis == varying else int(size) for axis, size in enumerate(array.shape)])
    return _Given(framework_of(array).dtype_name(array), shape)


@lru_cache(maxsize=256)
def _program(form: Form, given: tuple[_Given | None, ...], backend: str) -> Program:
    chosen = choose_backend(backend)
    assert chosen is not None
    return load_cached((form, given), partial(_plan, form, given, backend), chosen)


def _plan(form: Form, given: tuple[_Given | None, ...], backend: str, device: Device, triton: bool) -> Plan:
    from inbounds.emitters.planner import Varying, plan_module

    element, present = element_type(form.dtype), [each for each in given if each]
    each_bytes = max(
        element.bytes * math.prod(n for n in each.shape if n) for each in present[bool(given[0]) :]
    )
    most = max(1, min(MOST_UPDATES, 2**40 // each_bytes))
    size = ir.Size(ir.IndexVariable(_COUNT, ElementType.U32), 1, most)
    varying = {
        k: Varying(each.shape.index(None), size) for k, each in enumerate(present) if None in each.shape
    }
    module = parse_hlo(_text(form, given, max(2, _TUNED_BYTES // each_bytes)))
    if (
        backend == "host" and element.bytes <= 8
    ):  # its threads run in order, so the simplest schedule is repeatable
        return plan_module(module, device, schedule="updates", varying=varying)
    return plan_module(module, device, deterministic=form.deterministic, varying=varying)


def _text(form: Form, given: Sequence[_Given | None], count: int) -> str:
    operand, indices, updates = given
    assert indices is not None
    element, result = element_type(form.dtype), _Given(form.dtype, form.shape).text(count)
    if not element_type(indices.dtype).is_integer:
        raise ArgumentError(f"indices must be integers, not {indices.dtype}")
    if element.is_complex and form.reduce in ("min", "max"):
        raise ArgumentError(f"complex numbers have no {form.reduce}")
    named = {"operand": operand, "indices": indices, "given": updates}
    present = [(name, each) for name, each in named.items() if each]
    lines = [
        f"{name} = {each.text(count)} parameter({number})" for number, (name, each) in enumerate(present)
    ]
    if not operand:
        lines += _splat("operand", result, element, identity(form.reduce, element))
    converted = _Given(form.dtype, (updates or indices).shape).text(count)
    lines += (
        [f"updates = {converted} convert(given)"] if updates else _splat("updates", converted, element, 1)
    )
    names = (
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
    )
    pairs = zip((*names, "scatter_indices_batching_dims"), form.numbers, strict=True)
    attributes = [f"{name}={{{','.join(map(str, axes))}}}" for name, axes in pairs]
    attributes += [
        f"{key}={str(getattr(form, key)).lower()}" for key in ("indices_are_sorted", "unique_indices")
    ]
    attributes += [
        f"index_vector_dim={len(indices.shape) - form.has_components(indices, updates)}",
        "to_apply=combine",
    ]
    lines.append(f"ROOT scatter = {result} scatter(operand, indices, updates), {', '.join(attributes)}")
    combiner = [f"old = {element}[] parameter(0)", f"new = {element}[] parameter(1)"]
    combiner += [f"combined = {element}[] {OPCODES[form.reduce]}(old, new)"] * (form.reduce != "set")
    return "\n".join(["HloModule scatter", "combine {", *combiner, "}", "ENTRY main {", *lines, "}"])


def _splat(name: str, shape: str, element: ElementType, value: float) -> list[str]:
    literal = {Kind.PRED: str(bool(value)).lower(), Kind.COMPLEX: f"({value}, 0)"}.get(element.kind, value)
    return [
        f"{name}_value = {element}[] constant({literal})",
        f"{name} = {shape} broadcast({name}_value), dimensions={{}}",
    ]
