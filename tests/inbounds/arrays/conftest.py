"""Most tests here are about graphs, so they run on the reference evaluator, which compiles nothing."""

import pytest

from inbounds.arrays import running, segments
from inbounds.arrays.lowering import lowered
from inbounds.runtime.reference import Evaluation


@pytest.fixture
def on_the_reference(monkeypatch):
    """Arrays on a GPU still run its kernels."""
    compiled = running._family

    def family(graph, fixed, deterministic, donated, gpu):
        if gpu is not None:
            return compiled(graph, fixed, deterministic, donated, gpu)
        return Evaluation(lowered(graph, dict(fixed)), dict(enumerate(donated)))

    monkeypatch.setattr(running, "_family", family)
    monkeypatch.setattr(running, "RUNS", type(running.RUNS)())
    monkeypatch.setattr(segments, "_gains_by_sorting", lambda _: True)
