"""Puts a kernel's model together, from its contract and its body."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from inbounds.analysis.kernel.device import H100, MAX_BLOCKS, MAX_THREADS, Device
from inbounds.analysis.kernel.ir import WIDEST_ACCESS
from inbounds.analysis.llvm.debug import place_of
from inbounds.analysis.llvm.module import Module
from inbounds.analysis.proofs.frontends.contract.meaning import DEFAULT_MEMORY, Host
from inbounds.analysis.proofs.frontends.contract.syntax import Contract
from inbounds.analysis.proofs.frontends.llvm import arguments
from inbounds.analysis.proofs.frontends.llvm.control import Control
from inbounds.analysis.proofs.frontends.llvm.places import Places
from inbounds.analysis.proofs.frontends.llvm.slicing import Slice
from inbounds.analysis.proofs.frontends.llvm.symbols import Symbols
from inbounds.analysis.proofs.frontends.llvm.thread import Thread
from inbounds.analysis.proofs.frontends.llvm.values import Memory, NotModelled
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Kernel, Precondition
from inbounds.analysis.proofs.model.statements import Access, Unmodelled
from inbounds.analysis.proofs.model.terms import Term, equal
from inbounds.indexing.errors import LimitError, Span


@dataclass(frozen=True)
class Translation:
    kernel: Kernel
    host: Host


@dataclass(frozen=True)
class Job:
    """One kernel to translate. `is_wide` tries a fix: its 32-bit integers compute as 64-bit ones."""

    module: Module
    symbol: str
    name: str
    contract: Contract
    places: Places
    memory: int = DEFAULT_MEMORY
    device: Device = H100
    is_wide: bool = False
    fixed: Mapping[str, int] = field(default_factory=dict)  # the values of some parameters


def translate(job: Job) -> Translation:
    span = job.places.at(place_of(job.module, job.module.subprogram(job.symbol)))
    try:
        return _translate(job, span)
    except RecursionError:
        raise LimitError("this kernel's types, calls or branches are nested too deeply", span) from None


def _translate(job: Job, span: Span | None) -> Translation:
    module, symbol, places = job.module, job.symbol, job.places
    passed = arguments.signature(module, symbol, places)
    host = Host(
        job.contract, [argument for each in passed for _, argument in each.scalars], job.memory, job.fixed
    )
    named_by_contract = set(host.parameters)
    _grant_launch(host)
    thread = Thread(module, host, places, job.is_wide)
    try:
        control = Control(thread)
        thread.frame = control.frame(symbol)
        control.inline(symbol, arguments.values(thread, passed))
    except NotModelled as unknown:
        thread.draft.emit(Unmodelled(str(unknown), span=span))

    kept = Slice(thread.draft.statements)
    renewed = _placed(thread.symbols.static_shared) | _typed(thread.symbols, kept.accesses)
    for region, address in thread.pointers.addresses.items():
        if isinstance(region, Memory) and region.buffer in renewed:
            host.preconditions.append(Precondition(equal(address % renewed[region.buffer].alignment, 0)))
    used = (named_by_contract | kept.variables) - job.fixed.keys()
    kernel = Kernel(
        job.name,
        tuple(parameter for parameter in host.parameters.values() if parameter.name in used),
        tuple(
            renewed.get(each, each)
            for each in dict.fromkeys([*host.buffers, *(each.buffer for each in kept.accesses)])
        ),
        kept.body(renewed),
        host.grid,
        host.block,
        tuple(each for each in host.preconditions if each.condition.variables <= used),
        tuple(host.requirements),
        max_threads=min(MAX_THREADS, module.most_threads(symbol) or MAX_THREADS),
        shared_bytes=host.shared_bytes + sum(map(_bytes, thread.symbols.static_shared)),
        device=job.device,
        span=host.launch_span,
    )
    return Translation(kernel, host)


def _grant_launch(host: Host) -> None:
    """Every claim but that of the launch takes the launch for granted."""
    for ids, extents, most in ((BLOCK_IDS, host.grid, MAX_BLOCKS), (THREAD_IDS, host.block, MAX_THREADS)):
        for variable, extent in zip(ids, extents, strict=True):
            if extent.value is None:
                host.ranges.declare(extent, 1, most)
            host.ranges.declare(variable, 0, max(0, host.ranges.of(extent)[1] - 1))


def _bytes(buffer: Buffer) -> int:
    length: Term = buffer.length
    return int(length.label) * buffer.element_bytes


def _placed(arrays: Sequence[Buffer]) -> dict[Buffer, Buffer]:
    """Shared arrays lie end to end in any order, so each starts on a multiple of the others' sizes."""
    renewed = {}
    for array in arrays:
        granule = math.gcd(WIDEST_ACCESS, *(_bytes(other) for other in arrays if other is not array))
        renewed[array] = replace(array, alignment=max(array.alignment, granule))
    return renewed


def _typed(symbols: Symbols, accesses: Sequence[Access]) -> dict[Buffer, Buffer]:
    """Dynamic shared memory is bytes, but reports read better with the kernel's own elements and name."""
    own = [each for each in accesses if each.buffer is symbols.dynamic_shared]
    element = math.gcd(8, *(each.width for each in own), *(each.alignment for each in own))
    name = symbols.dynamic_names[0] if len(symbols.dynamic_names) == 1 else symbols.dynamic_shared.name
    shape = (symbols.dynamic_shared.length // element,)
    return {
        symbols.dynamic_shared: replace(symbols.dynamic_shared, name=name, shape=shape, element_bytes=element)
    }
