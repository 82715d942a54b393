"""Proves bounds, overflow and alignment again from the CUDA C that `emit -o` prints.

usage: printed.py [PROGRAM.hlo ...]    (default: the workloads of compare.py, which need JAX and PyTorch)
"""

from __future__ import annotations

import io
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import inbounds
from inbounds.cli import main

CHECKS = ("bounds", "overflow", "alignment")
TIMEOUT = 600  # seconds; a program may have a dozen kernels


def workloads() -> Iterator[tuple[str, str]]:
    import jax
    import numpy as np
    from workloads import WORKLOADS

    for work in WORKLOADS:
        inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in work.inputs(np.random.default_rng(0))]
        yield work.name, jax.jit(work.jax_fn).lower(*inputs).as_text("hlo")


def is_proved(name: str, text: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.hlo").write_text(text, encoding="utf-8")
        with redirect_stdout(io.StringIO()):
            main(["emit", f"{folder}/program.hlo", "-o", folder, "--arch", "sm_90"])
        start = time.process_time()  # which leaves out clang
        report = inbounds.prove(next(Path(folder).glob("*.cu")), check=CHECKS, timeout=TIMEOUT)
    kernels, seconds = len({claim.kernel for claim in report.claims}), time.process_time() - start
    print(f"| {name} | {kernels} | {len(report.claims)} | {report.verdict} | {seconds:.1f} |", flush=True)
    return bool(report)


if __name__ == "__main__":
    given = [(path.stem, path.read_text(encoding="utf-8")) for path in map(Path, sys.argv[1:])]
    print("| Program | Kernels | Claims | Verdict | CPU seconds |\n|---|--:|--:|---|--:|")
    verdicts = [is_proved(*program) for program in given or workloads()]
    sys.exit(not all(verdicts))
