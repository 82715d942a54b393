"""Reads a kernel file. docs/kernel-files.md describes the format."""

from __future__ import annotations

import math
from dataclasses import replace

from inbounds.analysis.kernel.device import MAX_BLOCKS, MAX_THREADS
from inbounds.analysis.proofs.access import INDEX_TYPES, Obligation, Sizes
from inbounds.analysis.proofs.handwritten import document
from inbounds.analysis.proofs.handwritten.document import Entry
from inbounds.analysis.proofs.handwritten.model import AXES, BLOCK_NAMES, THREAD_NAMES, Buffer, Kernel
from inbounds.analysis.proofs.handwritten.scope import Scope
from inbounds.analysis.proofs.handwritten.steps import Steps, without_idle_loads
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import ParseError, Source
from inbounds.indexing.expr import ONE, ZERO, variable

FORMAT = 1
_LAUNCH = {
    "blocks": (BLOCK_NAMES, (MAX_BLOCKS, 65535, 65535)),
    "threads": (THREAD_NAMES, (MAX_THREADS, MAX_THREADS, 64)),
}


def read_kernel(source: Source) -> Kernel:
    root = document.load(source)
    if (version := root.of(dict).get("format")) and version.of(int) != FORMAT:
        raise version.error(f"is {version.value}, and this release reads format {FORMAT}")
    fields = root.fields(("format", "launch", "buffers", "steps"), ("name", "index_type", "sizes", "require"))
    host = _sizes(fields["sizes"].of(dict) if "sizes" in fields else {})
    required = fields["require"].items if "require" in fields else []
    for condition in required:
        host = host.where(host.tests(condition).values())
    sizes = Sizes(tuple(host.values), host.domain)
    buffers = {name: _buffer(name, entry, host) for name, entry in fields["buffers"].of(dict).items()}
    scope, limits = _launch(fields["launch"], host)
    index_type = fields["index_type"].choice(INDEX_TYPES) if "index_type" in fields else "s32"
    steps = Steps(buffers, host, index_type)
    steps.read(fields["steps"], scope)
    if not steps.touches:
        raise fields["steps"].error("touch no buffer, so there is nothing to prove")
    return Kernel(
        fields["name"].of(str) if "name" in fields else None,
        sizes,
        tuple(condition.text.text for condition in required),
        tuple(limits),
        tuple(scope.values[name] for name in BLOCK_NAMES),
        tuple(scope.values[name] for name in THREAD_NAMES),
        tuple(buffers.values()),
        tuple(map(without_idle_loads, steps.touches)),
        tuple(steps.arithmetic),
        tuple(steps.loads.values()),
    )


def _sizes(entries: dict[str, Entry]) -> Scope:
    scope = Scope(Domain(), {})
    for name, entry in entries.items():
        if name in (*BLOCK_NAMES, *THREAD_NAMES):
            raise ParseError(f"{name} is a coordinate of the launch, and cannot be a size", entry.key)
        scope.new_name(name, entry.key)
        ends = {key: end.of(int) for key, end in entry.fields(optional=("min", "max")).items()}
        low, high = ends.get("min", 1), ends.get("max")
        if low < 1 or (high is not None and high < low):
            raise entry.error("needs 1 <= min <= max")
        if high is None:
            scope = scope.naming(name, variable(name)).where(
                [Guard.of(variable(name), low, None)] * (low > 1)
            )
        else:
            scope = scope.declaring(name, low, high)
    return scope


def _buffer(name: str, entry: Entry, host: Scope) -> Buffer:
    fields = entry.fields(("shape",), ("shared", "filled"))
    is_shared, is_filled = (key in fields and fields[key].of(bool) for key in ("shared", "filled"))
    if is_shared and is_filled:
        raise fields["filled"].error("is a claim about a global buffer, and this one is shared")
    return Buffer(name, tuple(node.value for node in host.expressions(fields["shape"])), is_shared, is_filled)


def _launch(entry: Entry, host: Scope) -> tuple[Scope, list[Obligation]]:
    """The scope in which a thread starts, and what CUDA asks of the launch."""
    fields, scope, limits = entry.fields(_LAUNCH), host, []
    for key, (names, most) in _LAUNCH.items():
        counts = host.expressions(fields[key])
        if not 1 <= len(counts) <= len(AXES):
            raise fields[key].error("must have one to three counts: x, y and z")
        for name, count, limit in zip(names, counts, most, strict=False):
            scope = scope.declaring(name, 0, count.value - 1)
            limits.append(
                Obligation(count.span, host.domain, Guard.of(count.value, 1, limit), f"a launch's {key}")
            )
        scope = replace(scope, values={**dict.fromkeys(names, ZERO), **scope.values})
    total = Guard.of(math.prod((count.value for count in counts), start=ONE), 1, MAX_THREADS)
    return scope, [*limits, Obligation(fields["threads"].span, host.domain, total, "threads in a block")]
