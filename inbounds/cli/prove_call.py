"""`inbounds prove module:function ARGUMENT...`: the Triton kernels that a Python function launches."""

from __future__ import annotations

import argparse
import ast
import functools
import importlib
import re
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inbounds.indexing.errors import ArgumentError
from inbounds.proving_calls import example, fake_gpu, prove_call

if TYPE_CHECKING:
    from inbounds.capture.reporting import CallReport

_CALL = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<name>\w+(\.\w+)*)")
_KEYWORD = re.compile(r"(?P<name>[^\W\d]\w*)=(?!=)(?P<value>.*)", re.DOTALL)
_DEFINED_SIZE = re.compile(r"(\w+)\s*=\s*\d[\d_]*\s*[,\]]")


def add_arguments(group: Any) -> None:
    group.add_argument("--backward", action="store_true", help="prove the backward pass too")
    group.add_argument(
        "--assume",
        action="append",
        default=[],
        metavar="CONDITION",
        help="such as 'width %% 16 == 0'; may be repeated",
    )
    group.add_argument(
        "--values",
        action="append",
        default=[],
        metavar="PROMISE",
        help="about an index tensor, such as 'labels: [0, classes - 1] sorted distinct'; may be repeated",
    )
    group.add_argument(
        "--reproduce", action="store_true", help="print a script that makes the call at a witness's shapes"
    )


def is_call(subject: str) -> bool:
    return _CALL.fullmatch(subject) is not None and not Path(subject).exists()


def prove(options: argparse.Namespace) -> CallReport:
    sizes = [name for text in options.arguments for name in _DEFINED_SIZE.findall(text)]
    matches = [(text, _KEYWORD.fullmatch(text)) for text in options.arguments]
    arguments = [_argument(text, sizes) for text, match in matches if not match]
    keywords = {match["name"]: _argument(match["value"], sizes) for _, match in matches if match}
    values = {name.strip(): promise for name, _, promise in (each.partition(":") for each in options.values)}
    with fake_gpu(), redirect_stdout(sys.stderr):  # what the user's code prints is no part of the report
        call = functools.partial(_imported(options.file), *arguments, **keywords)
        settings = {name: getattr(options, name) for name in ("backward", "assume", "check", "timeout")}
        return prove_call(call, values=values, **settings)


def reproducer(report: CallReport) -> str:
    return (
        report.reproducer()
        if report.reproducers
        else f"# The verdict is {report.verdict}: there is no witness to reproduce."
    )


def _imported(subject: str) -> Any:
    """As `python -m` would find the module. A class of `torch.autograd` stands for its `apply`."""
    import torch

    from inbounds.capture.places import describe, span_of_error

    module, _, name = subject.rpartition(":")
    folder = Path(module).parent if module.endswith(".py") else Path()
    sys.path.insert(0, str(folder.resolve()))
    try:
        imported = importlib.import_module(Path(module).stem if module.endswith(".py") else module)
        found: Any = functools.reduce(getattr, name.split("."), imported)
    except Exception as error:
        raise ArgumentError(f"cannot import {subject}: {describe(error)}", span_of_error(error)) from None
    return found.apply if torch.autograd.Function in getattr(found, "__mro__", ()) else found


def _argument(text: str, sizes: Collection[str]) -> Any:
    """A Python literal, a tensor, an expression of sizes, one of torch's types, or else the text itself."""
    import torch

    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        pass
    if text.startswith("torch.") and isinstance(
        dtype := getattr(torch, text.removeprefix("torch."), None), torch.dtype
    ):
        return dtype
    return example(text) if "[" in text or set(re.findall(r"\w+", text)) & set(sizes) else text
