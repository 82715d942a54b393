"""The model of a program does what g++ makes of the same source."""

import subprocess

import pytest

from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.interpreter import Run
from inbounds.clang.file import CudaFile, Request
from inbounds.indexing.errors import Source
from inbounds.runtime import native
from tests.inbounds.clang import programs
from tests.seeds import seeds

pytestmark = pytest.mark.clang
SEEDS = seeds(20, 400)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    program = tmp_path_factory.mktemp("programs") / "programs"
    compiler = native.Compiler("this test", "-fwrapv", "-fno-strict-aliasing")
    program.write_bytes(compiler.compile(programs.host_source(SEEDS)))
    program.chmod(0o700)
    lines = iter(subprocess.run([program], capture_output=True, text=True, check=True).stdout.split("\n"))
    return {seed: [list(map(int, next(lines).split())) for _ in programs.arguments(seed)] for seed in SEEDS}


@pytest.mark.parametrize("flags", [["-fwrapv"], []], ids=["wrapping", "checked"])
def test_a_run_that_reports_no_fault_shows_the_same_values(expected, flags):
    file = CudaFile(Request(Source(programs.cuda_source(SEEDS)), flags=flags))
    compared = faulty = 0
    for seed, subject in zip(SEEDS, file.subjects(), strict=True):
        kernel = file.translate(subject).kernel
        for values, shown in zip(programs.arguments(seed), expected[seed], strict=True):
            run = Run(kernel, dict(zip("abc", values, strict=True)), steps=10**8)
            run.execute(run.threads)
            assert not run.excluded, seed
            if run.faults:
                assert run.faults[0].kind == "overflow" and not flags, (seed, values)
                faulty += 1
                continue
            offsets = [each.offset for each in run.touches if each.access.buffer.space is Space.GLOBAL]
            assert offsets == shown, (seed, values)
            compared += 1
    assert compared > 2 * faulty and bool(faulty) != bool(flags)
