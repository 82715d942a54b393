"""A child process plans and proves as this one does, and nothing is lost without it."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import inbounds
from inbounds import planners
from inbounds.analysis.kernel.device import H100
from inbounds.building import Options, require_ready
from inbounds.emitters.source import print_sources
from inbounds.indexing.errors import Source
from inbounds.program import _plan
from tests import hlo

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.hlo"))
NEGATION = hlo.entry("x = s32[37] parameter(0)", "y = negate(x)")


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(planners, "most_children", lambda: 1)
    with closing(planners.Planners()) as made:
        yield made


@contextmanager
def busy(pool, seconds=None):
    """Keeps this process at a job, so that others go to a child."""
    started, done = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as threads:
        threads.submit(pool.run, lambda: (started.set(), done.wait(seconds)))
        started.wait()
        try:
            yield
        finally:
            done.set()


def test_only_a_job_that_must_wait_starts_a_child(pool):
    assert pool.run(os.getpid) == os.getpid() and not pool._children
    with busy(pool):
        child = pool.run(os.getpid)
        assert child != os.getpid() and pool.run(os.getpid) == child
        assert planners.run(os.getpid) == os.getpid()
        assert pool.serve(partial(planners.run, os.getpid)) == child
    pool.close()
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
    assert pool.run(os.getpid) == os.getpid()


def test_a_child_makes_the_same_kernels(pool):
    with busy(pool):
        for path in EXAMPLES:
            arguments = Source(path.read_text()), Options(deterministic=True), H100, True
            ours, theirs = _plan(*arguments), pool.run(_plan, *arguments)
            assert print_sources(ours.kernels) == print_sources(theirs.kernels) and ours.steps == theirs.steps


def test_a_program_from_a_child_runs_and_its_errors_are_whole(pool, monkeypatch):
    monkeypatch.setattr("inbounds.emitters.planner.plan_module", None)
    monkeypatch.setattr("inbounds.analysis.proofs.plans.require_safe", None)
    with busy(pool):
        program = pool.serve(partial(inbounds.compile, NEGATION, "host"))
        with pytest.raises(inbounds.InboundsError, match=r"(?s)<text>:\d+:\d+: .*\^\^"):
            pool.serve(partial(inbounds.compile, NEGATION.replace("negate", "no-such-op"), "host"))
    assert program(np.arange(37, dtype="int32")).tolist() == list(range(0, -37, -1))


def test_a_child_refuses_an_unsafe_plan(pool):
    plan = _plan(Source(NEGATION), Options(), H100, False)
    too_small = tuple(replace(each, bytes=each.bytes - 4) for each in plan.allocations)
    with busy(pool):
        pool.run(require_ready, plan)
        with pytest.raises(inbounds.ProofError):
            pool.run(require_ready, replace(plan, allocations=too_small))


def test_the_job_of_a_child_that_ends_is_done_here(pool):
    with busy(pool):
        child = pool.run(os.getpid)
    os.kill(child, signal.SIGKILL)
    assert [pool.run(os.getpid) for _ in range(3)] == [os.getpid()] * 3


@pytest.mark.parametrize("program", ["/no/such/python", "/bin/false"])
def test_without_a_python_to_start_the_job_waits_for_this_one(pool, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    with busy(pool, seconds=0.2):
        assert pool.run(os.getpid) == os.getpid()
