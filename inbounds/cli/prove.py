"""`inbounds prove`: the verdict on a map, a kernel or a program, as text and as the exit status."""

from __future__ import annotations

import argparse
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from inbounds import proving
from inbounds.analysis.proofs.frontends.maps import INDEX_TYPES
from inbounds.analysis.proofs.report.audit import audited
from inbounds.analysis.proofs.report.sarif import sarif
from inbounds.analysis.proofs.verdict import Report, Verdict
from inbounds.cli import prove_call, prove_cuda
from inbounds.cli.planning import add_planning_arguments, plan_from
from inbounds.cli.streams import console, print_json, read_argument, read_file
from inbounds.indexing.errors import ArgumentError, Source

if TYPE_CHECKING:
    from inbounds.capture.reporting import CallReport

EXIT_STATUS = {Verdict.PROVED: 0, Verdict.REFUTED: 1, Verdict.UNKNOWN: 3}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="an HLO program, a TOML kernel file, a .cu file, a Triton wrapper as module:function, or -",
    )
    parser.add_argument(
        "arguments",
        nargs="*",
        metavar="ARGUMENT",
        help="the wrapper's arguments; or for a .cu file, after --, the compiler's flags",
    )
    parser.add_argument("--map", help="an indexing map in place of FILE, or -")
    parser.add_argument("--shape", help="the shape that the map indexes, such as 'm, n'")
    parser.add_argument(
        "--check",
        action="append",
        metavar="CLAIM",
        help="a kind of claim, such as bounds, races, coverage or overflow; may be repeated "
        "(default for a map: bounds and overflow)",
    )
    parser.add_argument(
        "--index-type",
        choices=list(INDEX_TYPES),
        help=f"what the map's arithmetic must fit (default: {proving.DEFAULT_INDEX_TYPE})",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"after this long, what is undecided is unknown (default: {proving.DEFAULT_TIMEOUT:g}; "
        "for Triton and CUDA, 60; for a program, 60 for each claim)",
    )
    parser.add_argument("--audit", action="store_true", help="have z3 check each proved obligation again")
    parser.add_argument(
        "--smt", type=Path, metavar="DIR", help="write each proved obligation there as SMT-LIB"
    )
    parser.add_argument(
        "--sarif",
        nargs="?",
        const="-",
        metavar="PATH",
        help="write the claims that are not proved there as SARIF, or without a path print only that",
    )
    add_planning_arguments(parser)
    prove_call.add_arguments(parser.add_argument_group("Triton"))
    prove_cuda.add_arguments(parser.add_argument_group("CUDA C++"))


def run(options: argparse.Namespace) -> int:
    if (options.file is None) == (options.map is None):
        raise ArgumentError("give either a FILE to prove or --map")
    if options.sarif == "-" and options.json:
        raise ArgumentError("--json and --sarif cannot both be printed; give --sarif a path")
    if options.smt:
        options.smt.mkdir(parents=True, exist_ok=True)
    if options.audit or options.smt:
        report = audited(
            partial(_report, options), options.audit, options.smt and partial(_save, options.smt)
        )
    else:
        report = _report(options)
    if options.sarif:
        text = json.dumps(sarif(report, options.file or "--map", Path.cwd()), indent=1)
        if options.sarif == "-":
            print(text)
            return EXIT_STATUS[report.verdict]
        Path(options.sarif).write_text(text + "\n", encoding="utf-8")
    if options.reproduce:
        print(prove_call.reproducer(cast("CallReport", report)))
    elif options.json:
        print_json(report.to_json())
    else:
        print_report(report)
    return EXIT_STATUS[report.verdict]


def print_report(report: Report) -> None:
    from rich.text import Text

    console().print(Text("\n").join(Text.assemble(*line) for line in report.lines()))


def _report(options: argparse.Namespace) -> Report:
    settings = (options.check, options.index_type, options.timeout)
    if options.reproduce and (options.file is None or not prove_call.is_call(options.file)):
        raise ArgumentError("--reproduce goes with a Triton wrapper, named as module:function")
    if options.map is not None:
        shape = None if options.shape is None else Source(options.shape, "--shape")
        return proving.prove_map(read_argument(options.map, "--map"), shape, *settings)
    if options.shape is not None or options.index_type is not None:
        raise ArgumentError("--shape and --index-type go with --map; a file has its own")
    if options.file.endswith(proving.CUDA_SUFFIXES):
        return proving.with_claims(prove_cuda.prove(options), options.check)
    if prove_call.is_call(options.file):
        return prove_call.prove(options)
    if options.arguments:
        raise ArgumentError(f"{options.file} takes no arguments, and was given {options.arguments[0]}")
    return proving.prove_file(read_file(options.file), *settings, partial(plan_from, options))


def _save(folder: Path, name: str, script: str) -> None:
    (folder / name).write_text(script, encoding="utf-8")
