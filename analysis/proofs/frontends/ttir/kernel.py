"""A module's public function as the body of a kernel. An operation without a rule is left unmodelled."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence
from dataclasses import replace

from inbounds.analysis.proofs.frontends.ttir import arithmetic, control, memory, tiles
from inbounds.analysis.proofs.frontends.ttir.builder import Builder, NotModelled, Rules, integer
from inbounds.analysis.proofs.frontends.ttir.control import Join
from inbounds.analysis.proofs.frontends.ttir.values import Origin, Value
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.statements import Block, Body, Break, If, Unmodelled
from inbounds.analysis.proofs.model.terms import Term
from inbounds.analysis.ttir import ir
from inbounds.analysis.ttir.ir import Module, Operation, Region

# They have no effect that a claim is about. A kernel's own assumptions and assertions are not relied on.
_IGNORED = (
    "llvm.intr.assume",
    "tt.assert",
    "tt.print",
    "tt.grid_dependency_wait",
    "tt.grid_dependency_launch_dependents",
)
_RULES: Rules = {
    **arithmetic.RULES,
    **tiles.LANEWISE,
    **tiles.RULES,
    **memory.RULES,
    **control.RULES,
    **dict.fromkeys(_IGNORED, lambda *_: []),
    "ub.poison": arithmetic.opaque,
}


def translate(
    module: Module,
    origins: Sequence[Origin],
    arguments: Sequence[Value],
    buffers: tuple[Buffer, ...],
    unsigned: frozenset[Buffer],
    grid: tuple[Term, Term, Term],
) -> Body:
    """A pointer among the `arguments` has its buffer's place in `buffers` for its `choice`."""
    builder = Builder(module, origins, buffers, unsigned, grid, _region)
    _region(builder, module.entry.regions[0], arguments)
    return tuple(builder.body)


def _region(builder: Builder, region: Region, arguments: Sequence[Value]) -> list[Value]:
    origin, blocks = builder.origin, _in_order(region)
    try:
        if len(blocks) > 1:
            return _jumps(builder, blocks, arguments)
        return _block(builder, blocks[0], arguments)
    finally:
        builder.origin = origin


def _in_order(region: Region) -> list[ir.Block]:
    """The blocks that can be reached, each before those that it jumps to."""
    by_label = {block.label: block for block in region}
    sources: dict[ir.Block, list[ir.Block]] = {region[0]: []}
    for block in (reached := [region[0]]):
        for target in map(by_label.__getitem__, block.operations[-1].successors):
            reached += [target] * (target not in sources)
            sources.setdefault(target, []).append(block)
    return reached if len(reached) == 1 else list(graphlib.TopologicalSorter(sources).static_order())


def _jumps(builder: Builder, blocks: list[ir.Block], arguments: Sequence[Value]) -> list[Value]:
    """Each block follows a `Block` that holds all those before it, so a jump to it is a `Break`."""
    ends = [block.operations[-1] for block in blocks]
    returned = next(end.operands for end in ends if not end.successors)
    joins = {block.label: Join(builder, block.arguments) for block in blocks[1:]} | {
        "": Join(builder, returned)
    }
    labels = {label: builder.name("block") for label in joins}

    def jump(label: str, values: Sequence[Value]) -> Body:
        with builder.nested() as body:
            joins[label].assign(values)
        return (*body, Break(labels[label]))

    with builder.nested() as body:
        for block, end, following in zip(blocks, ends, joins, strict=True):
            passed = _block(
                builder, block, joins[block.label].values if block is not blocks[0] else arguments
            )
            if end.name == "cf.cond_br":
                split = 1 + end.integers("operandSegmentSizes")[1]
                then, otherwise = (
                    jump(end.successors[0], passed[1:split]),
                    jump(end.successors[1], passed[split:]),
                )
                builder.emit(If(integer(passed[0]).term, then, otherwise, span=builder.span))
            elif end.name in ("cf.br", "tt.return"):
                body += jump(end.successors[0] if end.successors else "", passed)
            else:
                raise NotModelled(f"`{end.name}`")
            body[:] = [Block(labels[following], tuple(body))]
    builder.body += body
    return joins[""].values


def _block(builder: Builder, block: ir.Block, arguments: Sequence[Value]) -> list[Value]:
    """Returns the operands of its last operation, which leaves it."""
    values = builder.values
    values.update(zip([each.name for each in block.arguments], arguments, strict=True))
    *operations, end = block.operations
    for operation in operations:
        builder.enter(operation)
        results = _operation(builder, operation, [values[each.name] for each in operation.operands])
        values.update(zip([each.name for each in operation.results], results, strict=True))
    builder.enter(end)
    return [values[each.name] for each in end.operands]


def _operation(builder: Builder, operation: Operation, operands: list[Value]) -> Sequence[Value]:
    rule = _RULES.get(operation.name, arithmetic.opaque if operation.name.startswith("math.") else _unknown)
    try:
        made = rule(builder, operation, operands)
    except (NotModelled, graphlib.CycleError) as error:
        what = str(error) if isinstance(error, NotModelled) and error.args else f"`{operation.name}`"
        builder.emit(Unmodelled(what, span=builder.span))
        made = arithmetic.opaque(builder, operation, [])
    results = [made] if isinstance(made, Value) else made
    if operation.name in control.RULES or not any(each.reads or each.follows for each in operands):
        return results
    reads, follows = (
        frozenset().union(*[each.reads for each in operands]),
        frozenset().union(*[each.follows for each in operands]),
    )
    if operation.name in tiles.RULES:
        reads, follows = frozenset(), reads | follows
    return [replace(each, reads=each.reads | reads, follows=follows) for each in results]


def _unknown(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
    raise NotModelled
