"""HLO as it is really written, and the errors and limits of the parser."""

import numpy as np
import pytest

import inbounds
from inbounds import stablehlo
from inbounds.analysis.hlo import limits
from inbounds.analysis.hlo.printer import print_hlo
from tests import hlo
from tests.random_programs import random_program

CLEAN = hlo.entry("x = f32[2] parameter(0)", "y = f32[2] parameter(1)", "ROOT z = f32[2] subtract(x, y)")
SPELLINGS = {
    "bare": "main { y = f32[2] parameter(1) x = f32[2] parameter(0) z = subtract(x, y) }",
    "dump": """HloModule m, entry_computation_layout={(f32[2]{0}, f32[2]{0})->f32[2]{0}}
        ENTRY %main (x: f32[2], y: f32[2]) -> f32[2] { // a comment
          %x = f32[2]{0} parameter(0), metadata={op_name="a}b"}, sharding={replicated}
          %y = f32[2]{0} parameter(1) /* another */
          ROOT %z = f32[2]{0} subtract(f32[2]{0} %x,
            f32[2]{0} %y), backend_config={"queue":["0"]}
        }""",
    "nested": "main { ROOT z = f32[2] subtract(f32[2] parameter(0), f32[2] parameter(1)) }",
    "saved on Windows": "\ufeff" + CLEAN.replace("\n", "\r\n\t"),
    "not ASCII": CLEAN.replace("x", "größe"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_mean_the_same(name):
    assert inbounds.compile(SPELLINGS[name], "host")(np.float32([5, 7]), np.float32([1, 2])).tolist() == [
        4,
        5,
    ]


def test_printed_text_is_a_fixed_point():
    for seed in range(40):
        text = random_program(seed).text
        assert print_hlo(inbounds.parse_hlo(text)) == text


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (CLEAN.replace("(x, y)", "(x, w)"), inbounds.ParseError, r"5:\d+.*\bw\b"),
        (CLEAN.replace("y = f32[2]", "y = f32[3]"), inbounds.ShapeError, r"f32\[3\]"),
        (CLEAN[:-1], inbounds.ParseError, "end"),
        (
            hlo.entry(f"x = f32[{','.join('1' * (limits.MAX_RANK + 1))}] parameter(0)"),
            inbounds.LimitError,
            "32",
        ),
        (hlo.entry(f"x = {'(' * 9999}f32[]{')' * 9999} parameter(0)"), inbounds.LimitError, "32"),
        (hlo.entry(f"x = f32[{2**40},{2**40}] parameter(0)"), inbounds.LimitError, "elements"),
    ],
    ids=["name", "shape", "cut off", "rank", "nesting", "size"],
)
def test_bad_text_names_its_fault(text, error, message):
    with pytest.raises(error, match=message):
        inbounds.parse_hlo(text)


def test_it_takes_stablehlo():
    jax = pytest.importorskip("jax")
    text = jax.jit(lambda x: -x).lower(jax.numpy.ones(3)).as_text()
    assert stablehlo.parse_hlo(text).entry.root.opcode == "negate"
