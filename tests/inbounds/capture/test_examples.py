"""The examples and their faulty twins, through the command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from inbounds.cli import main

pytest.importorskip("torch", "2.11")
pytest.importorskip("triton", "3.6")

EXAMPLES = Path(__file__).parents[3] / "examples" / "triton"
HEADS = "f16[batch=2, heads=3, tokens=200, width=64]"
CALLS = {
    "vector_add": ["add", "f32[n=1000]", "f32[n]"],
    "softmax": ["softmax", "f32[rows=200, width=3000]"],
    "matmul": ["matmul", "f16[m=200, k=300]", "f16[k, n=500]"],
    "attention": ["attention", HEADS, HEADS, HEADS],
}
ALL_CHECKS = [f"--check={kind}" for kind in ("bounds", "overflow", "launch", "races", "coverage")]


def run(capsys, file, *options):
    function, *arguments = CALLS[Path(file).stem.removesuffix("_faulty")]
    status = main(["prove", f"{EXAMPLES / file}.py:{function}", *arguments, "--timeout=900", *options])
    return status, capsys.readouterr().out


@pytest.mark.parametrize("name", CALLS)
def test_an_example_is_proved(name, capsys):
    status, text = run(capsys, name, "--json", *ALL_CHECKS)
    claims = json.loads(text)["claims"]
    assert status == 0, [each for each in claims if each["verdict"] != "proved"]
    assert {each["kind"] for each in claims} == {"bounds", "overflow", "launch", "races", "coverage"}


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("vector_add", "bounds", "x: f32[1] (4 bytes)"),
        ("softmax", "overflow", "cast `tl.program_id(0)` (line 10) to tl.int64"),
        ("matmul", "coverage", "nothing writes element"),
        ("attention", "bounds", "write of out"),
    ],
)
def test_a_faulty_twin_is_refuted(name, kind, words, capsys):
    status, text = run(capsys, f"{name}_faulty", f"--check={kind}")
    assert status == 1 and f"refuted  {kind}" in text and words in text


def test_the_reproducer_makes_the_call_at_the_witnesss_shapes(capsys, tmp_path):
    status, script = run(capsys, "vector_add_faulty", "--reproduce")
    # A stand-in for the module shows what the script passes, where there is no GPU.
    (tmp_path / "vector_add_faulty.py").write_text("def add(x, y): print(x.shape, y.dtype)")
    script = script.replace('"cuda"', '"cpu"').replace("torch.cuda.synchronize()", "")
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert status == 1 and done.stdout == "torch.Size([1]) torch.float32\n", done.stderr
