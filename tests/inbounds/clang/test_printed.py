"""The CUDA C that `emit -o` prints is proved again from its text, so the printer need not be trusted."""

import re
from pathlib import Path

import pytest

import inbounds
from inbounds.cli import main
from tests.seeds import IS_THOROUGH

pytestmark = pytest.mark.clang
EXAMPLES = Path(__file__).parents[3] / "examples"
CHECKS = ["bounds", "overflow", "alignment"]
NAMES = [path.stem for path in EXAMPLES.glob("*.hlo")] if IS_THOROUGH else ["softmax", "embedding_grad"]
NARROW_SCATTER = """
max { a = s8[] parameter(0) b = s8[] parameter(1) ROOT m = s8[] multiply(a, b) }
ENTRY main {
  x = s8[4099] parameter(0) i = s32[50,1] parameter(1) u = s8[50] parameter(2)
  ROOT y = s8[4099] scatter(x, i, u), update_window_dims={}, inserted_window_dims={0},
    scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=max
}"""
NAMED_SIZE = "main { x = f32[n,3] parameter(0) ROOT y = f32[n,3] negate(x) }"


def printed(program, folder):
    if not isinstance(program, Path):
        (folder / "program.hlo").write_text(program)
        program = folder / "program.hlo"
    assert main(["emit", str(program), "-o", str(folder), "--arch", "sm_90"]) == 0
    return next(folder.glob("*.cu"))


@pytest.mark.parametrize(
    "program",
    [*(EXAMPLES / f"{name}.hlo" for name in NAMES), NARROW_SCATTER, NAMED_SIZE],
    ids=[*NAMES, "narrow_scatter", "named_size"],
)
def test_every_printed_kernel_is_proved(program, tmp_path):
    path = printed(program, tmp_path)
    report = inbounds.prove(path, check=CHECKS, timeout=600)
    assert report
    assert len({claim.kernel for claim in report.claims}) == path.read_text().count("__global__")


@pytest.mark.parametrize(
    ("kind", "pattern", "replacement"),
    [
        ("bounds", r"block = blockIdx\.x", "block = blockIdx.x + 1"),
        ("alignment", r"(load<\d+>\(&\w+\[)", r"\1(block == 1) + "),
        ("overflow", r"block = blockIdx\.x", "block = int(blockIdx.x) * 0x40000000 / 0x40000000"),
    ],
)
def test_a_fault_of_the_printer_is_refuted(kind, pattern, replacement, tmp_path):
    path = printed(EXAMPLES / "bias_relu.hlo", tmp_path)
    text, count = re.subn(pattern, replacement, path.read_text())
    path.write_text(text)
    report = inbounds.prove(path, check=kind, timeout=600)
    assert count and any((claim.kind, claim.verdict) == (kind, "refuted") for claim in report.claims)
