"""`prove`, `maps` and `explain` on CUDA files, as a user runs them."""

import json
import re
import subprocess
from pathlib import Path

import pytest

import inbounds
from inbounds.analysis.proofs.frontends.llvm import control
from inbounds.clang import driver, toolchain
from tests.inbounds.cli.conftest import command  # noqa: F401

pytestmark = pytest.mark.clang
EXAMPLES = Path(__file__).parents[3] / "examples"
LIBRARY = """\
#include "rows.cuh"
namespace outer {
template <class T> __global__ void scale(const T* x, T* y, int n) {
  const long long i = blockIdx.x * 256ll + threadIdx.x;
  if (i < n + EXTRA) y[i] = x[i];
}
}
template __global__ void outer::scale(const float*, float*, int);
template __global__ void outer::scale(const double*, double*, int);
__global__ void lookup(const float* table, const int* ids, float* y, int rows) {
  y[threadIdx.x] = row(table, ids[threadIdx.x]);
}
__global__ void fill(int* y) { *y = 0; }
__global__ void fill(float* y) { y[1] = 0; }
#ifdef __NVCC__
#endif
"""
SCALE = "<<<cdiv(n, 256), 256>>>; x: in[n]; y: out[n]"
FLAGS = ("--", "-I", "include", "-DEXTRA=0", "-O3", "--expt-relaxed-constexpr", "-Xcompiler", "-fPIC")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One folder for all tests, so that its file is compiled once."""
    folder = tmp_path_factory.mktemp("a project")
    (folder / "include").mkdir()
    (folder / "include/rows.cuh").write_text(
        "__device__ float row(const float* t, int k) {\n  return t[k];\n}\n"
    )
    (folder / "library.cu").write_text(LIBRARY)
    return folder


@pytest.fixture
def prove(command, project, monkeypatch):  # noqa: F811
    monkeypatch.chdir(project)
    return lambda *arguments: command("prove", "library.cu", *arguments, *FLAGS)


def refuted(report):
    return [claim for claim in report["claims"] if claim["verdict"] == "refuted"]


@pytest.mark.parametrize(
    ("name", "kind", "text", "fix"),
    [
        ("saxpy", "bounds", "x[i]", "widen"),
        ("transpose", "races", "tile[y][x]", "barrier"),
        ("row_sum", "convergence", "__shfl_down_sync(0xffffffff, sum, distance)", None),
        ("paged_cache", "overflow", "page * PAGE * cache.width", "sizes"),
    ],
)
def test_an_example_is_proved_and_its_twin_is_refuted_at_its_fault(name, kind, text, fix):
    assert inbounds.prove(EXAMPLES / "cuda" / f"{name}.cu", timeout=600)
    first = refuted(
        inbounds.prove(EXAMPLES / "cuda" / f"{name}_faulty.cu", check=kind, timeout=600).to_json()
    )[0]
    assert (first["kind"], first["source"]["text"]) == (kind, text) and first["witness"]
    assert fix is None or fix in [each["kind"] for each in first["fixes"]]


@pytest.mark.parametrize("name", ["outer::scale<float>", "scale< double >", "scale<short>", "fill(int*)"])
def test_a_kernel_is_named_as_cpp_names_it(prove, name):
    contract = "<<<1, 1>>>; y: out[1]" if name.startswith("fill") else SCALE
    assert prove("--kernel", name, "--contract", contract).status == 0


def test_a_fault_in_a_header_has_its_line_its_caller_and_a_promise_that_mends_it(prove):
    contract = "<<<1, 8>>>; table: in[rows]; ids: in[8]; y: out[8]"
    outcome = prove("--kernel", "lookup", "--contract", contract, "--json")
    (claim,) = refuted(outcome.json)
    assert claim["source"] == {"file": "include/rows.cuh", "line": 2, "column": 10, "text": "t[k]"}
    assert claim["details"] == ["called from library.cu:11:20"]
    (promise,) = re.findall(r"give ids `(.*?)`", " ".join(fix["description"] for fix in claim["fixes"]))
    assert (
        prove("--kernel", "lookup", "--contract", contract.replace("in[8]", f"in[8] {promise}")).status == 0
    )


def test_the_report_lists_what_it_assumed(prove):
    report = prove("--kernel", "scale<float>", "--contract", SCALE, "--memory", "1e9", "--json").json
    assert all(words in " ".join(report["assumptions"]) for words in ("n >= 1", "1,000,000,000", "256 bytes"))
    assert "library.cu:15:8 tests __NVCC__" in " ".join(report["notes"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), ["outer::scale<double>", "fill(float*)", "// inbounds: <<<", "x: in[...]", "y: inout[...]"]),
        (("--kernel", "lookup"), ["lookup has no contract", "ids: in[...]", "on rows"]),
        (("--contract", SCALE), ["--kernel", "lookup"]),
        (("--kernel", "scale"), ["several", "outer::scale<float>", "outer::scale<double>"]),
        (("--kernel", "fill"), ["several", "fill(int*)"]),
        (("--kernel", "absent"), ["no kernel absent", "lookup"]),
        (
            ("--kernel", "scale<float>", "--contract", SCALE.replace("in[n]", "in[m]")),
            ["--contract:1:32", "m is no"],
        ),
        (
            ("--kernel", "scale<float>", "--contract", "<<<1, 1>>>; x: in[n]"),
            ["library.cu:3:", "pointer y no extent"],
        ),
        (
            ("--kernel", "scale<float>", "--contract", f"{SCALE}; require n < 1"),
            ["no sizes satisfy", "n >= 1"],
        ),
        (("--kernel", "scale<float>", "--contract", SCALE, "--check", "speed"), ["convergence"]),
        (("--memory", "lots"), ["--memory"]),
        (("-p", "include"), ["compile_commands.json"]),
    ],
)
def test_bad_input_is_an_error_that_says_what_to_do(prove, arguments, words):
    outcome = prove(*arguments)
    assert outcome.status == 2 and all(each in outcome.error for each in words), outcome.error


def test_a_compiler_error_is_shown_as_clang_gives_it(command):  # noqa: F811
    Path("broken.cu").write_text("__global__ void k() { undeclared = 1; }\n")
    outcome = command("prove", "broken.cu")
    assert outcome.status == 2 and "broken.cu:1:23: error: use of undeclared identifier" in outcome.error
    assert command("prove", "absent.cu").status == 2


def test_flags_come_from_the_build(command, project):  # noqa: F811
    Path("more.rsp").write_text("-DEXTRA=1")
    line = (
        f"nvcc -ccbin g++ -Iinclude --options-file '{Path.cwd()}/more.rsp' -arch=sm_80 -c library.cu -o a.o"
    )
    entry = {"directory": str(project), "file": "library.cu", "command": line}
    Path("compile_commands.json").write_text(json.dumps([entry]))
    arguments = ("--kernel", "scale<float>", "--check", "bounds", "--contract", f"{SCALE}; require n < 999")
    assert command("prove", project / "library.cu", "-p", ".", *arguments).status == 1


def test_a_file_is_compiled_again_only_when_it_or_a_header_changes(command, monkeypatch):  # noqa: F811
    runs, run = [], driver._run
    monkeypatch.setattr(driver, "_run", lambda *arguments: runs.append(arguments) or run(*arguments))
    contract = "/* inbounds: <<<1, 1>>>\n *  y: inout[2]  // é\n */"
    text = f'\ufeff#include "a $b.h"\n{contract}\n__global__ void k(int* y) {{ y[K] = 0; }}\n'
    Path("k.cu").write_text(text, encoding="utf-8", newline="\r\n")
    statuses = []
    for index in (1, 1, 2, 2, 1):
        Path("a $b.h").write_text(f"#define K {index}\n")
        statuses.append(command("prove", "k.cu").status)
    assert statuses == [0, 0, 1, 1, 0] and len(runs) == 2


def test_a_contract_above_an_unused_template_is_not_passed_over(command):  # noqa: F811
    kernels = ("template <class T> __global__ void unused(T* y) {}", "__global__ void used(int* y) {}")
    Path("k.cu").write_text("".join(f"// inbounds: <<<1, 1>>>; y: in[1]\n{each}\n" for each in kernels))
    outcome = command("prove", "k.cu")
    assert outcome.status == 3 and "name an instance" in outcome.out


def test_a_kernel_past_the_limit_is_refused(prove, monkeypatch):
    monkeypatch.setattr(control, "MAX_INSTRUCTIONS", 20)
    outcome = prove("--kernel", "scale<float>", "--contract", SCALE)
    assert outcome.status == 2 and "limit of 20 LLVM instructions" in outcome.error


def test_a_missing_or_old_clang_says_how_to_get_one(tmp_path, monkeypatch):
    old = tmp_path / "clang"
    old.write_text("#!/bin/sh\necho clang version 14.0.6\n")
    old.chmod(0o700)
    for name, words in ((old, "is clang 14: install"), (tmp_path / "none", "not found")):
        monkeypatch.setenv("CLANG", str(name))
        with pytest.raises(inbounds.BackendError, match=words):
            toolchain.find()


def test_maps_show_the_bank_conflicts_of_an_unpadded_tile(command):  # noqa: F811
    def passes(path):
        (kernel,) = command("maps", path, "--size", "rows=64", "--json").json["kernels"]
        assert kernel["sizes"]["rows"] == 64 and not kernel["unmapped"]
        return {each["source"]["text"]: each["cost"]["wavefronts"] for each in kernel["accesses"]}[
            "tile[x][y]"
        ]

    Path("plain.cu").write_text((EXAMPLES / "cuda/transpose.cu").read_text().replace("TILE + 1", "TILE"))
    assert (passes(EXAMPLES / "cuda/transpose.cu"), passes("plain.cu")) == (1, 32)


def test_explain_pictures_a_cuda_file(command):  # noqa: F811
    page = command("explain", EXAMPLES / "cuda/transpose.cu", "-o", "-").out
    assert "no bank conflict" in page and "tile[x][y]" in page


def test_names_are_those_of_cppfilt(project):
    from inbounds.clang import names

    symbol = "_ZN12_GLOBAL__N_16reduceIfLj256ELb0EEENSt9enable_ifIXgtT0_Li1EEvE4typeEPT_PFviE"
    printed = subprocess.run(["c++filt", symbol], capture_output=True, text=True, check=True).stdout.strip()
    assert names.demangled(symbol) == printed
    assert names.short_name(printed) == "(anonymous namespace)::reduce<float, 256u, false>"
