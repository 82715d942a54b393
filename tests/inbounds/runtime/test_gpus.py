"""Machines with unlike GPUs, through a stand-in for the driver; and the compilers, which need no GPU."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import inbounds
from inbounds.analysis.kernel.device import typical_device
from inbounds.emitters.cuda import print_cuda
from inbounds.emitters.planner import plan_module
from inbounds.runtime import compilers, triton

pytest.importorskip("cuda.bindings")
from tests import hlo

ROOT = Path(__file__).parents[3]
RELAXED = 2  # the mode in which a thread's calls spoil no capture
PRELUDE = """
import gc, sys, types, numpy as np, inbounds

class ndarray:
    "As much of CuPy's array as a call touches."
    def __init__(self, shape, dtype, gpu=None):
        values = self.values = np.zeros(shape, dtype)
        self.shape, self.dtype, self.ndim, self.flags = values.shape, values.dtype, values.ndim, values.flags
        self.data = types.SimpleNamespace(ptr=values.ctypes.data)
        self.device = Device(Device.current if gpu is None else gpu)

class Device(int):
    current = 0
    id = property(int)
    def __enter__(self): Device.current = int(self)
    def __exit__(self, *_): pass

stream = types.SimpleNamespace(ptr=0)
cupy = sys.modules["cupy"] = types.ModuleType("cupy")
cupy.ndarray = cupy.empty = ndarray
cupy.cuda = types.SimpleNamespace(Device=Device, get_current_stream=lambda _: stream)
NEGATE = "main { x = f32[8] parameter(0) ROOT y = negate(x) }"
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("stand_in_driver.cpp")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["g++", *flags, source, "-o", folder / "libcuda.so.1"], check=True)

    def lines(code, driver_version="99000"):
        settings = {"LD_LIBRARY_PATH": str(folder), "DRIVER_VERSION": driver_version, "JAX_PLATFORMS": "cpu"}
        command = [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(code)]
        environment = os.environ | settings | {"INBOUNDS_CUDA_COMPILER": "nvrtc"}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return lines


def test_each_kind_of_gpu_gets_code_of_its_own_and_an_unknown_one_gets_ptx(run):
    events = run("""
        for gpu in 1, 0, 2, 1:
            inbounds.segment_sum(ndarray(5000, "f4", gpu), ndarray(5000, "i4", gpu), 16)
    """)
    loads = dict.fromkeys(each for each in events if each.startswith("load"))
    assert list(loads) == ["load 1 89", "load 0 90", "load 2 0"]
    assert events[-1] == "launch 1 0"


def test_a_program_follows_its_arrays_but_refuses_a_gpu_that_is_too_old(run):
    assert run("""
        program = inbounds.compile(NEGATE)
        program(ndarray(8, "f4", 1))
        try:
            program(ndarray(8, "f4", 3))
        except inbounds.BackendError as error:
            print(error)
    """) == ["load 1 89", "launch 1 0", "the cuda backend needs sm_75 or later; GPU 3 (Card 61) is sm_61"]


def test_a_jax_trace_loads_on_no_card(run):
    pytest.importorskip("jax")
    assert run("""
        import jax
        from inbounds.runtime import xla
        cards = [types.SimpleNamespace(platform="gpu", local_hardware_id=k) for k in range(4)]
        jax.local_devices = lambda: cards
        program = inbounds.compile(NEGATE)
        jax.make_jaxpr(program)(np.zeros(8, "f4"))
        print(sorted(gpu for _, gpu in xla._handler()._registered))
    """) == ["[0, 1, 2]"]


def test_a_captured_program_stays_loaded_and_another_goes_without_spoiling_a_capture(run):
    assert run("""
        for stream.ptr in 7, 3:
            inbounds.compile(NEGATE)(ndarray(8, "f4"))
            gc.collect()
    """) == ["load 0 90", "launch 0 0", "load 0 90", "launch 0 0", f"unload 0 {RELAXED}"]


def test_the_kernels_of_a_scatter_start_early_only_on_hopper_and_outside_captures(run):
    text = hlo.scatter("f32[8]", "s32[8]", "f32[8]")
    events = run(f"""
        program = inbounds.compile({text!r}, schedule="updates")
        for gpu, stream.ptr in (0, 3), (0, 7), (1, 3):
            program(ndarray(8, "f4", gpu), ndarray(8, "i4", gpu), ndarray(8, "f4", gpu))
    """)
    launches = [each.removeprefix("launch ") for each in events if each.startswith("launch")]
    assert launches == ["0 1", "0 1", "0 0", "0 0", "1 0", "1 0"]


def test_a_kernel_that_starts_early_waits_before_any_load_and_has_none_that_may_move():
    plan = hlo.planned(
        hlo.scatter("f32[900,64]", "s32[90000]", "f32[90000,64]", windows="1"), schedule="grouped"
    )
    code = compilers.Nvrtc().compile(print_cuda(plan.kernels), 190).decode()  # as PTX
    kernels = code.split(".entry")[1:]
    assert len(kernels) == len(plan.kernels) and "ld.global.nc" not in code
    assert all(
        each.index("griddepcontrol.wait") < re.search(r"(ld|st)\S*\.global", each).start() for each in kernels
    )


def test_a_driver_that_is_older_than_the_compiler_is_named(run):
    (message,) = run(
        """
        try:
            inbounds.compile(NEGATE, "cuda")
        except inbounds.BackendError as error:
            print(error)
        """,
        driver_version="11080",
    )
    assert "the driver runs CUDA 11, which is too old for NVRTC" in message


@pytest.mark.parametrize("capability", [75, 89, 120])
def test_nvrtc_compiles_the_examples(capability):
    for path in sorted(ROOT.glob("examples/*.hlo")):
        if "embedding" not in path.name or capability == 89:  # its sort takes longest
            plan = plan_module(
                inbounds.parse_hlo(path.read_text()), typical_device(f"sm_{capability}"), triton=False
            )
            image = compilers.Nvrtc().compile(print_cuda(plan.kernels), capability)
            assert image.startswith(b"\x7fELF") or b".entry" in image  # PTX, if NVRTC predates the GPU


def test_a_compilers_error_is_shown():
    with pytest.raises(inbounds.BackendError, match='identifier "missing" is undefined'):
        compilers.Nvrtc().compile("__global__ void k() { missing(); }", 90)


def test_an_old_release_of_cuda_is_refused(monkeypatch):
    monkeypatch.setattr("cuda.bindings.nvrtc.nvrtcVersion", lambda: (0, 12, 0))
    with pytest.raises(inbounds.BackendError, match=r"needs CUDA 12\.1 or later, but found NVRTC 12\.0"):
        compilers.Nvrtc()


def test_an_old_triton_is_named_and_done_without(monkeypatch):
    monkeypatch.setattr(triton, "release", lambda: (3, 4))
    with pytest.warns(UserWarning, match=r"needs Triton 3\.6 or later, but 3\.4 is installed"):
        assert triton.installed.__wrapped__() is None
