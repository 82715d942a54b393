"""A folder that XLA wrote for `--xla_dump_to` stands for its modules, and a command runs on each."""

from __future__ import annotations

import argparse
import io
import json
import re
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

from inbounds.cli.streams import print_json
from inbounds.indexing.errors import ArgumentError

# As in module_0008.jit_f.sm_9.0_gpu_after_optimizations.txt; a prefix or a time may come first.
_MODULE_FILE = re.compile(r"(.*?module_\d+)\.(?:.*[._])?(before|after)_optimizations\.txt")
_GRAVITY = (0, 3, 1, 2)  # exit statuses: success, unknown, refuted or different, bad input
_VERDICTS = ("proved", "unknown", "refuted")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--optimized",
        action="store_true",
        help="if FILE is a folder from --xla_dump_to, take its modules as XLA optimized them",
    )


def run_on_each(options: argparse.Namespace, run: Callable[[argparse.Namespace], int]) -> int:
    """Returns the gravest status. One module alone is treated as if its file had been named."""
    files = _module_files(Path(options.file), "after" if options.optimized else "before")
    runs = [argparse.Namespace(**vars(options) | {"file": file}) for file in files]
    if len(runs) == 1:
        return run(runs[0])
    if getattr(options, "output", None) or getattr(options, "inputs", None):
        raise ArgumentError("\n  ".join(["files to read or write go with one module; name one of", *files]))
    statuses, documents = [], []
    for each in runs:
        if options.json:
            with redirect_stdout(io.StringIO()) as printed:
                statuses.append(run(each))
            documents.append({"file": each.file} | json.loads(printed.getvalue()))
        else:
            print("\n" * bool(statuses) + f"// {each.file}", flush=True)
            statuses.append(run(each))
    if options.json:
        whole = {}
        if any("verdict" in document for document in documents):
            verdicts = (document.get("verdict", "unknown") for document in documents)
            whole["verdict"] = max(verdicts, key=_VERDICTS.index)
        print_json(whole | {"modules": documents})
    return max(statuses, key=_GRAVITY.index)


def _module_files(folder: Path, stage: str) -> list[str]:
    """Each module at that stage, or at the only one that was dumped."""
    chosen: dict[str, str] = {}
    for path in sorted(folder.glob("*_optimizations.txt")):
        found = _MODULE_FILE.fullmatch(path.name)
        if found and path.is_file() and (found[2] == stage or found[1] not in chosen):
            chosen[found[1]] = str(path)
    if not chosen:
        raise ArgumentError(
            f"{folder} is a folder, but not one from --xla_dump_to: it has no module_*_optimizations.txt"
        )
    return list(chosen.values())
