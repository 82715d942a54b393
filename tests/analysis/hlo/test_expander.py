"""The scatter expander, against the evaluator and XLA."""

import pytest

import inbounds
from inbounds.analysis import expand_scatters
from inbounds.analysis.hlo.printer import print_hlo
from tests import hlo
from tests.analysis.hlo.xla import run_on_xla
from tests.random_programs import random_scatter
from tests.seeds import seeds


def expanded(text):
    return print_hlo(expand_scatters(inbounds.parse_hlo(text)))


@pytest.mark.parametrize("seed", seeds(25, 500))
def test_its_text_parses_back_and_xla_runs_it(seed):
    case = random_scatter(seed, deterministic=True, exclude=("s2", "s4", "u2", "u4", "layouts"))
    text = expanded(case.text)
    assert " scatter(" not in text
    case.check(inbounds.compile(text, "reference")(*case.inputs))
    case.check(run_on_xla(text, case.inputs))


def test_too_many_indices_are_refused():
    with pytest.raises(inbounds.LimitError, match=r"2,?147,?483,?647"):
        expanded(hlo.scatter("f32[3]", f"s32[{2**31}]", f"f32[{2**31}]"))
