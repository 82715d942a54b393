"""Compiles a program with nvcc, through pycuda, in place of NVRTC. It needs the CUDA toolkit and a GPU.

pip install '.[pycuda]' && python examples/with_pycuda.py
"""

from pathlib import Path

import numpy as np

import inbounds

text = Path(__file__).with_name("softmax.hlo").read_text(encoding="utf-8")
softmax = inbounds.compile(text, compiler="nvcc")

scores = np.random.default_rng(0).standard_normal((512, 1000), np.float32)
expected = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
np.testing.assert_allclose(softmax(scores), expected, rtol=1e-5)
print(f"softmax agrees with NumPy, and takes {softmax.benchmark(scores) * 1e6:.1f} microseconds")
