"""Runs a user's wrapper on fake tensors with symbolic sizes, and proves the Triton kernels that it launches.

examples -> paths (each a `trace` of the wrapper) -> launches -> variants -> TTIR -> models -> report
"""

import importlib
import re

from inbounds.indexing.errors import BackendError

_OLDEST = {"torch": (2, 11), "triton": (3, 6)}

for _package, _oldest in _OLDEST.items():
    _needs = f"proving Triton kernels needs {_package} {_oldest[0]}.{_oldest[1]} or later"
    try:
        _version = importlib.import_module(_package).__version__
    except ImportError as error:
        raise BackendError(f"{_needs}: pip install 'inbounds[torch,triton]'") from error
    if tuple(map(int, re.findall(r"\d+", _version)[:2])) < _oldest:
        raise BackendError(f"{_needs}, and this is {_version}")
