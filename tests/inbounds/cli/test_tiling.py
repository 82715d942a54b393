import json

import pytest

from inbounds.analysis.kernel.device import typical_device
from inbounds.cli import main
from tests import hlo

CONTRACT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
BODY = f"""body {{
  x = f32[8,4] parameter(0)
  narrow = bf16[8,4] convert(x)
  w = bf16[4,1024] parameter(1)
  d = bf16[8,1024] dot(narrow, w), {CONTRACT}
}}
"""
CALLER = """ENTRY e { x = f32[8,4] parameter(0)  w = bf16[4,1024] parameter(1)
  f = bf16[8,1024] fusion(x, w), kind=kCustom, calls=body }"""


@pytest.fixture
def tiling(tmp_path, capsys):
    def run(text, *arguments):
        (tmp_path / "program.hlo").write_text(text)
        status = main(["tiling", str(tmp_path / "program.hlo"), *arguments])
        printed = capsys.readouterr()
        return status, json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


def test_a_formed_fusion_is_traced_to_its_parameters(tiling):
    status, report = tiling(BODY + CALLER, "--json", "--computation", "%body")
    specs = {(s["scope"], s["instruction"], s["dimension"]): s["fragments"] for s in report["specs"]}
    assert status == 0 and {key[:2] for key in specs} == {("lhs", "x"), ("rhs", "w"), ("output", "d")}
    assert [(f["stride"], f["count"], f["subfragments"]) for f in specs["lhs", "x", 0]] == [(4, 8, [8])]
    assert all(decision["fused"] for decision in report["decisions"])


def test_a_bare_dot_is_weighed(tiling):
    status, text = tiling(BODY)
    assert status == 0 and "refused  lhs     narrow  it would move 1,024 bytes" in text
    assert "1024 x stride 1" in text


def test_two_dots_never_compute_one_consumer(tiling):
    text = f"""e {{ x = f32[4,4] parameter(0)  y = f32[4,4] parameter(1)
      a = dot(x, x), {CONTRACT}  b = dot(x, y), {CONTRACT}
      minus = negate(b)  sum = add(a, minus)  out = tanh(sum) }}"""
    assert [(dot["dot"], dot["root"]) for dot in tiling(text, "--json")[1]["dots"]] == [
        ("a", "out"),
        ("b", "b"),
    ]


def test_a_dot_without_tiles_gets_a_reason(tiling):
    text = "e { x = f32[4] parameter(0)  d = dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0} }"
    assert tiling(text) == (0, "d in e: it is not a product of two matrices\n")


def test_it_reports_the_fusion_that_is_emitted(tiling):
    """Tiles reach into calls, and stop at what Triton cannot compute."""
    text = f"""scaled {{ p = f32[32,32] parameter(0)  half = multiply(p, p) }}
      e {{ x = f32[32,32] parameter(0)  q = call(x), to_apply=scaled  d = dot(q, x), {CONTRACT}
           s = call(d), to_apply=scaled  r = reduce-precision(s), exponent_bits=5, mantissa_bits=3 }}"""
    report = tiling(text, "--json")[1]
    (emitted,) = (each for each in hlo.planned(text, triton=True).fusions if each.schedule == "dot")
    assert {each["instruction"] for each in report["decisions"] if each["fused"]} == set(emitted.instructions)
    assert (report["dots"][0]["root"],) == emitted.roots == ("half",)


def test_a_dot_that_triton_cannot_compile_gets_no_tiles(tiling):
    text = f"e {{ x = s8[32,32] parameter(0)  d = s32[32,32] dot(x, x), {CONTRACT} }}"
    assert "cannot multiply integers on sm_75" in tiling(text, "--arch", "sm_75")[1]
    for arch, has_tiles in ("sm_75", False), ("sm_80", True), ("sm_88", False):
        (kernel,) = hlo.planned(text, triton=True, device=typical_device(arch)).kernels
        assert bool(kernel.tiles) is has_tiles


def test_bad_options_name_the_cause(tiling):
    assert tiling(BODY + CALLER, "--computation", "e") == (
        2,
        "error: no computation named e holds a dot; those that do: body\n",
    )
    assert "split-K by 3" in tiling(BODY, "--split-k", "3")[1]
    assert tiling("e { x = f32[4] parameter(0) }") == (0, "no dots\n")
