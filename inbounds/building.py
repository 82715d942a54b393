"""From a module or a plan to an executable: planning, proving, compiling, and the disk cache around them."""

from __future__ import annotations

import os
import pickle
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from inbounds.analysis.hlo.module import Module
from inbounds.analysis.hlo.opcodes import require_runnable
from inbounds.analysis.hlo.size_classes import SizeClass, SizeClasses
from inbounds.analysis.hlo.sizes import NamedSize
from inbounds.analysis.kernel.device import Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.analysis.progress import working
from inbounds.indexing.errors import ProofError, UnsupportedError
from inbounds.runtime import cache, launcher
from inbounds.runtime.backend import Backend, Build, CompiledExecutable, Executable, Sample
from inbounds.runtime.signature import Signature, Sizes
from inbounds.runtime.triton import TritonFailure


class Options(NamedTuple):
    """What the caller says about a plan."""

    deterministic: bool = False
    schedule: str | None = None
    donated: tuple[int, ...] = ()
    tune: bool = False

    def plan(self, module: Module, sizes: SizeClass | None, device: Device, triton: bool) -> Plan:
        from inbounds.emitters.planner import plan_module

        require_runnable(module.entry)
        return plan_module(module, device, sizes=sizes, triton=triton, **self._asdict())


class Family(Executable):
    """A module that is compiled when a call first falls in each class of its sizes, and may be tuned then."""

    def __init__(self, module: Module, text: str, options: Options, backend: Backend) -> None:
        super().__init__(Signature.of(module))
        self._module, self._text, self._options, self._backend = module, text, options, backend
        self._classes = SizeClasses(module)
        self._members: dict[SizeClass, CompiledExecutable | None] = {}

    def at(self, sizes: Sizes, inputs: Callable[[], Sequence[Any]] | None = None) -> CompiledExecutable:
        ranges = self._classes.of(sizes)
        if found := self._members.get(ranges):
            return found
        options = self._options if inputs else self._options._replace(tune=False)
        sample = (lambda: Sample(inputs(), sizes)) if inputs and options.tune else None

        def compiled(ranges: SizeClass) -> CompiledExecutable:
            make_plan = partial(options.plan, self._module, ranges)
            return cached_executable((self._text, options, ranges), make_plan, self._backend, sample)

        if ranges not in self._members:
            try:
                self._members[ranges] = found = compiled(ranges)
                return found
            except ProofError as error:
                if all(each.low == each.high for each in ranges):
                    raise
                # Claims in which sizes multiply can be too hard, where those of one shape are not.
                warnings.warn(f"each size is compiled apart, since {error}", stacklevel=2)
                self._members[ranges] = None
        return compiled(tuple(NamedSize(name, *[sizes[name]] * 3) for name in self._classes.names))


def cached_executable(
    key: tuple[object, ...], make_plan: Callable[[Device, bool], Plan], backend: Backend,
    sample: Callable[[], Sample] | None = None,
) -> CompiledExecutable:  # fmt: skip
    """Plans only if the cache has nothing for `key`, whose `repr` must say all that the plan depends on."""

    def planned_and_built(target: Backend, sample: Callable[[], Sample] | None) -> bytes:
        given = sample() if sample else None
        try:
            return pickle.dumps(
                build(partial(make_plan, target.device, target.has_triton), target, True, given)
            )
        except TritonFailure:
            return pickle.dumps(build(partial(make_plan, target.device, False), target, True, given))

    def build_for(target: Backend, sample: Callable[[], Sample] | None = None) -> Build:
        whole_key = (key, target.device, target.toolchain, cache.source_digest())
        found: Build = pickle.loads(cache.remembered(whole_key, partial(planned_and_built, target, sample)))
        return found

    return backend.load(build_for(backend, sample), build_for)


def build(make_plan: Callable[[], Plan], backend: Backend, prove: bool, sample: Sample | None) -> Build:
    """The compilers start during the planning, and run during the proofs. No kernel runs until those hold."""
    pool = ThreadPoolExecutor((os.cpu_count() or 1) + 2)
    try:
        pool.submit(launcher.binary)
        pool.submit(backend.warm_up)
        plan = make_plan()
        _require_kernels(plan)
        finish = backend.start(plan, pool, sample)
        if prove:
            require_ready(plan)
        with working("compiling"):
            return finish()
    finally:
        pool.shutdown(cancel_futures=True)


def require_ready(plan: Plan) -> None:
    """Refuse a plan with an op that has no kernel, or a kernel that is not proved safe."""
    from inbounds.analysis.proofs.plans import require_safe

    _require_kernels(plan)
    require_safe(plan)


def _require_kernels(plan: Plan) -> None:
    for step in plan.opaque:
        raise UnsupportedError(f"cannot run {step.opcode}: {step.reason}", instruction=step.instruction)
