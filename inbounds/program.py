"""From HLO text or a plan to something that can be called."""

from __future__ import annotations

import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache as once
from functools import cached_property, lru_cache, partial
from typing import Any

from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.hlo.size_classes import SizeClasses
from inbounds.analysis.kernel.device import H100, Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.building import Family, Options, build, cached_executable
from inbounds.indexing.errors import ArgumentError, BackendError, Source
from inbounds.runtime.backend import Backend, CompiledExecutable, Executable, Run
from inbounds.runtime.call import as_arrays, check_arguments, places_of, prepare
from inbounds.runtime.cuda import CudaBackend
from inbounds.runtime.frameworks import Torch, framework_of
from inbounds.runtime.host import HostBackend
from inbounds.runtime.memory import donations_of, scratch_bytes
from inbounds.runtime.signature import described
from inbounds.stablehlo import to_hlo

BACKENDS = ("auto", "cuda", "host", "reference")
# Text that fails this is static, and is not parsed if the cache has it.
_MAY_NAME_SIZES = re.compile(r"\b(?:pred|bf16|[sufc]\d\w*)\[[^]A-Za-z]*[A-Za-z]")

_MOST_PREPARED = 64  # pairs of a size class and the arrays' places


class Program:
    """A compiled program. Call it with one array for each parameter, from any thread.

    It takes NumPy, PyTorch, JAX or CuPy arrays, and returns the same kind. It writes only those donated.
    """

    def __init__(self, backend: str, executable: Executable, get_plan: Callable[[], Plan]) -> None:
        self.backend = backend
        self._executable, self._signature, self._get_plan = executable, executable.signature, get_plan
        self._latest: tuple[object, Run] | None = None
        self._prepare = lru_cache(maxsize=_MOST_PREPARED)(prepare)

    def __call__(self, *arguments: Any, sizes: Mapping[str, int] | None = None) -> Any:
        """`sizes` gives those of a plan's sizes that are no input's dimension."""
        # A call like the last one needs no checks, and this comparison is all that it pays.
        latest, inputs = self._latest, arguments
        if latest is None or latest[0] != _kinds(inputs, sizes):
            inputs = tuple(as_arrays(self._signature, arguments))
            kinds = _kinds(inputs, sizes)
            if latest is None or kinds is None or latest[0] != kinds:
                self._latest = latest = kinds or [], self._prepared(inputs, sizes or {})
        return self._signature.nest(latest[1](inputs))

    def _prepared(self, inputs: Sequence[Any], given: Mapping[str, int]) -> Run:
        sizes = check_arguments(self._signature, inputs, given)
        places = places_of(inputs)
        is_traced = any(device is None for _, device in places)
        values = None if is_traced else lambda: [framework_of(each).to_numpy(each) for each in inputs]
        executable = self._executable.at(sizes, values)
        run = self._prepare(executable, places)(sizes)
        if any(isinstance(home, Torch) for home, _ in places):
            from inbounds.runtime.autograd import refusing_derivatives

            return refusing_derivatives(run, executable.donations)
        return run

    def benchmark(self, *arguments: Any, sizes: Mapping[str, int] | None = None) -> float:
        """The median seconds that a call takes. On a GPU, that is with all its memory there already."""
        inputs = [framework_of(each).to_numpy(each) for each in as_arrays(self._signature, arguments)]
        values = check_arguments(self._signature, inputs, sizes or {})
        executable = self._executable.at(values, lambda: inputs)
        donated = executable.donations.values()
        return executable.benchmark([x.copy() if k in donated else x for k, x in enumerate(inputs)], values)

    @cached_property
    def plan(self) -> Plan:
        """The kernels, allocations and steps. The reference backend runs none of them."""
        return self._get_plan()

    @cached_property
    def source(self) -> str:
        """The kernels as CUDA C, and after them those of dots as Triton."""
        from inbounds.emitters.source import print_sources

        return "\n".join(print_sources(self.plan.kernels).values())

    @property
    def scratch_bytes(self) -> int:
        """The memory that a call needs besides its inputs, outputs and constants, at the largest sizes."""
        return scratch_bytes(self.plan)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(map(described, side)) for side in (self._signature.inputs, self._signature.outputs)
        )
        return f"<Program ({inputs}) -> ({outputs}) on {self.backend}>"


