"""Checks a call's arguments once, and decides how arguments of that kind reach an executable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from inbounds.analysis.hlo.types import Kind
from inbounds.analysis.kernel.plan import Array
from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.backend import Executable, Run
from inbounds.runtime.frameworks import NUMPY, Framework, dtype_name, framework_of
from inbounds.runtime.overlap import require_apart
from inbounds.runtime.signature import Signature, Sizes, mismatch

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
        found, wanted = framework_of(argument).dtype_name(argument), dtype_name(array.type)
        if found != wanted:
            raise mismatch(number, array, f"type {found}, not {wanted}")
    return signature.sizes_of([tuple(argument.shape) for argument in arguments], given)


def prepare(executable: Executable, arguments: Sequence[Any], sizes: Sizes) -> Run:
    """How to run on any arrays with these ones' classes, types, shapes and devices, which have been checked.

    Outputs are of the kind and on the device of the first input that is traced, or else is on a GPU, or else
    is not NumPy's.
    """
    frameworks = [framework_of(argument) for argument in arguments]
    places = [(each, each.device(argument)) for each, argument in zip(frameworks, arguments, strict=True)]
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

    def through_numpy(inputs: Sequence[Any]) -> list[Any]:
        values = [each.to_numpy(array) for each, array in zip(frameworks, inputs, strict=True)]
        outputs = [home.from_numpy(output, device) for output in executable.run(values, sizes)]
        return [home.assign(inputs[donations[k]], x) if k in donations else x for k, x in enumerate(outputs)]

    def after_moving(inputs: Sequence[Any]) -> Sequence[Any]:
        assert direct is not None
        moved = {n: home.from_numpy(each.to_numpy(inputs[n]), device) for n, each in strangers.items()}
        return direct([moved.get(n, array) for n, array in enumerate(inputs)])

    def unless_overlapping(inputs: Sequence[Any]) -> Sequence[Any]:
        require_apart(frameworks, inputs, donations.values())
        return run(inputs)

    can_be_direct = device is None or executable.signature.has_whole_bytes
    direct = home.direct(executable, device, sizes) if can_be_direct else None
    run = through_numpy if direct is None else after_moving if strangers else direct
    return unless_overlapping if donations and home.is_mutable else run


def _precedence(place: tuple[Framework, Any]) -> tuple[bool, bool, bool]:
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
