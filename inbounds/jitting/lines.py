"""The line of the user's own source that an equation came from."""

from __future__ import annotations

import site
import sysconfig
from functools import cache
from pathlib import Path

import jax

from inbounds.coverage import Line
from inbounds.jitting.jaxprs import Eqn

_FRAMEWORKS = (Path(jax.__file__).parent, Path(__file__).parents[1])
_LIBRARIES = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def line_of(eqn: Eqn) -> Line | None:
    """The innermost line outside installed packages. If the whole program is installed, outside JAX."""
    traceback = eqn.source_info.traceback
    if not traceback:
        return None
    frames = zip(*traceback.raw_frames(), strict=True)
    code, instruction = min(frames, key=lambda frame: _remoteness(frame[0].co_filename), default=(None, 0))
    if code is None or _remoteness(code.co_filename) > 1:
        return None
    return Line(code.co_filename, traceback.code_addr2line(code, instruction))


@cache
def _remoteness(file: str) -> int:
    """0 for the user's own file, 1 for a library's, and 2 for JAX's or ours."""
    path = Path(file)
    if any(map(path.is_relative_to, _FRAMEWORKS)) or file.startswith("<frozen"):
        return 2
    return int(any(map(path.is_relative_to, _LIBRARIES)))
