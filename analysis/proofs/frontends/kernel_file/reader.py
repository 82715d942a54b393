"""Reads a kernel file's sizes, launch and buffers."""

from __future__ import annotations

from collections.abc import Iterator

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.proofs.frontends.kernel_file import arithmetic, document
from inbounds.analysis.proofs.frontends.kernel_file.document import Entry
from inbounds.analysis.proofs.frontends.kernel_file.scope import Scope
from inbounds.analysis.proofs.frontends.kernel_file.steps import INDEX_TYPES, Steps
from inbounds.analysis.proofs.model.buffers import Buffer, Promise, Space
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Kernel, Parameter, Precondition
from inbounds.analysis.proofs.model.statements import Access, statements
from inbounds.analysis.proofs.model.terms import ONE, ZERO, Term, all_of
from inbounds.indexing import expr as e
from inbounds.indexing.domain import Domain
from inbounds.indexing.errors import ParseError, Source, Span

FORMAT = 1

_LAUNCH = {"blocks": BLOCK_IDS, "threads": THREAD_IDS}
_ORDERS = {"distinct": "no two elements of {} are equal", "sorted": "{} is sorted"}
_ELEMENT_TYPES = {each.value: each for each in ElementType}
_UNLIMITED = 1 << 256  # stands for a size's missing `max` while divisors are checked


def read_kernel(source: Source) -> Kernel:
    root = document.load(source)
    if (version := root.of(dict).get("format")) and version.of(int) != FORMAT:
        raise version.error(f"is {version.value}, and this release reads format {FORMAT}")
    fields = root.fields(("format", "launch", "buffers", "steps"), ("name", "index_type", "sizes", "require"))
    host, sizes = _sizes(fields["sizes"].of(dict) if "sizes" in fields else {})
    preconditions = []
    for entry in fields["require"].items if "require" in fields else []:
        tests = host.tests(entry)
        host = host.where(test.guard for test in tests)
        preconditions.append(Precondition(all_of(*map(arithmetic.condition, tests)), entry.text.text))
    orders = set(_orders(fields["steps"]))
    buffers = {name: _buffer(name, entry, host, orders) for name, entry in fields["buffers"].of(dict).items()}
    scope, (grid, block), spans = _launch(fields["launch"], host)
    index_type = fields["index_type"].choice(INDEX_TYPES) if "index_type" in fields else "s32"
    body = Steps(buffers, host, INDEX_TYPES[index_type]).read(fields["steps"], scope)
    if not any(isinstance(each, Access) for each in statements(body)):
        raise fields["steps"].error("touch no buffer, so there is nothing to prove")
    shared = [each for each in buffers.values() if each.space is Space.SHARED]
    shared_bytes = sum((each.length * each.element_bytes for each in shared), ZERO)
    return Kernel(
        fields["name"].of(str) if "name" in fields else "",
        tuple(sizes),
        tuple(buffers.values()),
        body,
        grid,
        block,
        tuple(preconditions),
        shared_bytes=shared_bytes,
        assumes_launch=False,
        has_overflow_by_line=False,
        spans=spans,
    )


def _sizes(entries: dict[str, Entry]) -> tuple[Scope, list[Parameter]]:
    scope, sizes = Scope(Domain(), {}), []
    for name, entry in entries.items():
        if name in [each.label for each in (*BLOCK_IDS, *THREAD_IDS)]:
            raise ParseError(f"{name} is a coordinate of the launch, and cannot be a size", entry.key)
        scope.new_name(name, entry.key)
        ends = {key: end.of(int) for key, end in entry.fields(optional=("min", "max")).items()}
        low, high = ends.get("min", 1), ends.get("max")
        if low < 0 or (high is not None and high < low):
            raise entry.error("needs 0 <= min <= max")
        scope = scope.declaring(name, low, max(low, _UNLIMITED) if high is None else high)
        sizes.append(Parameter(name, low, high))
    return scope, sizes


def _orders(steps: Entry) -> Iterator[tuple[str, str]]:
    """Each buffer that a read says is distinct or sorted, with that key. It holds for every read."""
    pending = list(steps.of(list))
    while pending:
        fields = pending.pop().of(dict)
        pending += fields["steps"].of(list) if "steps" in fields else []
        if "read" in fields:
            yield from (
                (fields["read"].of(str), key) for key in _ORDERS if key in fields and fields[key].of(bool)
            )


def _buffer(name: str, entry: Entry, host: Scope, orders: set[tuple[str, str]]) -> Buffer:
    fields = entry.fields(("shape",), ("shared", "filled", "type"))
    is_shared, is_filled = (key in fields and fields[key].of(bool) for key in ("shared", "filled"))
    if is_shared and is_filled:
        raise fields["filled"].error("is a claim about a global buffer, and this one is shared")
    if "type" in fields and not is_shared:
        raise fields["type"].error("counts only toward shared memory, and this buffer is global")
    promised = [key for key in _ORDERS if (name, key) in orders]
    description = " and ".join(_ORDERS[key].format(name) for key in promised)
    return Buffer(
        name,
        tuple(map(arithmetic.term, host.expressions(fields["shape"]))),
        _ELEMENT_TYPES[fields["type"].choice(_ELEMENT_TYPES)].bytes if "type" in fields else 1,
        Space.SHARED if is_shared else Space.GLOBAL,
        is_filled=is_filled,
        promise=Promise(description, None, None, "sorted" in promised, "distinct" in promised)
        if promised
        else None,
        span=entry.key,
    )


def _launch(entry: Entry, host: Scope) -> tuple[Scope, list[tuple[Term, Term, Term]], dict[Term, Span]]:
    """The scope in which a thread starts, the grid and the block, and where each count is written."""
    fields, scope, shapes, spans = entry.fields(_LAUNCH), host, [], dict[Term, Span]()
    for key, ids in _LAUNCH.items():
        nodes = host.expressions(fields[key])
        if not 1 <= len(nodes) <= len(ids):
            raise fields[key].error("must have one to three counts: x, y and z")
        for axis, name in enumerate(each.label for each in ids):
            scope = (
                scope.declaring(name, 0, nodes[axis].value - 1)
                if axis < len(nodes)
                else scope.naming(name, e.ZERO)
            )
        counts = {arithmetic.term(node): node.span for node in nodes}
        x, y, z, *_ = *map(arithmetic.term, nodes), ONE, ONE
        shapes.append((x, y, z))
        spans = {x * y * z: fields[key].span, **counts, **spans}
    return scope, shapes, spans
