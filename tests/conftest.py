"""Skips tests whose tools are missing, and keeps tests out of the user's cache."""

import os
from collections import Counter

import pytest

from inbounds import BackendError
from inbounds.clang import toolchain
from inbounds.runtime.compilers import find_nvcc
from inbounds.runtime.cuda import CudaBackend

# Or each worker's JAX would take three quarters of the GPU's free memory, and leave the last ones none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_runtest_setup(item):
    if item.get_closest_marker("nvcc") and find_nvcc() is None:
        pytest.skip("needs nvcc")
    for marker, find in ("gpu", CudaBackend), ("clang", toolchain.find):
        try:
            if item.get_closest_marker(marker):
                find()
        except BackendError as error:
            pytest.skip(str(error))


@pytest.fixture(autouse=True, scope="session")
def scratch_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INBOUNDS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_terminal_summary(terminalreporter):
    """Says which tools were missing, since a skipped test is easy to miss."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count:4} {reason}")
