"""Sharded arrays run through `shard_map`, inside or outside, or get a message that says to use it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("jax")


def test_four_devices():
    paths = os.pathsep.join([str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH", "")])
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "PYTHONPATH": paths}
    subprocess.run(
        [sys.executable, Path(__file__).with_name("sharded.py")], env=os.environ | settings, check=True
    )
