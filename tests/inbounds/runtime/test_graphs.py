"""CUDA graphs outlive the programs that they captured, and nothing that a program does spoils a capture."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

import inbounds
from tests.inbounds.runtime.test_calls import COLLATZ

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu
COUNT = 2000


@pytest.fixture(autouse=True)
def quick_collections():
    """Hides earlier tests' objects from the garbage collector, so that a capture with a collection is short.

    Once JAX has run, a thread of XLA's polls its streams, and a poll during a capture spoils it.
    """
    gc.freeze()
    yield
    gc.unfreeze()


def adding_constants(first):
    table = ", ".join(str(first + k * k) for k in range(COUNT))
    text = f"main {{ x = s32[{COUNT}] parameter(0) ROOT y = add(x, s32[{COUNT}] constant({{{table}}})) }}"
    return inbounds.compile(text, "cuda")


def squares():
    return torch.arange(COUNT, device="cuda", dtype=torch.int32) ** 2


def test_a_first_call_with_constants_is_captured_and_outlives_its_program():
    x, graph, program = squares(), torch.cuda.CUDAGraph(), adding_constants(1)
    with torch.cuda.graph(graph):
        y = program(x)
    del program
    gc.collect()
    others = [adding_constants(first) for first in range(2, 6)]  # these would take its memory
    assert [int(each(x)[0]) for each in others] == [2, 3, 4, 5]
    graph.replay()
    assert torch.equal(y, 2 * x + 1)


@pytest.mark.parametrize("on_another_thread", [False, True])
def test_collecting_a_program_does_not_spoil_a_capture(on_another_thread):
    x, graph, programs = squares(), torch.cuda.CUDAGraph(), [adding_constants(7)]
    programs[0](x)
    with torch.cuda.graph(graph), ThreadPoolExecutor(1) as pool:
        y = x + 1
        pool.submit(programs.clear).result() if on_another_thread else programs.clear()
        gc.collect()
        y = y * 2
    graph.replay()
    assert torch.equal(y, 2 * x + 2)


def test_a_program_that_is_collected_with_its_kernels_still_queued_finishes():
    x, program = squares(), adding_constants(1)
    program(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        y = program(x)
    del program
    gc.collect()
    adding_constants(9)(x)
    torch.cuda.synchronize()
    assert torch.equal(y, 2 * x + 1)


def test_a_loop_refuses_to_be_captured():
    program, start = inbounds.compile(COLLATZ, "cuda"), torch.tensor(27, device="cuda", dtype=torch.int32)
    with (
        torch.cuda.graph(torch.cuda.CUDAGraph()),
        pytest.raises(inbounds.BackendError, match="cannot capture"),
    ):
        program(start)
