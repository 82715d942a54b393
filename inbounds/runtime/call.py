"""Checks a call's arguments once, and decides how arguments of that kind reach an executable."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from inbounds.analysis.hlo.types import Kind
from inbounds.analysis.kernel.plan import Array
from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.backend import Executable, Run, RunAt
from inbounds.runtime.frameworks import NUMPY, Framework, dtype_name, framework_of, numpy_name
from inbounds.runtime.overlap import require_apart
from inbounds.runtime.signature import Signature, Sizes, mismatch

Place = tuple[Framework, Any]  # an array's framework and device

_SCALAR_KINDS = {
    bool: {Kind.PRED},
    int: {Kind.SIGNED, Kind.UNSIGNED, Kind.FLOAT, Kind.COMPLEX},
    float: {Kind.FLOAT, Kind.COMPLEX},
    complex: {Kind.COMPLEX},
}


def as_arrays(signature: Signature, arguments: Sequence[Any]) -> list[Any]:
    """One array for each input: tuples are flattened, and Python's numbers take their parameters' types."""
    flat = signature.flatten(arguments)
    return [_as_array(number, *pair) for number, pair in enumerate(zip(flat, signature.inputs, strict=True))]


def check_arguments(signature: Signature, arguments: Sequence[Any], given: Sizes) -> Sizes:
    """Checks the arrays' types and shapes, and gives the value of every size."""
    for number, (argument, array) in enumerate(zip(arguments, signature.inputs, strict=True)):
        found, wanted = numpy_name(argument.dtype), dtype_name(array.type)
        if found != wanted:
            raise mismatch(number, array, f"type {found}, not {wanted}")
    return signature.sizes_of([tuple(argument.shape) for argument in arguments], given)


def places_of(arguments: Sequence[Any]) -> tuple[Place, ...]:
    return tuple([(home := framework_of(each), home.device(each)) for each in arguments])


def prepare(executable: Executable, places: Sequence[Place]) -> RunAt:
    """How to run on arrays that lie in these places, and whose types and shapes have been checked.

    Outputs are of the kind and on the device of the first input that is traced, or else is on a GPU, or else
    is not NumPy's.
    """
    frameworks = [each for each, _ in places]
    if len(gpus := {each.gpu(device) for each, device in places} - {None}) > 1:
        raise ArgumentError(f"the arrays must be on one GPU, but are on GPUs {sorted(map(str, gpus))}")
    home, device = min(places, key=_precedence, default=(NUMPY, "cpu"))
    strangers = {
        number: each
        for number, (each, at) in enumerate(places)
        if each is not home or (device is not None and at != device)
    }
    donations = executable.donations
    if home.is_mutable and (misplaced := strangers.keys() & donations.values()):
        raise ArgumentError(f"argument {min(misplaced)} is updated in place, so it must lie with the others")

    def through_numpy(sizes: Sizes, inputs: Sequence[Any]) -> list[Any]:
        values = [each.to_numpy(array) for each, array in zip(frameworks, inputs, strict=True)]
        outputs = [home.from_numpy(output, device) for output in executable.run(values, sizes)]
        return [home.assign(inputs[donations[k]], x) if k in donations else x for k, x in enumerate(outputs)]

    def after_moving(run: Run, inputs: Sequence[Any]) -> Sequence[Any]:
        moved = {n: home.from_numpy(each.to_numpy(inputs[n]), device) for n, each in strangers.items()}
        return run([moved.get(n, array) for n, array in enumerate(inputs)])

    def unless_overlapping(run: Run, inputs: Sequence[Any]) -> Sequence[Any]:
        require_apart(frameworks, inputs, donations.values())
        return run(inputs)

    def run_at(sizes: Sizes) -> Run:
        run = direct(sizes) if direct else partial(through_numpy, sizes)
        if direct and strangers:
            run = partial(after_moving, run)
        return partial(unless_overlapping, run) if donations and home.is_mutable else run

    can_be_direct = device is None or executable.signature.has_whole_bytes
    direct = home.direct(executable, device) if can_be_direct else None
    return run_at


def _precedence(place: Place) -> tuple[bool, bool, bool]:
    framework, device = place
    return device is not None, framework.gpu(device) is None, framework is NUMPY


def _as_array(number: int, argument: Any, array: Array) -> Any:
    import numpy as np

    if framework_of(argument) is not NUMPY:
        return argument
    if isinstance(argument, np.ndarray | np.generic):
        return np.asarray(argument)
    if array.shape or array.type.kind not in _SCALAR_KINDS.get(type(argument), ()):
        raise mismatch(number, array, f"type {type(argument).__name__}")
    if array.type.is_integer and not array.type.limits[0] <= argument <= array.type.limits[1]:
        raise mismatch(number, array, "a value that does not fit")
    return np.array(argument, array.type.dtype)
