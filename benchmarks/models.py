"""Times whole PyTorch models under `backend="inbounds"`, beside eager PyTorch and Inductor. It needs a GPU.

usage: models.py [--profile FOLDER] [--compilers NAME,...] [MODEL ...]

A step is a forward and a backward pass. The graph networks are PyTorch Geometric's, three layers of width
128, on four graphs of 70,000 to 100,000 nodes with 20 edges each. Every model and compiler has a process of
its own. They compile side by side, each on one core with empty caches, and are then timed one at a time.
`one_thread_us` is a step without autograd's own thread, and `no_fusions_us` is one in which our fusions
cost nothing. GCN-fullgraph is GCN under `fullgraph=True`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

COMPILERS = ("inductor", "inbounds", "deterministic")


def graph_network(name):
    import torch
    import torch_geometric.nn

    def graph(nodes):
        popularity = torch.arange(1, nodes + 1, device="cuda")[torch.randperm(nodes)] ** -0.5
        targets = torch.multinomial(popularity, 20 * nodes, replacement=True)
        return torch.randn(nodes, 128, device="cuda"), torch.stack(
            [torch.randint_like(targets, nodes), targets]
        )

    model = getattr(torch_geometric.nn, name)(128, 128, 3)
    return model, [graph(nodes) for nodes in (100_000, 90_001, 80_000, 70_001)]


def transformer():
    import torch
    from torch import nn

    layer = nn.TransformerEncoderLayer(512, 8, dropout=0, batch_first=True, norm_first=True)
    model = nn.Sequential(nn.Embedding(32_000, 512), layer, nn.Linear(512, 1024))
    return model, [((32_000 ** torch.rand(32, 1024, device="cuda")).long() - 1,)]


def convolutions():
    import torch
    from torch import nn

    layers = [nn.Conv2d(3, 64, 3), nn.ReLU(), nn.MaxPool2d(3, 2), nn.Conv2d(64, 128, 3), nn.BatchNorm2d(128)]
    return nn.Sequential(*layers, nn.Upsample(scale_factor=2)), [
        (torch.randn(64, 3, 128, 128, device="cuda"),)
    ]


GRAPH_NETWORKS = {name: partial(graph_network, name) for name in ("GCN", "GraphSAGE", "GAT", "GIN")}
MODELS = GRAPH_NETWORKS | {
    "GCN-fullgraph": GRAPH_NETWORKS["GCN"],
    "transformer": transformer,
    "convolutions": convolutions,
}


@contextmanager
def skipped_fusions():
    """Each fusion runs once for each size, and then only returns those results."""
    from torch._inductor.select_algorithm import extern_kernels

    run, results = extern_kernels.inbounds_fusion, {}

    def remembered(text, inputs, sizes):
        if (key := (text, *sizes)) not in results:
            results[key] = run(text, inputs, sizes)
        return results[key]

    with mock.patch.object(extern_kernels, "inbounds_fusion", remembered):
        yield


def measure(name, compiler, profile):
    """Compiles, says so, and waits for its turn to be timed."""
    import torch

    import inbounds  # noqa: F401 (in a source tree, this is what names the backend)

    def steps(forward, batches):
        losses = (forward(*batch).square().mean() for batch in batches)
        return [torch.autograd.grad(loss, model.parameters()) for loss in losses]

    def gradients(forward, batches):
        return torch.cat([each.flatten() for step in steps(forward, batches) for each in step])

    def microseconds(forward, repeats):
        start = time.perf_counter()
        for _ in range(repeats):
            steps(forward, batches)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats / len(batches) * 1e6

    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model, batches = MODELS[name]()
    want = gradients(model.cuda(), batches[-1:])
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.use_deterministic_algorithms(compiler == "deterministic")
    start = time.perf_counter()
    backend = "inductor" if compiler == "inductor" else "inbounds"
    compiled = torch.compile(
        model, dynamic=len(batches) > 1, fullgraph=name.endswith("fullgraph"), backend=backend
    )
    have = gradients(compiled, batches)
    row = {
        "error": float((have[-len(want) :] - want).norm() / want.norm()),
        "compile_s": time.perf_counter() - start,
    }
    torch.cuda.empty_cache()
    print("compiled", flush=True)
    input()
    row["same_bits"] = all(torch.equal(gradients(compiled, batches), have) for _ in range(9))
    row["step_us"] = statistics.median(microseconds(compiled, 2) for _ in range(5))
    with torch.autograd.set_multithreading_enabled(False):
        row["one_thread_us"] = statistics.median(microseconds(compiled, 2) for _ in range(5))
    row["peak_mb"] = torch.cuda.max_memory_allocated() >> 20
    if compiler == "inductor":
        row["eager_us"] = min(microseconds(model, 1) for _ in range(3))
    if compiler == "inbounds":
        with skipped_fusions():
            row["no_fusions_us"] = statistics.median(microseconds(compiled, 2) for _ in range(5))
    print(json.dumps(row), flush=True)
    input()  # neither profiling nor exiting may disturb the others' times
    if profile:
        with torch.profiler.profile() as trace:
            microseconds(compiled, 1)
        table = trace.key_averages().table(
            sort_by="self_device_time_total", max_name_column_width=70, row_limit=60
        )
        (profile / f"{name}-{compiler}.txt").write_text(table)


def start_worker(name, compiler, profile, caches):
    folders = {each: f"{caches}/{name}-{compiler}/{each}" for each in ("TORCHINDUCTOR", "TRITON", "INBOUNDS")}
    settings = {f"{each}_CACHE_DIR": folder for each, folder in folders.items()}
    settings |= {
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }
    command = [
        sys.executable,
        __file__,
        name,
        "--worker",
        compiler,
        *(["--profile", profile] if profile else []),
    ]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | settings
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--compilers", default=",".join(COMPILERS))
    parser.add_argument("--profile", type=Path, help="a folder for the time of each kernel")
    parser.add_argument("--worker", choices=COMPILERS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return measure(args.models[0], args.worker, args.profile)
    with tempfile.TemporaryDirectory() as caches:
        workers = {
            (name, compiler): start_worker(name, compiler, args.profile, caches)
            for name in args.models
            for compiler in args.compilers.split(",")
            if name in GRAPH_NETWORKS or compiler != "deterministic"
        }
        ready = {key: worker for key, worker in workers.items() if worker.stdout.readline()}
        for (name, compiler), worker in ready.items():
            print(file=worker.stdin, flush=True)
            row = json.loads(worker.stdout.readline() or "{}")
            print(
                f"{name:15}{compiler:14}", *(f"{key} {value:.5g} " for key, value in row.items()), flush=True
            )
        for worker in ready.values():
            print(file=worker.stdin, flush=True)
            if args.profile:
                worker.wait()
        return max(worker.wait() for worker in workers.values())


if __name__ == "__main__":
    raise SystemExit(main())
