"""The package as it is installed and imported, and the examples that use it."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def python(*arguments, cwd=ROOT, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_importing_loads_no_framework_and_nothing_slow():
    loaded = python("-c", "import sys, inbounds; print(*sys.modules)").split()
    assert {"torch", "jax", "cupy", "triton", "pycuda", "sympy", "ml_dtypes"}.isdisjoint(loaded)


def test_every_name_is_imported_without_the_extras():
    absent = "import sys; sys.modules.update(dict.fromkeys(['torch', 'triton', 'jax']))"
    assert python("-c", f"{absent}; from inbounds import *; print(prove_call.__name__)") == "prove_call\n"


def test_a_wheel_has_every_file_and_works_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    )
    python("-c", f"import setuptools.build_meta as b; b.build_wheel({str(tmp_path)!r})", cwd=source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    files = [
        Path(folder, name)
        for folder, _, names in os.walk(source / "inbounds", followlinks=True)
        for name in names
    ]
    assert [path for path in files if not (site / path.relative_to(source)).exists()] == []
    assert python("-c", "import inbounds.indexing as i; print(i.__file__)", cwd=site).startswith(str(site))
    for command in ("prove", "run"):
        assert python("-m", "inbounds", command, ROOT / "examples/histogram.hlo", cwd=site)


def test_the_sharded_example_on_several_cpu_devices():
    pytest.importorskip("jax")
    flags = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    assert "4 devices agree" in python("examples/sharded_segment_sum.py", **flags)


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_graph_network_examples(framework):
    pytest.importorskip(framework)
    assert "identical weights" in python(
        f"examples/graph_network_{framework}.py", "--nodes", "200", "--steps", "6"
    )


@pytest.mark.gpu
def test_the_pycuda_example():
    pytest.importorskip("pycuda")
    assert "agrees with NumPy" in python("examples/with_pycuda.py")


def test_the_released_tiers_can_still_be_named():
    from inbounds.analysis.proofs.verdict import Tier

    assert Tier("isl-relaxed") is Tier.ISL_RELAXED and Tier.ISL_RELAXED.is_within(Tier.ISL)
