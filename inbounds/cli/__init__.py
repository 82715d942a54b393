"""The `inbounds` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from inbounds.cli import dumps, progress
from inbounds.cli.streams import print_json
from inbounds.indexing.errors import InboundsError, LimitError

__all__ = ["main"]

BAD_INPUT = 2
INTERRUPTED, BROKEN_PIPE = 130, 141  # as a shell reports the two signals
COMMANDS = {
    "simplify": "print a simplified indexing map",
    "maps": "print the indexing maps of an instruction or of the kernels",
    "prove": "prove a program's kernels, a kernel file or a map",
    "emit": "print the kernels as source code",
    "run": "run a program or a map",
    "tiling": "print a dot fusion's iteration specs and fusion decisions",
    "explain": "write one HTML page that pictures the kernels",
    "doctor": "say which backends work here, and how to get the others",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit
        return BROKEN_PIPE
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    return status


def _dispatch(arguments: list[str]) -> int:
    try:
        options = _options(arguments)
    except SystemExit as stop:
        return BAD_INPUT if stop.code or not arguments else 0
    return _reported(options)


def _reported(options: argparse.Namespace) -> int:
    """Run, and turn bad input into a message."""
    try:
        if os.path.isdir(getattr(options, "file", None) or ""):
            return dumps.run_on_each(options, _reported)
        with progress.shown_on_terminal():
            status: int = options.run(options)
            return status
    except InboundsError as raised:
        error = raised
    except MemoryError:
        error = LimitError("this machine is out of memory")
    print(f"error: {error}", file=sys.stderr)
    if options.json:
        print_json({"error": _described(error)})
    return BAD_INPUT


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("inbounds", version("inbounds"))
        parser.exit()


def _options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "inbounds",
        description="Indexing maps, proofs and proved CUDA kernels.",
        epilog="`inbounds COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if [name] == arguments[:1]:  # importing only this one keeps start-up short
            module = importlib.import_module(f"inbounds.cli.{name}")
            module.add_arguments(command)
            if any(action.dest == "file" for action in command._actions):
                dumps.add_arguments(command)
            command.add_argument("--json", action="store_true", help="print JSON")
            command.set_defaults(run=module.run)
            if any(action.dest == "arguments" for action in command._actions):
                return _intermixed(command, arguments[1:])
    return parser.parse_args(arguments or ["--help"])


def _intermixed(command: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    """Further arguments may stand between the options. All after `--` are such, whatever they look like."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, verbatim = command.parse_intermixed_args(arguments[:end]), arguments[end + 1 :]
    if options.file is None and verbatim:
        options.file = verbatim.pop(0)
    options.arguments = [*options.arguments, *verbatim]
    return options


def _described(error: InboundsError) -> dict[str, object]:
    span = error.span
    place = {"file": span.source.name, "line": span.line, "column": span.column} if span else {}
    return {"kind": type(error).__name__, "message": error.message, "instruction": error.instruction, **place}
