"""`inbounds prove`: the verdict on a map, a kernel file or a program, as text and as the exit status."""

from __future__ import annotations

import argparse
from functools import partial

from inbounds import proving
from inbounds.analysis.proofs.access import INDEX_TYPES
from inbounds.analysis.proofs.rendering import report_lines
from inbounds.analysis.proofs.verdict import Report, Verdict
from inbounds.cli.planning import add_planning_arguments, plan_from
from inbounds.cli.streams import console, print_json, read_argument, read_file
from inbounds.indexing.errors import ArgumentError, Source

EXIT_STATUS = {Verdict.PROVED: 0, Verdict.REFUTED: 1, Verdict.UNKNOWN: 3}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("file", nargs="?", metavar="FILE", help="an HLO program or a TOML kernel file, or -")
    subject.add_argument("--map", help="an indexing map, or -")
    parser.add_argument("--shape", help="the shape that the map indexes, such as 'm, n'")
    parser.add_argument(
        "--check",
        action="append",
        metavar="CLAIM",
        help="bounds, races, coverage or overflow; may be repeated (default for a map: bounds and overflow)",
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
        "for a program, 60 for each claim)",
    )
    add_planning_arguments(parser)


def run(options: argparse.Namespace) -> int:
    settings = (options.check, options.index_type, options.timeout)
    if options.map is not None:
        shape = None if options.shape is None else Source(options.shape, "--shape")
        report = proving.prove_map(read_argument(options.map, "--map"), shape, *settings)
    elif options.shape is not None:
        raise ArgumentError("--shape goes with --map; a file has its own shapes")
    else:
        report = proving.prove_file(read_file(options.file), *settings, partial(plan_from, options))
    if options.json:
        print_json(report.to_json())
    else:
        print_report(report)
    return EXIT_STATUS[report.verdict]


def print_report(report: Report) -> None:
    from rich.text import Text

    console().print(Text("\n").join(Text.assemble(*line) for line in report_lines(report)))
