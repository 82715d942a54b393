"""`inbounds emit`: a program's kernels as CUDA C or Triton, after what was fused, how it runs, and why."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from inbounds.analysis.hlo.opcodes import require_runnable
from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.kernel.plan import Plan
from inbounds.building import require_ready
from inbounds.cli.mapping import add_subject_arguments, map_and_shape
from inbounds.cli.planning import add_planning_arguments, device_from, plan_from
from inbounds.cli.streams import print_json, read_file
from inbounds.copying import plan_map
from inbounds.emitters.cuda.export import print_export
from inbounds.emitters.cuda.names import kernel_symbols
from inbounds.emitters.cuda.spelling import comment
from inbounds.emitters.source import print_sources
from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.memory import scratch_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subject_arguments(parser, "print the kernel out[d] = in[map(d)]", sizes=False)
    parser.add_argument(
        "-o", "--output", metavar="DIR", help="write a .cu file and a header with a C launcher"
    )
    add_planning_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if subject := map_and_shape(options):
        plan = plan_map(*subject, options.type, device_from(options))
        require_ready(plan)
    else:
        module = parse_hlo(read_file(options.file))
        if options.output is not None:
            require_runnable(module.entry)
            options.triton = False  # the files build with nvcc alone
        plan = plan_from(options, module)
    _show(plan, options)
    return 0


def _show(plan: Plan, options: argparse.Namespace) -> None:
    files = [] if options.output is None else _export(plan, Path(options.output))
    sources = {} if files else print_sources(plan.kernels)
    if options.json:
        texts = {"source": sources.get("cuda", ""), "triton_source": sources.get("triton", "")}
        print_json(_document(plan) | ({"files": files} if files else texts))
    elif files:
        print("\n".join(files))
    else:
        mark = "//" if "cuda" in sources else "#"
        summary = "".join(f"{mark}{line.removeprefix('//')}\n" for line in comment("\n".join(_summary(plan))))
        print(summary, *sources.values(), sep="\n", end="")


def _export(plan: Plan, folder: Path) -> list[str]:
    require_ready(plan)
    files = {folder / name: text for name, text in print_export(plan).items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ArgumentError(f"cannot write to {folder}: {error.strerror}") from None
    return list(map(str, files))


def _summary(plan: Plan) -> Iterator[str]:
    symbols = kernel_symbols(plan.kernels)
    scratch = scratch_bytes(plan)
    yield f"{plan.name}, for {plan.device.arch}. Kernels: {len(symbols)}. Scratch: {scratch} bytes."
    for fusion in plan.fusions:
        yield ""
        yield f"{', '.join(fusion.roots)} (instructions: {len(fusion.instructions)})"
        yield f"  schedule: {fusion.schedule}"
        yield f"  reason:   {fusion.reason}"
        yield f"  cut:      {fusion.cut}"
        yield f"  kernels:  {', '.join(symbols[number] for number in fusion.kernels) or 'none'}"
    for step in plan.opaque:
        yield ""
        yield f"{step.instruction} is opaque: {step.reason}"


def _document(plan: Plan) -> dict[str, object]:
    symbols = kernel_symbols(plan.kernels)
    return {
        "name": plan.name,
        "arch": plan.device.arch,
        "scratch_bytes": scratch_bytes(plan),
        "fusions": [
            asdict(each) | {"kernels": [symbols[number] for number in each.kernels]} for each in plan.fusions
        ],
        "kernels": [
            {
                "name": symbol,
                "schedule": kernel.schedule,
                "reason": kernel.reason,
                "blocks": str(kernel.grid) if kernel.grid.as_int is None else kernel.grid.as_int,
                "threads": kernel.threads,
                "shared_bytes": kernel.shared_bytes,
            }
            for symbol, kernel in zip(symbols, plan.kernels, strict=True)
        ],
        "opaque": [asdict(step) for step in plan.opaque],
    }
