"""What a report says, in each of its forms, and the audit."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import z3

import inbounds
from inbounds.cli import main
from inbounds.indexing.expr import Remainder
from inbounds.indexing.rules import division

EXAMPLES = Path(__file__).parents[3] / "examples"
ROWS = "(i, j) -> (i * n + j), domain: i in [0, m - 1], j in [0, n - 1]"
COPY = """format = 1
name = "copy"
sizes.n = { min = 256, max = 4096 }
launch = { blocks = "n ceildiv 256", threads = 256 }
buffers.x = { shape = "n" }
steps = [{ read = "x", index = "block_x * 256 + thread_x" }]
"""


def fixes(report, kind):
    return [fix.description for claim in report.claims if claim.kind == kind for fix in claim.fixes]


def test_the_audit_catches_a_wrong_rule(monkeypatch):
    text = "(i) -> ((i * 7 + 3) mod 11), domain: i in [0, 99]"
    assert inbounds.prove(text, 10, check="bounds").verdict == "refuted"

    def off_by_one(s, x, n, wraps):
        return x % (n - 1) if n == 11 else None

    monkeypatch.setitem(division.RULES, Remainder, (off_by_one, *division.RULES[Remainder]))
    assert inbounds.prove(text, 10, check="bounds")
    report = inbounds.prove(text, 10, check="bounds", audit=True)
    assert [(c.kind, c.verdict) for c in report.claims] == [("bounds", "unknown"), ("audit", "unknown")]
    assert report.audit.disagreed == 1 and "fails at i = " in report.claims[1].reason


@pytest.mark.parametrize(
    "path", [*sorted(EXAMPLES.glob("kernels/*.toml")), EXAMPLES / "transpose.hlo"], ids=lambda p: p.name
)
def test_the_audit_agrees_on_the_examples(path):
    plain, audited = inbounds.prove(path, timeout=600), inbounds.prove(path, timeout=600, audit=True)
    assert audited.verdict == plain.verdict and audited.audit.disagreed == 0
    assert audited.audit.confirmed > audited.audit.undecided


def test_obligations_are_written_for_any_solver(tmp_path, capsys):
    checks = [word for kind in ("bounds", "races", "coverage") for word in ("--check", kind)]
    assert main(["prove", "--map", ROWS, "--shape", "m * n", *checks, "--smt", str(tmp_path / "smt")]) == 0
    files = sorted((tmp_path / "smt").iterdir())
    assert [file.stem.partition("-")[2] for file in files] == ["bounds", "races", "coverage"]
    solver = z3.Solver()
    solver.from_file(str(files[0]))
    assert solver.check() == z3.unsat and "audit" not in capsys.readouterr().out


def test_sarif_puts_a_refuted_claim_on_its_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my copy.toml").write_text(COPY)
    assert main(["prove", str(tmp_path / "my copy.toml"), "--sarif"]) == 1
    printed = json.loads(capsys.readouterr().out)
    (result,) = printed["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (result["ruleId"], result["level"], place["artifactLocation"]["uri"]) == (
        "bounds",
        "error",
        "my%20copy.toml",
    )
    region = place["region"]
    line = COPY.splitlines()[region["startLine"] - 1]
    assert line[region["startColumn"] - 1 : region["endColumn"] - 1] == "block_x * 256 + thread_x"
    assert "n = 257" in result["message"]["text"]
    assert main(["prove", "my copy.toml", "--sarif", "out.sarif"]) == 1
    assert json.loads(Path("out.sarif").read_text()) == printed and "refuted" in capsys.readouterr().out


def test_a_name_cannot_drive_the_terminal():
    report = inbounds.prove(COPY.replace('"copy"', '"a\\nproved\\u001b[2J"'))
    assert "\x1b" not in str(report) and "kernel a\\nproved\\x1b[2J\n" in str(report)


def test_sizes_are_described_from_their_least_value():
    assert inbounds.prove(COPY.replace(", max = 4096", "")).sizes == {"n": ">= 256"}


def test_coverage_of_nothing_is_an_error_and_no_proof(tmp_path, capsys):
    with pytest.raises(inbounds.ArgumentError, match="no buffer"):
        inbounds.prove(COPY, check="coverage")
    (tmp_path / "copy.toml").write_text(COPY)
    assert main(["prove", str(tmp_path / "copy.toml"), "--check", "coverage"]) == 2
    assert "nothing to check" in inbounds.prove(COPY, check="races").notes[-1]


def test_a_negative_operand_gets_a_note():
    for index, is_noted in ("(i - 1) mod n", True), ("(i + n - 1) mod n", False):
        report = inbounds.prove(f"(i) -> ({index}), domain: i in [0, n - 1]", "n", check="bounds")
        assert report and any("negative operand" in note for note in report.notes) == is_noted


def test_fixes_are_in_the_kernels_own_terms():
    launch = """format = 1
sizes = { docs = {}, heads = {} }
launch = { blocks = [1, "docs * heads"], threads = 1 }
buffers.x = { shape = 1 }
steps = [{ read = "x", index = 0 }]"""
    assert fixes(inbounds.prove(launch), "launch") == ["require docs * heads <= 65535"]
    strided = ROWS.replace("i * n", "i * stride")
    assert fixes(inbounds.prove(strided, check="races"), "races") == ["require stride >= n"]
    other = "(row, j) -> (row * 4096, j), domain: row in [0, rows - 1], j in [0, min(n, 8)]"
    assert fixes(inbounds.prove(other, check="overflow"), "overflow")[0] == "keep rows in [1, 524288]"


def test_a_hard_claim_starves_no_other():
    cubes = "(x, y, z) -> (x), domain: x in [1, n], y in [1, n], z in [1, n], x*x*x + y*y*y - z*z*z in [0, 0]"
    report = inbounds.prove(cubes, [1], check=["bounds", "coverage"], timeout=4)
    assert [claim.verdict for claim in report.claims] == ["unknown", "refuted"]


def test_proving_a_usual_program_imports_no_solver():
    script = """if True:
        import sys, inbounds
        from inbounds.analysis.proofs.plans import require_safe
        from inbounds.emitters.planner import plan_module
        for path in sys.argv[1:]:
            require_safe(plan_module(inbounds.parse_hlo(open(path).read())))
        assert not {"z3", "islpy", "sympy", "inbounds.analysis.proofs.report.fixes"} & set(sys.modules)"""
    paths = [EXAMPLES / f"{name}.hlo" for name in ("bias_relu", "softmax", "transpose", "histogram")]
    subprocess.run([sys.executable, "-c", script, *paths], check=True, cwd=EXAMPLES.parent)
