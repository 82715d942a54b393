"""C names for the IR's names, which may be keywords, macros or the names of functions that kernels call."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from inbounds.analysis.kernel import ir
from inbounds.emitters.cuda import library
from inbounds.emitters.cuda.operations import TEMPLATE_TEXT

_TAKEN = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
    errno i386 linux math_errhandling stderr stdin stdout unix
    copy_bytes host hypot hypotf max memcpy min read_bytes
"""


def local_name(name: str) -> str:
    """The name itself where that is safe. Different names stay different."""
    if re.fullmatch(r"[a-z][a-z0-9_]*", name) and name not in _reserved() and not name.endswith("_"):
        return name
    if re.fullmatch(r"[A-Za-uw-z][A-Za-z0-9_]*", name):
        return f"{name}_"
    return "v" + re.sub(r"[^A-Za-y0-9_]", lambda found: f"z{ord(found[0]):x}z", name) + "_"


def kernel_symbols(kernels: Sequence[ir.Kernel]) -> list[str]:
    """The kernels' names in the compiled module, where the C library's names are taken too."""
    names = [local_name(kernel.name).rstrip("_") for kernel in kernels]
    if len(set(names)) < len(names):
        names = [f"{name}_{number}" for number, name in enumerate(names)]
    return [f"{name}_kernel" for name in names]


@cache
def _reserved() -> frozenset[str]:
    called = re.findall(r"(\w+)(?:\{f\})?\(", TEMPLATE_TEXT)
    return frozenset([*_TAKEN.split(), *called]) | library.defined_names()
