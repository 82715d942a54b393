"""Times compiling chains of instructions for the host, each in a new process with no cache."""

from __future__ import annotations

import multiprocessing
import os
import resource
import time

import inbounds

STEPS = ("add(x{k}, y)", "tanh(x{k})", "multiply(x{k}, y)", "transpose(x{k}), dimensions={{1,0}}")


def measure(length: int) -> None:
    lines = [f"x{k + 1} = f32[32,32] {STEPS[k % len(STEPS)].format(k=k)}" for k in range(length)]
    text = "\n".join(["main {", "x0 = f32[32,32] parameter(0)", "y = f32[32,32] parameter(1)", *lines, "}"])
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    program = inbounds.compile(text, "host")
    seconds, grown = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"| {length:,} | {len(program.plan.kernels)} | {seconds:.1f} | {grown >> 10} |", flush=True)


if __name__ == "__main__":
    os.environ["INBOUNDS_CACHE_BYTES"] = "0"
    print("| Instructions | Kernels | Seconds | MiB more |\n|--:|--:|--:|--:|", flush=True)
    for count in (1_000, 10_000):
        process = multiprocessing.Process(target=measure, args=(count,))
        process.start()
        process.join()
