"""What the array functions need of each kind of array.

`torch.compile` traces this and its callers, so they stay plain: PyTorch 2.6 knows no `int | float`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from inbounds.runtime.frameworks import NUMPY, framework_of

Array = Any


def is_from(module: str, name: str, array: object) -> bool:
    return module in sys.modules and isinstance(array, getattr(sys.modules[module], name))


def is_torch(array: object) -> bool:
    return is_from("torch", "Tensor", array)


def is_jax(array: object) -> bool:
    # torch.compile cannot trace JAX's own `isinstance` on a tensor.
    return not is_torch(array) and is_from("jax", "Array", array)


def call(
    name: str, options: tuple[Any, ...], arrays: Sequence[Array], given: tuple[int, ...] = (),
    deterministic: bool = False, in_place: bool = False,
) -> Sequence[Array]:  # fmt: skip
    """Runs a function of `recipes`, on arrays of one kind. In place, the first array takes the result."""
    if is_torch(arrays[0]):
        import inbounds.arrays.torch_ops as torch_ops

        return torch_ops.call(name, options, arrays, given, deterministic, in_place)
    if is_jax(arrays[0]):
        from inbounds.arrays import jax_ops

        return jax_ops.call(name, options, arrays, given, deterministic, in_place)
    from inbounds.arrays import recipes, running

    graph = recipes.graph_of((name, options, tuple([(each.dtype.name, each.ndim) for each in arrays])))
    return running.run(graph, arrays, given, deterministic, (0,) * in_place)


class Request(NamedTuple):
    """The arguments of `call`."""

    name: str
    options: tuple[Any, ...]
    arrays: Sequence[Array]
    given: tuple[int, ...]
    deterministic: bool
    in_place: bool


def call_checked_once(describe: Callable[..., Request], arrays: tuple[Array, ...], *constants: Any) -> Array:
    """The result of `describe(*arrays, *constants)`, which checks the arguments and reads no array's values.

    For tensors like those of an earlier call, the kernels are launched at once.
    """
    torch = sys.modules.get("torch")
    if torch is not None and not torch.compiler.is_compiling():
        short_path = getattr(sys.modules.get("inbounds.arrays.torch_ops"), "short_path", None)
        if short_path is not None:
            return short_path(describe, arrays, constants)
    return call(*describe(*arrays, *constants))[0]


def as_arrays(*arrays: Array | None) -> Sequence[Array]:
    """Lists and NumPy's arrays become the kind that the others are. None stays."""
    torch = sys.modules.get("torch")
    tensors = [each for each in arrays if isinstance(each, torch.Tensor)] if torch else []
    if len(tensors) == len(arrays):
        return arrays
    if torch and tensors:
        return [
            x if x is None or is_torch(x) else torch.as_tensor(x, device=tensors[0].device) for x in arrays
        ]
    home = next((each for each in arrays if framework_of(each) is not NUMPY), None)
    import numpy as np

    namespace = np if home is None else sys.modules["jax.numpy" if is_jax(home) else "cupy"]

    def converted(array: Array) -> Array:
        if is_jax(home) and framework_of(array) is NUMPY and (array := np.asarray(array)).dtype.kind in "iu":
            limits = np.iinfo(sys.modules["jax"].dtypes.canonicalize_dtype(array.dtype))
            array = array.clip(limits.min, limits.max)  # JAX would wrap an index that is far outside
        return namespace.asarray(array)

    return [x if x is None or (home is not None and type(x) is type(home)) else converted(x) for x in arrays]


def has_lasting_strides(array: Array) -> bool:
    """Whether it is a tensor that no tracer watches. A trace may be run again on other strides."""
    if not is_torch(array) or sys.modules["torch"].compiler.is_compiling():
        return False
    from inbounds.arrays.torch_autograd import is_plain

    return is_plain([array])


def dtype_of(array: Array) -> str:
    """NumPy's name for it."""
    return str(array.dtype).replace("torch.", "") if is_torch(array) else str(array.dtype.name)


def cast(array: Array, dtype: str) -> Array:
    if dtype_of(array) == dtype:
        return array
    return array.to(getattr(sys.modules["torch"], dtype)) if is_torch(array) else array.astype(dtype)
