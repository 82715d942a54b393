"""`inbounds prove FILE.cu`, and the options with which any subcommand reads such a file."""

from __future__ import annotations

import argparse
import re
from decimal import Decimal
from typing import TYPE_CHECKING

from inbounds.cli.streams import read_argument
from inbounds.indexing.errors import ArgumentError
from inbounds.proving import CUDA_SUFFIXES

if TYPE_CHECKING:
    from inbounds.analysis.proofs.verdict import Report
    from inbounds.clang.file import CudaFile


def add_arguments(parser: argparse._ActionsContainer, *, kernel: bool = True) -> None:
    if kernel:
        parser.add_argument("--kernel", metavar="NAME", help="one kernel, such as 'scale<float>'")
    parser.add_argument(
        "--contract",
        metavar="TEXT",
        help="what the host guarantees, or - (default: the comments that start with `inbounds:`)",
    )
    parser.add_argument(
        "-p", dest="database", metavar="DIR", help="take the flags from compile_commands.json there"
    )
    parser.add_argument("--memory", metavar="BYTES", help="what all buffers together fit (default: 80e9)")


def add_reading_arguments(parser: argparse.ArgumentParser, *, kernel: bool) -> None:
    """For a subcommand other than `prove`."""
    parser.add_argument(
        "arguments", nargs="*", metavar="FLAG", help="for a .cu file, after --, the compiler's flags"
    )
    add_arguments(parser.add_argument_group("CUDA C++"), kernel=kernel)


def is_cuda(options: argparse.Namespace) -> bool:
    """Whether the subject is a CUDA file. If not, the options for one are an error."""
    if options.map is None and (options.file or "").endswith(CUDA_SUFFIXES):
        return True
    if options.arguments or any(
        each is not None for each in (options.contract, options.database, options.memory)
    ):
        raise ArgumentError("--contract, -p, --memory and the compiler's flags go with a .cu file")
    return False


def prove(options: argparse.Namespace) -> Report:
    from inbounds.clang.proving import prove_file

    return prove_file(cuda_file(options), options.check, options.timeout)


def cuda_file(options: argparse.Namespace) -> CudaFile:
    from inbounds.analysis.proofs.frontends.contract.meaning import DEFAULT_MEMORY
    from inbounds.clang.file import CudaFile, Request

    contract = None if options.contract is None else read_argument(options.contract, "--contract")
    memory = DEFAULT_MEMORY if options.memory is None else _bytes(options.memory)
    return CudaFile(
        Request(
            options.file, options.kernel, contract, options.arguments, options.database, memory, options.arch
        )
    )


def _bytes(text: str) -> int:
    if re.fullmatch(r"[0-9]{1,20}(\.[0-9]{1,20})?([eE][0-9]{1,2})?", text) and 1 <= Decimal(text) <= 2**57:
        return int(Decimal(text))
    raise ArgumentError(f"--memory takes a number of bytes from 1 to 2**57, such as 80e9, not {text!r}")