def _kinds(arrays: Sequence[Any], sizes: Mapping[str, int] | None) -> object:
    try:
        return [(type(a), a.dtype, a.shape, a.device) for a in arrays], sizes and dict(sizes)
    except AttributeError:
        return None


def compile(
    text: str | Source,
    backend: str = "auto",
    deterministic: bool = False,
    *,
    schedule: str | None = None,
    checked: bool = False,
    compiler: str | None = None,
    donate_argnums: int | Sequence[int] = (),
    tune: bool = False,
) -> Program:
    """Plan, prove and compile an HLO or StableHLO module, or fetch it from the disk cache.

    `backend` is `cuda`, `host`, `reference`, or `auto` for the first of those that works here.
    `deterministic` asks for the same bits on every run. `schedule` forces one on every scatter.
    `checked` runs on the host, and raises at the first bad access, data race or undefined behaviour.
    `compiler` is `nvrtc` or `nvcc`, for the cuda backend; the default is the first of those that works here.
    `donate_argnums` numbers the input arrays to update in place, each with an output of its type and shape.
    `tune` times each scatter's plausible schedules on a GPU, with the first call's arrays, and caches it.
    """
    if not isinstance(text, str | Source):
        raise ArgumentError(f"compile takes HLO as a str, not as {type(text).__name__}")
    source = Source(text) if isinstance(text, str) else text
    donated = (donate_argnums,) if isinstance(donate_argnums, int) else tuple(sorted(set(donate_argnums)))
    chosen, module = choose_backend(backend, checked, compiler), once(lambda: parse_hlo(to_hlo(source)))
    options = Options(bool(deterministic), schedule, donated, bool(tune) and isinstance(chosen, CudaBackend))
    if chosen is None:
        from inbounds.runtime.reference import Evaluation

        get_plan = once(lambda: options.plan(module(), None, H100, False))
        return Program(
            "reference", Evaluation(module(), donations_of(get_plan()) if donated else {}), get_plan
        )
    if options.tune or (_MAY_NAME_SIZES.search(source.text) and SizeClasses(module()).names):
        general = partial(options._replace(tune=False).plan, module(), None, chosen.device, chosen.has_triton)
        return Program(chosen.name, Family(module(), source.text, options, chosen), general)
    return load_cached((source.text, options), lambda *target: options.plan(module(), None, *target), chosen)


def load(plan: Plan, backend: str = "auto", *, checked: bool = False, prove: bool = True) -> Program:
    """Compile a plan that is ready. Without `prove`, only checked mode makes a faulty kernel harmless."""
    chosen = choose_backend(backend, checked)
    if chosen is None:
        raise BackendError("a plan runs on the cuda or host backend: the reference backend takes only HLO")
    return _program(chosen, chosen.load(build(lambda: plan, chosen, prove, None), None))


def load_cached(
    key: tuple[object, ...], make_plan: Callable[[Device, bool], Plan], backend: Backend
) -> Program:
    return _program(backend, cached_executable(key, make_plan, backend))


def _program(backend: Backend, executable: CompiledExecutable) -> Program:
    return Program(backend.name, executable, partial(pickle.loads, executable.build.pickled_plan))


def choose_backend(name: str, checked: bool = False, compiler: str | None = None) -> Backend | None:
    """None stands for the reference backend, which compiles nothing."""
    if name not in BACKENDS:
        raise ArgumentError(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
    if checked and name not in ("auto", "host"):
        raise ArgumentError(f"checked mode belongs to the host backend, not to {name}")
    if compiler is not None and (checked or name not in ("auto", "cuda")):
        raise ArgumentError("only the cuda backend has a choice of compilers")
    if name == "cuda" or compiler is not None:
        return CudaBackend(compiler)
    if name == "host" or checked:
        return HostBackend(checked)
    if name == "auto":
        for make in CudaBackend, HostBackend:
            with suppress(BackendError):
                return make()
    return None
