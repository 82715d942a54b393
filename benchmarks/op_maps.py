"""Times the op maps of a fusion of chained diamonds, `x + transpose(x)`, which has 2^n paths."""

from __future__ import annotations

import time
from collections.abc import Callable

from inbounds.analysis import input_to_output, output_to_input
from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.parser import parse_hlo

LENGTHS = (25, 50, 100, 200, 400, 800)
REPEATS = 5


def diamonds(length: int) -> Instruction:
    steps = "".join(
        f"t{k} = f32[64,64] transpose(x{k}), dimensions={{1,0}}\nx{k + 1} = f32[64,64] add(x{k}, t{k})\n"
        for k in range(length)
    )
    entry = "p = f32[64,64] parameter(0)\nf = f32[64,64] fusion(p), kind=kLoop, calls=body"
    return parse_hlo(f"body {{ x0 = f32[64,64] parameter(0)\n{steps} }}\nENTRY e {{ {entry} }}").entry.root


def milliseconds(query: Callable[[Instruction], object], fusion: Instruction) -> float:
    """The least CPU time of a few runs."""
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        query(fusion)
        times.append(time.process_time() - start)
    return 1000 * min(times)


def main() -> None:
    print("| Diamonds | `output_to_input` (ms) | `input_to_output` (ms) | Both, per diamond (ms) |")
    print("|---:|---:|---:|---:|")
    for length in LENGTHS:
        fusion = diamonds(length)
        backward, forward = milliseconds(output_to_input, fusion), milliseconds(input_to_output, fusion)
        print(f"| {length} | {backward:.1f} | {forward:.1f} | {(backward + forward) / length:.2f} |")


if __name__ == "__main__":
    main()
