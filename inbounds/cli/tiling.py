"""`inbounds tiling`: the iteration specs and fusion decisions of each dot."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from inbounds.analysis.hlo.module import Computation, Instruction, Module, post_order
from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.tiling import Dataflow, DotFusion, Fragment, fuse_dot
from inbounds.cli.planning import add_arch_argument, device_from
from inbounds.cli.streams import console, print_json, read_file
from inbounds.emitters.fusion import dots
from inbounds.emitters.fusion.flatten import CONTROL_FLOW, flatten
from inbounds.indexing.errors import ArgumentError, UnsupportedError

Record = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="an HLO module, or - for standard input")
    parser.add_argument("--computation", metavar="NAME", help="only the dots of this computation")
    add_arch_argument(parser)
    parser.add_argument(
        "--split-k",
        type=int,
        default=1,
        metavar="N",
        help="count the first batch dimension, of size N, as the major part of the contracting one",
    )


def run(options: argparse.Namespace) -> int:
    module = parse_hlo(read_file(options.file))
    reports = [_report(computation, dot, fusion) for computation, dot, fusion in _fusions(module, options)]
    if options.json:
        print_json({key: [row for report in reports for row in report[key]] for key in _SECTIONS})
        return 0
    lines = [line for report in reports for line in ("", *_text(report))]
    console().print("\n".join(lines[1:]) or "no dots")
    return 0


def _fusions(
    module: Module, options: argparse.Namespace
) -> Iterator[tuple[Computation, Instruction, DotFusion | str]]:
    """Each dot with its fusion, or with the reason why it has none.

    That is what the planner decides, with calls inlined. But a fusion that is asked for by name, or that the
    planner never reaches, is traced as it is formed, and so is a dot that is already split.
    """
    chosen = _chosen(module, options.computation)
    callers = [op for computation in module.computations for op in computation.instructions]
    formed = {body for op in callers if op.opcode in ("fusion", "custom-call") for body in op.called}
    planned = defaultdict(list)
    if options.split_k == 1 and not (options.computation and formed.issuperset(chosen)):
        bodies = [body for op in callers if op.opcode in CONTROL_FLOW for body in op.called]
        graphs = [flatten(module.entry, is_entry=True), *map(flatten, dict.fromkeys(bodies))]
        device = device_from(options)
        for dot, fusion in (decision for graph in graphs for decision in dots.decisions(graph, device)):
            planned[dot.name, dot.span].append((dot, fusion))
    for computation in chosen:
        found = [each for op in computation.instructions for each in planned.get((op.name, op.span), ())]
        for dot, fusion in found or _traced(computation, options.split_k, computation not in formed):
            yield computation, dot, fusion


def _traced(
    computation: Computation, split_k: int, weigh: bool
) -> Iterator[tuple[Instruction, DotFusion | str]]:
    live = post_order([computation.root], lambda op: op.operands)
    claimed: set[Instruction] = set()
    stored: set[Instruction] = set()
    flow = Dataflow(live)
    for dot in (op for op in live if op.opcode == "dot"):
        try:
            fusion = fuse_dot(dot, flow, claimed, results=stored, split_k=split_k, weigh_traffic=weigh)
        except UnsupportedError as error:
            yield dot, error.message
        else:
            claimed |= fusion.consumers
            stored.update(read.instruction for read in fusion.reads)
            yield dot, fusion


def _chosen(module: Module, name: str | None) -> list[Computation]:
    with_dots = [c for c in module.computations if any(op.opcode == "dot" for op in c.instructions)]
    chosen = [c for c in with_dots if name is None or c.name == name.removeprefix("%")]
    if name is not None and not chosen:
        names = ", ".join(c.name for c in with_dots[:10]) + (", ..." if len(with_dots) > 10 else "")
        raise ArgumentError(f"no computation named {name} holds a dot; those that do: {names or 'none'}")
    return chosen


_SECTIONS = ("dots", "specs", "decisions")


def _report(computation: Computation, dot: Instruction, fusion: DotFusion | str) -> dict[str, list[Record]]:
    place = {"computation": computation.name, "dot": dot.name}
    if isinstance(fusion, str):
        return {"dots": [place | {"reason": fusion}], "specs": [], "decisions": []}
    properties = fusion.properties
    summary = {
        "reason": None,
        "root": fusion.root.instruction.name,
        "split_k": properties.split_k,
        "loops": {scope: list(map(str, loops)) for scope, loops in properties.loops.items()},
        "major_parts": {str(loop): runs for loop, runs in fusion.major_parts.items()},
    }
    decisions = [
        {"scope": scope, "instruction": op.name, "opcode": op.opcode, "fused": not refusal, "reason": refusal}
        for scope, op, refusal in fusion.decisions
    ]
    sections = {"dots": [summary], "specs": list(_specs(fusion)), "decisions": decisions}
    return {key: [place | row for row in rows] for key, rows in sections.items()}


def _specs(fusion: DotFusion) -> Iterator[Record]:
    accesses: Counter[tuple[str, Instruction]] = Counter()
    for tile in (*fusion.reads, fusion.root):
        for dimension, fragments in enumerate(tile.spec.dimensions):
            yield {
                "scope": tile.scope,
                "instruction": tile.instruction.name,
                "access": accesses[tile.scope, tile.instruction],
                "dimension": dimension,
                "fragments": list(map(_fragment, fragments)),
            }
        accesses[tile.scope, tile.instruction] += 1


def _fragment(fragment: Fragment) -> Record:
    return {
        "stride": fragment.stride,
        "count": fragment.count,
        "slice_start": fragment.slice_start,
        "sliced_count": fragment.sliced_count,
        "subfragments": list(fragment.subfragments),
        "broadcast_multiplier": fragment.broadcast_multiplier,
        "dynamic_offsets": [offset.scalar.name for offset in fragment.offsets],
    }


def _text(report: dict[str, list[Record]]) -> Iterator[str]:
    (dot,) = report["dots"]
    yield f"{dot['dot']} in {dot['computation']}" + (f": {dot['reason']}" if dot["reason"] else "")
    rows = [
        (
            *(("", "") if spec["dimension"] else (spec["scope"], spec["instruction"])),
            dot["loops"][spec["scope"]][spec["dimension"]],
            "; ".join(map(_fragment_text, spec["fragments"])) or "-",
        )
        for spec in report["specs"]
    ]
    yield from _columns(rows)
    yield from (f"  {loop} is split into {runs} runs" for loop, runs in dot.get("major_parts", {}).items())
    yield from _columns(
        [
            (
                "fused" if row["fused"] else "refused",
                row["scope"],
                row["instruction"],
                row["reason"] or row["opcode"],
            )
            for row in report["decisions"]
        ]
    )


def _fragment_text(fragment: Record) -> str:
    text = f"{fragment['count']} x stride {fragment['stride']}"
    if fragment["slice_start"] or fragment["sliced_count"] != fragment["count"]:
        text += f", {fragment['sliced_count']} from {fragment['slice_start']}"
    if fragment["dynamic_offsets"]:
        text += f", offset by {' and '.join(fragment['dynamic_offsets'])}"
    if fragment["broadcast_multiplier"] > 1:
        text += f", each {fragment['broadcast_multiplier']} times"
    return text


def _columns(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
