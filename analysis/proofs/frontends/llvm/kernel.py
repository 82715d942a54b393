"""Puts a kernel's model together, from its contract and its body."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from inbounds.analysis.kernel.device import H100, MAX_BLOCKS, MAX_THREADS, Device
from inbounds.analysis.llvm.debug import place_of
from inbounds.analysis.llvm.module import Module
from inbounds.analysis.proofs.frontends.contract.meaning import DEFAULT_MEMORY, Host
from inbounds.analysis.proofs.frontends.contract.syntax import Contract
from inbounds.analysis.proofs.frontends.llvm import arguments
from inbounds.analysis.proofs.frontends.llvm.control import Control
from inbounds.analysis.proofs.frontends.llvm.places import Places
from inbounds.analysis.proofs.frontends.llvm.slicing import Slice
from inbounds.analysis.proofs.frontends.llvm.thread import Thread
from inbounds.analysis.proofs.frontends.llvm.values import NotModelled
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Kernel
from inbounds.analysis.proofs.model.statements import Require, Unmodelled
from inbounds.analysis.proofs.model.terms import Term
from inbounds.indexing.errors import LimitError, Span

_WIDEST_ACCESS = 16  # bytes


@dataclass(frozen=True)
class Translation:
    kernel: Kernel
    host: Host


def translate(
    module: Module,
    symbol: str,
    name: str,
    contract: Contract,
    places: Places,
    memory: int = DEFAULT_MEMORY,
    device: Device = H100,
) -> Translation:
    span = places.at(place_of(module, module.subprogram(symbol)))
    try:
        return _translate(module, symbol, name, contract, places, memory, device, span)
    except RecursionError:
        raise LimitError("this kernel's types, calls or branches are nested too deeply", span) from None


def _translate(
    module: Module,
    symbol: str,
    name: str,
    contract: Contract,
    places: Places,
    memory: int,
    device: Device,
    span: Span | None,
) -> Translation:
    passed = arguments.signature(module, symbol, places)
    host = Host(contract, [argument for each in passed for _, argument in each.scalars], memory)
    named_by_contract = set(host.parameters)
    _grant_launch(host)
    thread = Thread(module, host, places)
    try:
        Control(thread).inline(symbol, arguments.values(thread, passed))
    except NotModelled as unknown:
        thread.draft.emit(Unmodelled(str(unknown), span=span))

    kept = Slice(thread.draft.statements)
    renewed = _placed(thread.symbols.static_shared)
    used = named_by_contract | kept.variables
    kernel = Kernel(
        name,
        tuple(parameter for parameter in host.parameters.values() if parameter.name in used),
        tuple(renewed.get(each, each) for each in dict.fromkeys([*host.buffers, *kept.buffers])),
        kept.body(renewed),
        host.grid,
        host.block,
        tuple(each for each in host.preconditions if each.condition.variables <= used),
        (*host.requirements, *_launch_bounds(host, module.most_threads(symbol))),
        host.shared_bytes + sum(map(_bytes, thread.symbols.static_shared)),
        device=device,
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


def _launch_bounds(host: Host, most: int | None) -> Iterator[Require]:
    if most:
        x, y, z = host.block
        subject, failure = (
            f"a block has at most {most} threads",
            "the block is larger than __launch_bounds__ allows",
        )
        yield Require("launch", x * y * z <= most, subject, failure, span=host.launch_span)


def _bytes(buffer: Buffer) -> int:
    length: Term = buffer.length
    return int(length.label) * buffer.element_bytes


def _placed(arrays: Sequence[Buffer]) -> dict[Buffer, Buffer]:
    """Shared arrays lie one after another, in any order, so each starts on a multiple of the others' sizes."""
    renewed = {}
    for array in arrays:
        granule = math.gcd(_WIDEST_ACCESS, *(_bytes(other) for other in arrays if other is not array))
        renewed[array] = replace(array, alignment=max(array.alignment, granule))
    return renewed
