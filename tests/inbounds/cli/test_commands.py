"""The subcommands as a user runs them."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from inbounds.runtime.compilers import find_nvcc

EXAMPLES = sorted(path.name for path in (Path(__file__).parents[3] / "examples").glob("*.hlo"))
RELU = "examples/bias_relu.hlo"
NEGATE = "main {\n  x = f32[3] parameter(0)\n  ROOT y = f32[3] negate(x)\n}\n"
SHIFT = ("--map", "(i) -> (i + 1), domain: i in [0, n - 2]", "--shape", "n")


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_example_is_mapped_proved_printed_and_run(command, name):
    path = f"examples/{name}"
    assert command("maps", path, "--json").json["kernels"][0]["accesses"]
    assert command("prove", path, "--json").json["verdict"] == "proved"
    assert command("emit", path, "--json").json["fusions"][0]["reason"]
    assert command("run", path, "--check", "--json").json["matches"]


def test_prove_exits_by_its_verdict(command):
    assert command("prove", *SHIFT, "--index-type", "s64", "--check", "bounds").status == 0
    assert command("prove", "examples/kernels/overflow.toml").status == 1


@pytest.mark.parametrize("subcommand", ["maps", "prove", "emit", "run"])
def test_a_file_as_people_save_it_and_standard_input_give_the_same(command, subcommand):
    Path("saved.hlo").write_bytes(b"\xef\xbb\xbf" + NEGATE.replace("\n", "\r\n").replace("  ", "\t").encode())
    clean = command(subcommand, "-", stdin=NEGATE)
    assert clean.status == 0 and command(subcommand, "saved.hlo") == clean


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("prove", "missing.hlo"), "missing.hlo"),
        (("prove", "--map", "(i) -> (i), domain: i in [0, 3]", "--shape", "2, 2"), "rank 2"),
        (("emit", RELU, "--arch", "sm_1"), "unknown architecture"),
        (("emit",), "give a FILE"),
        (("maps", RELU, "--instruction", "nothing"), "no instruction named"),
        (("maps", *SHIFT), "--size n="),
        (("run", *SHIFT), "--size n="),
        (("run", *SHIFT, "--size", "n=x"), "positive integer"),
        (("simplify", "(i) -> (i"), "1:10"),
    ],
)
def test_bad_input_exits_2_and_says_why(command, arguments, message):
    outcome = command(*arguments, "--json")
    assert outcome.status == 2 and message in outcome.error and outcome.json["error"]["message"]


def test_run_reads_and_writes_arrays(command):
    np.save("x.npy", np.float32([1, 2, 4]))
    assert command("run", "-", "x.npy", "-o", "y.npy", stdin=NEGATE).status == 0
    assert command("run", "y.npy", *SHIFT, "--check", "-o", "z.npy").status == 0
    assert np.load("z.npy").tolist() == [-2, -4]


def test_stablehlo_and_dump_folders(command):
    jax = pytest.importorskip("jax")
    Path("f.mlir").write_text(jax.jit(lambda x: x.sum(0)).lower(np.ones((4, 3), np.float32)).as_text())
    assert command("run", "f.mlir", "--check", "--json").json["matches"]
    Path("dump").mkdir()
    for number in range(2):
        shutil.copy(RELU, f"dump/module_000{number}.jit_f.before_optimizations.txt")
    report = command("prove", "dump", "--json").json
    assert report["verdict"] == "proved" and len(report["modules"]) == 2


@pytest.mark.nvcc
def test_exported_files_build_with_nvcc_alone(command):
    files = command("emit", "examples/histogram.hlo", "--deterministic", "-o", "out", "--json").json["files"]
    header, source = sorted(files, reverse=True)
    Path("use.c").write_text(
        f'#include "{header}"\nint main(void) {{ return {Path(header).stem}_scratch_bytes() == 0; }}\n'
    )
    subprocess.run([find_nvcc(), "-arch=sm_90", "-std=c++17", source, "use.c", "-o", "use"], check=True)
    assert subprocess.run("./use").returncode == 0


def test_doctor_runs_a_kernel_on_each_backend(command):
    backends = command("doctor", "--json").json["backends"]
    assert all(backends[name]["works"] for name in ("host", "checked", "reference"))
    assert backends["cuda"]["works"] or "needs" in backends["cuda"]["detail"]
