"""From HLO text or a plan to something that can be called."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from inbounds.analysis.hlo.opcodes import require_runnable
from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.kernel.device import H100, Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.analysis.progress import working
from inbounds.indexing.errors import ArgumentError, BackendError, Source, UnsupportedError
from inbounds.runtime import cache, launcher
from inbounds.runtime.backend import Backend, Build, Executable, Rebuild, Run
from inbounds.runtime.call import as_arrays, check_arguments, prepare
from inbounds.runtime.cuda import CudaBackend
from inbounds.runtime.frameworks import framework_of
from inbounds.runtime.host import HostBackend
from inbounds.runtime.memory import scratch_bytes
from inbounds.runtime.signature import described
from inbounds.runtime.triton import TritonFailure
from inbounds.stablehlo import to_hlo

BACKENDS = ("auto", "cuda", "host", "reference")


class Program:
    """A compiled program. Call it with one array for each parameter, from any thread.

    It takes NumPy, PyTorch, JAX or CuPy arrays, leaves them as they were, and returns the same kind.
    """

    def __init__(self, backend: str, executable: Executable, get_plan: Callable[[], Plan]) -> None:
        self.backend = backend
        self._executable, self._signature, self._get_plan = executable, executable.signature, get_plan
        self._latest: tuple[object, Run] | None = None

    def __call__(self, *arguments: Any, sizes: Mapping[str, int] | None = None) -> Any:
        """`sizes` gives those of a plan's sizes that are no input's dimension."""
        # A call like the last one needs no checks, and this comparison is all that it pays.
        latest, inputs = self._latest, arguments
        if latest is None or latest[0] != _kinds(inputs, sizes):
            inputs = tuple(as_arrays(self._signature, arguments))
            kinds = _kinds(inputs, sizes)
            if latest is None or kinds is None or latest[0] != kinds:
                self._latest = latest = kinds or [], prepare(self._executable, inputs, sizes or {})
        return self._signature.nest(latest[1](inputs))

    def benchmark(self, *arguments: Any, sizes: Mapping[str, int] | None = None) -> float:
        """The median seconds that a call takes. On a GPU, that is with all its memory there already."""
        inputs = [framework_of(each).to_numpy(each) for each in as_arrays(self._signature, arguments)]
        return self._executable.benchmark(inputs, check_arguments(self._signature, inputs, sizes or {}))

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
) -> Program:
    """Plan, prove and compile an HLO or StableHLO module, or fetch it from the disk cache.

    `backend` is `cuda`, `host`, `reference`, or `auto` for the first of those that works here.
    `deterministic` asks for the same bits on every run. `schedule` forces one on every scatter.
    `checked` runs on the host, and raises at the first bad access, data race or undefined behaviour.
    `compiler` is `nvrtc` or `nvcc`, for the cuda backend; the default is the first of those that works here.
    """
    if not isinstance(text, str | Source):
        raise ArgumentError(f"compile takes HLO as a str, not as {type(text).__name__}")
    source = Source(text) if isinstance(text, str) else text
    make_plan = partial(_plan, source, bool(deterministic), schedule)
    chosen = choose_backend(backend, checked, compiler)
    if chosen is None:
        from inbounds.runtime.reference import Evaluation

        return Program("reference", Evaluation(parse_hlo(to_hlo(source))), partial(make_plan, H100, False))
    return load_cached((source.text, bool(deterministic), schedule), make_plan, chosen)


def load(plan: Plan, backend: str = "auto", *, checked: bool = False, prove: bool = True) -> Program:
    """Compile a plan that is ready. Without `prove`, only checked mode makes a faulty kernel harmless."""
    chosen = choose_backend(backend, checked)
    if chosen is None:
        raise BackendError("a plan runs on the cuda or host backend: the reference backend takes only HLO")
    return _program(_build(plan, chosen, prove), chosen, None)


def load_cached(
    key: tuple[object, ...], make_plan: Callable[[Device, bool], Plan], backend: Backend
) -> Program:
    """Plan only if the cache has nothing for `key`, whose `repr` must say all that the plan depends on."""

    def planned_and_built(target: Backend) -> bytes:
        try:
            return pickle.dumps(_build(make_plan(target.device, target.has_triton), target, True))
        except TritonFailure:
            return pickle.dumps(_build(make_plan(target.device, False), target, True))

    def build_for(target: Backend) -> Build:
        whole_key = (key, target.device, target.toolchain, cache.source_digest())
        build: Build = pickle.loads(cache.remembered(whole_key, partial(planned_and_built, target)))
        return build

    return _program(build_for(backend), backend, build_for)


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


def require_ready(plan: Plan) -> None:
    """Refuse a plan with an op that has no kernel, or a kernel that is not proved safe."""
    from inbounds.analysis.proofs.kernel import require_safe

    _require_kernels(plan)
    require_safe(plan)


def _require_kernels(plan: Plan) -> None:
    for step in plan.opaque:
        raise UnsupportedError(f"cannot run {step.opcode}: {step.reason}", instruction=step.instruction)


def _plan(source: Source, deterministic: bool, schedule: str | None, device: Device, triton: bool) -> Plan:
    from inbounds.emitters.planner import plan_module

    module = parse_hlo(to_hlo(source))
    require_runnable(module.entry)
    return plan_module(module, device, deterministic=deterministic, schedule=schedule, triton=triton)


def _build(plan: Plan, backend: Backend, prove: bool) -> Build:
    """The proofs run while the compilers do. Nothing is launched or kept until they hold."""
    _require_kernels(plan)
    pool = ThreadPoolExecutor((os.cpu_count() or 1) + 1)
    try:
        pool.submit(launcher.binary)
        finish = backend.start(plan, pool)
        if prove:
            require_ready(plan)
        with working("compiling"):
            return finish()
    finally:
        pool.shutdown(cancel_futures=True)


def _program(build: Build, backend: Backend, rebuild: Rebuild | None) -> Program:
    return Program(backend.name, backend.load(build, rebuild), partial(pickle.loads, build.pickled_plan))
