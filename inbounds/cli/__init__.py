"""The `inbounds` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from inbounds.cli.streams import print_json
from inbounds.indexing.errors import InboundsError

__all__ = ["main"]

BAD_INPUT = 2
COMMANDS = {
    "simplify": "print a simplified indexing map",
    "maps": "print the indexing maps of an instruction or of the kernels",
    "prove": "prove a program's kernels, a kernel file or a map",
    "emit": "print the kernels as source code",
    "run": "run a program or a map",
    "tiling": "print a dot fusion's iteration specs and fusion decisions",
    "doctor": "say which backends work here, and how to get the others",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        options = _parser(arguments[0] if arguments else "").parse_args(arguments)
    except SystemExit as stop:
        return BAD_INPUT if stop.code else 0
    try:
        status: int = options.run(options)
    except InboundsError as error:
        print(f"error: {error}", file=sys.stderr)
        if options.json:
            print_json({"error": _described(error)})
        return BAD_INPUT
    return status


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("inbounds", description="Indexing maps, proofs and proved CUDA kernels.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:  # importing only this one keeps start-up short
            module = importlib.import_module(f"inbounds.cli.{name}")
            command.add_argument("--json", action="store_true", help="print JSON")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _described(error: InboundsError) -> dict[str, object]:
    span = error.span
    place = {"file": span.source.name, "line": span.line, "column": span.column} if span else {}
    return {"kind": type(error).__name__, "message": error.message, "instruction": error.instruction, **place}
