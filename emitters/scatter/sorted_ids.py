"""The schedule of `sort-ids`: the sort of a scatter by those ids, with its result kept."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from inbounds.analysis.hlo.build import filled, make
from inbounds.analysis.hlo.module import Computation, Instruction
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter import sort
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.emitters.schedules.job import Job, Scheduled
from inbounds.indexing.expr import Expr


def schedule(job: Job) -> Scheduled:
    scatter = _scatter_by(job.group.head)
    s = Scatter(replace(job, group=replace(job.group, head=scatter, roots=[scatter])))
    items = sort.Items.entries_of(s)
    if values := job.group.head.operands[1:]:
        items = replace(items, payload=partial(_value, s, values[0]))
    kernels, pairs = sort.sort(items)
    b, _ = start_flat(job, s.entries)
    with each_item(b, s.entries, "position") as position:
        pair = split(memory.read(b, pairs, sort.record_at(pairs, position)), 2)
        for root, buffer in job.outputs.items():
            memory.write(b, buffer, [(position,)], pair[root.attributes["index"]])
    fills = tuple(job.outputs.values())
    last = b.finish(
        "sort_split", fills=fills, schedule="radix sort", reason="it takes the sorted pairs apart"
    )
    return Scheduled("radix sort", f"it takes {items.passes} passes", job.chained([*kernels, last]))


def _value(s: Scatter, values: Instruction, e: Elements, entry: Expr) -> list[ir.Operand]:
    return [e.b.convert(e.at(values, [(entry,)]), s.counter)]


def _scatter_by(op: Instruction) -> Instruction:
    """Some scatter with these indices. Only its keys are ever computed."""
    ids = op.operands[0]
    old, new = (make("parameter", shape=ArrayShape(ElementType.U8, ()), number=k) for k in (0, 1))
    target, updates = (
        filled(ArrayShape(ElementType.U8, (count,)), 0)
        for count in (op.attributes["segments"], ids.array.count)
    )
    return make(
        "scatter",
        [target, ids, updates],
        op.name,
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,),
        index_vector_dim=1,
        to_apply=Computation.from_root("overwrite", new, [old, new]),
    )
