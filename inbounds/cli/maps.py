"""`inbounds maps`: an instruction's indexing maps, and each kernel's with what its requests cost."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from inbounds.analysis.hlo.module import Instruction, Module
from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.hlo.types import leaves
from inbounds.analysis.op_maps.queries import input_to_output, output_to_input
from inbounds.analysis.progress import tracked
from inbounds.analysis.proofs.report.text import printable
from inbounds.analysis.thread_maps import AccessMap, WarpCost, kernel_maps, thread_of, warp_cost
from inbounds.cli import prove_cuda
from inbounds.cli.mapping import add_subject_arguments, map_and_shape, sizes_from
from inbounds.cli.planning import add_planning_arguments, plan_from
from inbounds.cli.streams import print_json, read_file
from inbounds.copying import element_named, read_map
from inbounds.indexing.errors import ArgumentError, Source, Span, UnsupportedError

Document = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subject_arguments(parser, "print what a warp's request through it costs", sizes=False)
    parser.add_argument("--thread", metavar="NAME", help="the map's dimension that numbers threads")
    parser.add_argument("--instruction", metavar="NAME", help="print only this instruction's maps")
    parser.add_argument(
        "--kernel",
        metavar="NAME",
        help="print only the kernels whose names hold this text, or for a .cu file this one",
    )
    parser.add_argument(
        "--physical", action="store_true", help="order an instruction's axes by their layouts"
    )
    add_planning_arguments(parser)
    prove_cuda.add_reading_arguments(parser, kernel=False)


def run(options: argparse.Namespace) -> int:
    if prove_cuda.is_cuda(options):
        document, lines = _of_cuda(options), _program_lines
    elif subject := map_and_shape(options):
        document, lines = _of_map(*subject, options), _map_lines
    else:
        document, lines = _of_program(parse_hlo(read_file(options.file)), options), _program_lines
    if options.json:
        print_json(document)
    else:
        print("\n".join(lines(document)).strip())
    return 0


def _of_cuda(options: argparse.Namespace) -> Document:
    from inbounds.clang.mapping import mapped_kernels

    def place(span: Span | None) -> Document | None:
        if span is None:
            return None
        return {"file": span.source.name, "line": span.line, "column": span.column, "text": span.text}

    kernels = [
        {
            "name": each.kernel.name,
            "launch": each.launch,
            "sizes": each.sizes,
            "accesses": [_of_access(access) | {"source": place(access.span)} for access in each.accesses],
            "unmapped": [
                {"buffer": access.buffer.name, "source": place(access.span)} for access in each.unmapped
            ],
        }
        for each in mapped_kernels(prove_cuda.cuda_file(options), sizes_from(options))
    ]
    return {"instructions": [], "kernels": kernels, "opaque": []}


def _of_map(text: Source, shape: Source, options: argparse.Namespace) -> Document:
    m, extents = read_map(text, shape)
    sizes = sizes_from(options)
    names = {*m.sizes, *(name for extent in extents for name in extent.variables)}
    for name in sorted(names ^ sizes.keys()):
        raise ArgumentError(
            f"give the size {name} a value: --size {name}=1024"
            if name in names
            else f"there is no size {name}"
        )
    m = m.with_sizes(**{name: sizes[name] for name in m.sizes})
    thread = thread_of(m, options.thread)
    cost = warp_cost(
        m, [extent.evaluate(sizes) for extent in extents], element_named(options.type).bytes, thread=thread
    )
    return {"map": str(m.simplify()), "thread": thread, "cost": cost and cost._asdict()}


def _of_program(module: Module, options: argparse.Namespace) -> Document:
    document: Document = {"instructions": [], "kernels": [], "opaque": []}
    if options.instruction is not None:
        document["instructions"] = [_of_instruction(_named(module, options.instruction), options.physical)]
    elif options.kernel is None:
        with suppress(UnsupportedError):  # if the root is control flow or opaque, the kernels still have maps
            document["instructions"] = [_of_instruction(module.entry.root, options.physical)]
    if options.instruction is None or options.kernel is not None:
        plan = plan_from(options, module)
        kernels = [kernel for kernel in plan.kernels if (options.kernel or "") in f"{kernel.name}_kernel"]
        if options.kernel is not None and not kernels:
            raise ArgumentError(f"no kernel's name holds {options.kernel!r}; `inbounds emit` lists them")
        document["kernels"] = [
            {"name": kernel.name, "accesses": list(map(_of_access, kernel_maps(kernel)))}
            for kernel in tracked(kernels, "mapping")
        ]
        document["opaque"] = list(map(asdict, plan.opaque))
    return document


def _named(module: Module, name: str) -> Instruction:
    for computation in (module.entry, *module.computations):
        for instruction in computation.instructions:
            if instruction.name == name.removeprefix("%"):
                return instruction
    raise ArgumentError(f"there is no instruction named {name!r}")


def _of_instruction(op: Instruction, physical: bool) -> Document:
    backward = [output_to_input(op, output, physical) for output in range(len(leaves(op.shape)))]
    forward = [input_to_output(op, operand, physical) for operand in range(len(op.operands))]
    texts = [[[list(map(str, maps)) for maps in each] for each in side] for side in (backward, forward)]
    operands = [operand.name for operand in op.operands]
    return {
        "name": op.name,
        "opcode": op.opcode,
        "operands": operands,
        "output_to_input": texts[0],
        "input_to_output": texts[1],
    }


def _of_access(access: AccessMap) -> Document:
    fields = {key: getattr(access, key) for key in ("kind", "buffer", "space", "bytes")}
    cost = access.cost and access.cost._asdict()
    return fields | {
        "map": str(access.map),
        "depends_on_data": bool(access.map.runtime_variables),
        "cost": cost,
    }


def _map_lines(document: Document) -> Iterator[str]:
    yield document["map"]
    if document["cost"] is None:
        yield "no sampled warp has a point in the domain"
        return
    yield f"a warp is 32 consecutive values of {document['thread']}"
    yield from (
        f"in {space} memory: {WarpCost(**document['cost']).described(space)}"
        for space in ("global", "shared")
    )


def _program_lines(document: Document) -> Iterator[str]:
    for op in document["instructions"]:
        yield f"{op['name']} = {op['opcode']}({', '.join(op['operands'])})"
        for output, by_operand in enumerate(op["output_to_input"]):
            for name, maps in zip(op["operands"], by_operand, strict=True):
                yield from (f"  output {output} reads {name}:\n    {text}" for text in maps)
        for name, by_output in zip(op["operands"], op["input_to_output"], strict=True):
            for output, maps in enumerate(by_output):
                yield from (f"  {name} reaches output {output}:\n    {text}" for text in maps)
    for kernel in document["kernels"]:
        yield f"\nkernel {kernel['name']}" + (f": {kernel['launch']}" if "launch" in kernel else "")
        for access in kernel["accesses"]:
            yield (
                "  {kind} of {bytes} bytes, {buffer} in {space} memory".format_map(access) + f"{_at(access)}:"
            )
            yield f"    {access['map']}"
            if access["cost"]:
                proviso = ", if the warp's threads read the same indices" * access["depends_on_data"]
                yield f"    {WarpCost(**access['cost']).described(access['space'])}{proviso}"
        for access in kernel.get("unmapped", ()):
            yield f"  the access to {access['buffer']}{_at(access)} has no map, or never runs at these sizes"
    for step in document["opaque"]:
        yield f"\n{step['instruction']} is opaque: {step['reason']}"


def _at(access: Document) -> str:
    return (
        printable(", `{text}` at {file}:{line}".format_map(access["source"])) if access.get("source") else ""
    )
