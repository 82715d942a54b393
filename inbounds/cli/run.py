"""`inbounds run`: runs a program on files' or seeded arrays, and checks, times or saves the result."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.progress import working
from inbounds.cli import arrays
from inbounds.cli.mapping import add_subject_arguments, map_and_shape, sizes_from
from inbounds.cli.planning import add_planning_arguments
from inbounds.cli.streams import print_json, read_file
from inbounds.copying import compile_map
from inbounds.indexing.errors import ArgumentError
from inbounds.program import BACKENDS, Program, compile
from inbounds.runtime.gpus import COMPILERS
from inbounds.runtime.signature import Sizes, flattened, shape_of

MISMATCH = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subject_arguments(parser, "run out[d] = in[map(d)]")
    parser.add_argument(
        "inputs", nargs="*", metavar="INPUT", help=".npy or .npz files (default: seeded arrays)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="of the inputs, if no files are given (default: 0)"
    )
    parser.add_argument("--backend", choices=BACKENDS, default="auto", help="default: the first that works")
    parser.add_argument(
        "--compiler", choices=COMPILERS, help="of the cuda backend (default: the first that works)"
    )
    parser.add_argument("--checked", action="store_true", help="run on the host, and check every access")
    parser.add_argument(
        "--check", action="store_true", help="compare with the reference; exit 1 if it differs"
    )
    parser.add_argument("--bench", action="store_true", help="time a call")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="save the outputs as .npz, or the only one as .npy"
    )
    add_planning_arguments(parser, arch=False)


def run(options: argparse.Namespace) -> int:
    if subject := map_and_shape(options, takes_inputs=True):
        if options.compiler:
            raise ArgumentError("--compiler goes with a file; for a map, set INBOUNDS_CUDA_COMPILER")
        options.inputs = [*filter(None, [options.file]), *options.inputs]
        build, sizes = partial(compile_map, *subject, options.type), sizes_from(options)
        program = build(options.backend, checked=options.checked)
        inputs = _inputs(program, options, arrays.Integers(), sizes)
        return _execute(program, inputs, sizes, lambda: build("reference")(*inputs, sizes=sizes), options)
    source = read_file(options.file)
    settings = {"schedule": options.schedule, "checked": options.checked, "compiler": options.compiler}
    program = compile(source, options.backend, options.deterministic, **settings)
    inputs = _inputs(program, options, arrays.Integers.for_module(parse_hlo(source)), {})
    return _execute(program, inputs, {}, lambda: compile(source, "reference")(*inputs), options)


def _inputs(
    program: Program, options: argparse.Namespace, integers: arrays.Integers, sizes: Sizes
) -> list[NDArray[Any]]:
    wanted = program._signature.inputs
    if options.inputs:
        return arrays.read_inputs(options.inputs, wanted)
    if options.seed < 0:
        raise ArgumentError(f"--seed must not be negative, but is {options.seed}")
    for size in program._signature.sizes:
        if (name := size.variable.name) not in sizes:
            raise ArgumentError(
                f"give the size {name} a value, as in --size {name}=1000, or give an input file"
            )
    rng = np.random.default_rng(options.seed)
    return [arrays.seeded(array.type, shape_of(array, sizes), rng, integers) for array in wanted]


def _execute(
    program: Program,
    inputs: Sequence[NDArray[Any]],
    sizes: Sizes,
    reference: Callable[[], Any],
    options: argparse.Namespace,
) -> int:
    """Run, do what the options ask, and report."""
    declared = program._signature.outputs
    endings = (".npz", ".npy") if len(declared) == 1 else (".npz",)
    if options.output is not None and not options.output.endswith(endings):
        raise ArgumentError(f"for this program, --output must end in {' or '.join(endings)}")
    with working("running"):
        outputs = list(flattened([program(*inputs, sizes=sizes)]))
    agreements: list[arrays.Agreement | None] = [None] * len(outputs)
    if options.check:
        with working("running the reference"):
            rows = zip(outputs, flattened([reference()]), declared, strict=True)
        agreements = [arrays.Agreement.of(have, want, array.type) for have, want, array in rows]
    if options.output is not None:
        arrays.write_outputs(options.output, outputs)
    report: dict[str, Any] = {
        "backend": program.backend,
        "checked": options.checked,
        "outputs": [
            {"type": str(array.type), "shape": list(values.shape)} | (asdict(agreement) if agreement else {})
            for array, values, agreement in zip(declared, outputs, agreements, strict=True)
        ],
    }
    if options.check:
        report["matches"] = all(output["matches"] for output in report["outputs"])
    if options.bench:
        report["microseconds"] = program.benchmark(*inputs, sizes=sizes) * 1e6
    if options.json:
        print_json(report)
    else:
        print("\n".join(_lines(report, outputs, agreements)))
    return 0 if report.get("matches", True) else MISMATCH


def _lines(
    report: dict[str, Any], outputs: Sequence[NDArray[Any]], agreements: Sequence[arrays.Agreement | None]
) -> Iterator[str]:
    checks = ", and every access passed its checks" * report["checked"]
    yield f"Ran on the {report['backend']} backend{checks}."
    for number, (output, values, agreement) in enumerate(
        zip(report["outputs"], outputs, agreements, strict=True)
    ):
        yield f"output {number}: {output['type']}{output['shape']}{f' {agreement}' if agreement else ''}"
        if not agreement:
            yield "  " + np.array2string(values, threshold=32, edgeitems=2, precision=5, prefix="  ")
    if "microseconds" in report:
        yield f"A call takes {report['microseconds']:,.1f} microseconds."
