"""The options with which a subcommand takes a map in place of a file."""

from __future__ import annotations

import argparse
import re

from inbounds.cli.streams import read_argument
from inbounds.indexing.errors import ArgumentError, Source


def add_subject_arguments(parser: argparse.ArgumentParser, meaning: str, *, sizes: bool = True) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="an HLO or StableHLO program, a dump folder, or -"
    )
    parser.add_argument("--map", help=f"an indexing map, or -, in place of FILE: {meaning}")
    parser.add_argument("--shape", help="the shape that the map indexes, such as 'm, n'")
    parser.add_argument("--type", default="f32", help="of the elements that the map indexes (default: f32)")
    if sizes:
        add_size_argument(parser)


def add_size_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        metavar="NAME=N",
        help="the value of a named size; a program is planned for the calls like that one",
    )


def map_and_shape(options: argparse.Namespace, *, takes_inputs: bool = False) -> tuple[Source, Source] | None:
    """None if the subject is a file."""
    if options.map is None:
        if options.file is None:
            raise ArgumentError("give a FILE, or a map with --map")
        if options.shape is not None:
            raise ArgumentError("--shape goes with --map; a file has its own shapes")
        return None
    if options.file is not None and not takes_inputs:
        raise ArgumentError("give a FILE or --map, not both")
    if options.shape is None:
        raise ArgumentError("--map needs --shape, the shape that the map indexes, such as 'm, n'")
    return read_argument(options.map, "--map"), Source(options.shape, "--shape")


def sizes_from(options: argparse.Namespace) -> dict[str, int]:
    sizes = {}
    for text in (part for each in options.size for part in each.split(",")):
        if not (found := re.fullmatch(r"\s*([\w.\[\]]+)\s*=\s*0*([1-9][0-9]{0,18})\s*", text)):
            raise ArgumentError(f"--size takes a name and a positive integer, as in n=1000, not {text!r}")
        sizes[found[1]] = int(found[2])
    return sizes
