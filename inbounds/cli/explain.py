"""`inbounds explain`: one offline HTML page that pictures a program's kernels, or a map."""

from __future__ import annotations

import argparse
from contextlib import suppress
from pathlib import Path

from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.analysis.proofs.maps import CHECKS
from inbounds.analysis.proofs.plans import prove_plan
from inbounds.cli import prove_cuda
from inbounds.cli.mapping import add_subject_arguments, map_and_shape, sizes_from
from inbounds.cli.planning import add_planning_arguments, device_from, plan_from
from inbounds.cli.streams import print_json, read_file
from inbounds.copying import element_named, plan_map, read_map
from inbounds.explain import document, page
from inbounds.indexing.errors import ArgumentError, InboundsError, Source
from inbounds.proving import prove_map


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subject_arguments(parser, "picture it, with all four claims", sizes=False)
    parser.add_argument(
        "-o",
        "--output",
        metavar="PAGE",
        help="where to write, or - (default: FILE's name with .html, in this folder)",
    )
    add_planning_arguments(parser)
    prove_cuda.add_reading_arguments(parser, kernel=True)


def run(options: argparse.Namespace) -> int:
    if prove_cuda.is_cuda(options):
        stem, shown = Path(options.file).stem, _of_cuda(options)
    elif subject := map_and_shape(options):
        stem, shown = "map", _of_map(*subject, options)
    else:
        plan = plan_from(options, parse_hlo(read_file(options.file)))
        stem = "program" if options.file == "-" else Path(options.file).stem
        shown = document.of_program(plan, prove_plan(plan))
    text, path = page.render(shown), Path(options.output or f"{stem}.html")
    if options.output == "-":
        outcome = {"page": text}
    elif options.file and path.resolve() == Path(options.file).resolve():
        raise ArgumentError(f"the page would replace {options.file}; name another file with -o")
    else:
        path.write_text(text, encoding="utf-8")
        outcome = {"file": str(path)}
    if options.json:
        print_json(outcome | {"verdict": shown["verdict"]})
    else:
        print(*outcome.values())
    return 0


def _of_cuda(options: argparse.Namespace) -> document.Document:
    from inbounds.clang.mapping import mapped_kernels
    from inbounds.clang.proving import prove_file

    file = prove_cuda.cuda_file(options)
    return document.of_cuda(file.source, mapped_kernels(file, sizes_from(options)), prove_file(file))


def _of_map(text: Source, shape: Source, options: argparse.Namespace) -> document.Document:
    copy = None
    with suppress(InboundsError):  # not every map is a copy that stays in bounds, and the claims say why
        copy = plan_map(text, shape, options.type, device_from(options))
    report = prove_map(text, shape, CHECKS, None, None)
    return document.of_map(
        *read_map(text, shape), element_named(options.type).bytes, sizes_from(options), report, copy
    )
