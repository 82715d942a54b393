"""Each kernel of features.cu gets the verdict that its comment expects."""

import re
from pathlib import Path

import pytest

from inbounds.analysis.proofs.kernels import prove_kernels
from inbounds.analysis.proofs.obligations.conjectures import KINDS
from inbounds.analysis.proofs.prover import Prover
from inbounds.clang.file import CudaFile, Request

pytestmark = pytest.mark.clang
PATH = Path(__file__).with_name("features.cu")
CASES = re.findall(
    r"^// expect (.*)\n(?://.*\n)+__global__ void (?:__\w+\(\d+\) )?(\w+)", PATH.read_text(), re.M
)


@pytest.fixture(scope="module")
def model():
    file = CudaFile(Request(str(PATH)))
    subjects = {file.name(each.symbol): each for each in file.subjects()}
    assert list(subjects) == [name for _, name in CASES]
    return lambda name: file.translate(subjects[name]).kernel


@pytest.mark.parametrize(("expected", "name"), CASES, ids=[name for _, name in CASES])
def test_verdict(model, expected, name):
    report = prove_kernels([model(name)], KINDS, Prover(), fixes=())
    verdict, _, words = expected.partition(": ")
    if verdict == "not proved":
        assert not report
    elif verdict == "proved":
        assert report
    elif verdict == "unknown":
        assert report.verdict == "unknown", report
        assert any(words in (claim.reason or "") and claim.span for claim in report.claims), report
    else:
        assert any((claim.kind, claim.verdict) == (expected, "refuted") for claim in report.claims), report
