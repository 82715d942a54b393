"""How a program takes its arguments, runs its control flow, and chooses its backend."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import inbounds
from tests import hlo
from tests.plans import TARGETS, settings

SUM = hlo.entry(
    "x = f32[64,300] parameter(0)", "y = reduce(x, f32[] constant(0)), dimensions={1}, to_apply=combine",
    before=hlo.combiner("f32", "add"),
)  # fmt: skip
COLLATZ = """
half { n = s32[] parameter(0) m = divide(n, s32[] constant(2)) }
triple { n = s32[] parameter(0) m = add(multiply(n, s32[] constant(3)), s32[] constant(1)) }
more {
  s = (s32[], s32[]) parameter(0)
  n = get-tuple-element(s), index=0
  c = compare(n, s32[] constant(1)), direction=NE
}
step {
  s = (s32[], s32[]) parameter(0)
  n = get-tuple-element(s), index=0
  k = get-tuple-element(s), index=1
  m = s32[] conditional(and(n, s32[] constant(1)), n, n), branch_computations={half, triple}
  t = tuple(m, add(k, s32[] constant(1)))
}
main {
  n = s32[] parameter(0)
  w = (s32[], s32[]) while(tuple(n, s32[] constant(0))), condition=more, body=step
}"""


@pytest.mark.parametrize("target", TARGETS)
def test_loops_and_branches(target):
    assert inbounds.compile(COLLATZ, **settings(target))(27) == (1, 111)


@pytest.mark.parametrize("target", TARGETS[::2])
def test_strided_and_unaligned_inputs_from_several_threads(target):
    program, memory = inbounds.compile(SUM, target), np.arange(50_000, dtype=np.float32) % 17
    views = [memory[k : k + 19200].reshape(64, 300) for k in range(8)] + [memory[:38400:2].reshape(300, 64).T]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(program, views * 5)), [view.sum(1) for view in views * 5])
    np.testing.assert_array_equal(memory, np.arange(50_000) % 17)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "takes 1 array"),
        ((np.zeros((64, 300)),), "float64, not float32"),
        ((np.zeros((300, 64), np.float32),), r"shape \[300, 64\]"),
        (("text",), "type str"),
    ],
)
def test_a_wrong_argument_is_named_even_after_a_right_one(arguments, message):
    program = inbounds.compile(SUM, "host")
    program(np.zeros((64, 300), np.float32))
    with pytest.raises(inbounds.ArgumentError, match=message):
        program(*arguments)


def test_a_missing_backend_says_what_to_install_and_auto_says_what_it_took(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(inbounds.BackendError, match=r"needs a C\+\+ compiler"):
        inbounds.compile(SUM, "host")
    assert inbounds.compile(SUM).backend == "reference"


@pytest.mark.parametrize("target", TARGETS[::2])
def test_ctrl_c_stops_a_loop_that_never_ends_and_other_signals_do_not(target):
    program, seen = inbounds.compile(COLLATZ, target), []

    def on_alarm(*_):
        seen.append(True)
        if len(seen) == 3:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            program(0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert program(27) == (1, 111)


def test_a_child_that_is_forked_during_a_call_can_call():
    code = f"""
import os, signal, threading, numpy as np, inbounds
program, x = inbounds.compile({SUM!r}, "host"), np.ones((64, 300), "f4")
threading.Thread(target=lambda: all(program(x).all() for _ in iter(int, 1)), daemon=True).start()
for _ in range(10):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(int(program(x)[0] != 300))
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.gpu
@pytest.mark.parametrize(("compiler", "module"), [("nvrtc", "cuda.bindings"), ("nvcc", "pycuda")])
def test_each_compiler_needs_nothing_of_the_other(compiler, module):
    pytest.importorskip(module)
    other = "pycuda" if compiler == "nvrtc" else "cuda"
    code = f"""
import sys
sys.modules[{other!r}] = None
import inbounds
assert inbounds.compile({COLLATZ!r}, compiler={compiler!r})(27) == (1, 111)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
