"""Makes a symbolic size do for the user's code what an `int` does."""

from __future__ import annotations

import builtins
import contextlib
import dis
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch
import triton
from torch.fx.experimental.sym_node import SymNode

from inbounds.capture.expressions import BitLength, NextPowerOfTwo
from inbounds.capture.places import is_users, users_frame

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_DIVISIONS = ("floordiv", "mod", "truediv")
_ENDS_OF_STATEMENTS = ("RAISE_VARARGS", "POP_", "JUMP", "RETURN", "YIELD", "FOR_ITER")
_MATH = ("sqrt", "log2")


def _applied(function: Any, concrete: Callable[[int], int]) -> Callable[[Any], Any]:
    def apply(value: Any) -> Any:
        if type(value) is not torch.SymInt:
            return concrete(value)
        node = value.node
        return torch.SymInt(SymNode(function(node.expr), node.shape_env, int, concrete(node.hint)))

    return apply


def _checking_divisor(original: Callable[[Any, Any], Any], place: int) -> Callable[[Any, Any], Any]:
    """Without a guard, a path would take in the sizes at which Python raises."""

    def divide(*operands: Any) -> Any:
        if isinstance(operands[place], _SYMBOLIC) and operands[place] == 0:
            raise ZeroDivisionError("division by zero")
        result = original(*operands)
        if original.__name__ == "__floordiv__" and all(type(each) is torch.SymInt for each in operands):
            quotient = operands[0].node.expr / operands[1].node.expr  # torch cancels no powers
            if quotient.is_integer and quotient.is_polynomial() and type(result) is torch.SymInt:
                return torch.SymInt(SymNode(quotient, result.node.shape_env, int, result.node.hint))
        return result

    return divide


def _counting_truths(original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: original(x, int(y) if type(y) is bool else y)


def _passing_for(plain: type) -> Callable[[object, str], Any]:
    """A `__getattribute__`. `isinstance` asks for `__class__` when the real type does not match."""

    def look_up(value: object, name: str) -> Any:
        if name == "__class__" and is_users(sys._getframe(1)):
            return plain
        return object.__getattribute__(value, name)

    return look_up


def _shown(value: Any) -> int:
    """The number for a text. That fixes the size, as a text can be a key, unless it is about to be raised."""
    frame = sys._getframe(2)
    if is_users(frame):
        ahead = (each.opname for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti)
        if next((name for name in ahead if name.startswith(_ENDS_OF_STATEMENTS)), "") != "RAISE_VARARGS":
            return int(value.__index__())
    return int(value.node.hint)


def _math_function(name: str) -> Callable[[Any], Any]:
    original = getattr(math, name)

    def apply(value: Any) -> Any:
        if not isinstance(value, torch.SymInt | torch.SymFloat):
            return original(value)
        if value < 0 or (name == "log2" and value == 0):
            raise ValueError("math domain error")
        return getattr(torch.sym_float(value), f"__sym_{name}__")()

    return apply


class _Conversion(type):
    """The type of a stand-in for `int` or `float`, which keeps a symbolic number symbolic."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        plain = cls.__mro__[1]
        if len(arguments) == 1 and isinstance(arguments[0], torch.SymInt | torch.SymFloat):
            return (torch.sym_int if plain is int else torch.sym_float)(arguments[0])
        return plain(*arguments, **keywords)

    def __instancecheck__(cls, value: object) -> bool:
        plain = cls.__mro__[1]
        return isinstance(value, (plain, torch.SymInt | torch.SymBool if plain is int else torch.SymFloat))

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__mro__[1]

    def __hash__(cls) -> int:
        return hash(cls.__mro__[1])


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else builtins.len(value)


_BUILTINS = {
    "len": _length,
    "int": _Conversion("int", (int,), {}),
    "float": _Conversion("float", (float,), {}),
}


class Integers:
    """The patches, and what they have learnt of the user's modules over all runs."""

    def __init__(self) -> None:
        self._shadowed: dict[tuple[int, str], dict[str, Any]] = {}
        self._caches: dict[int, Any] = {}

    def shadow(self, scope: dict[str, Any], text: str) -> bool:
        """If `text`, which has fixed a size, calls a builtin that need not, shadows that in its module.

        Returns whether this is new, and so worth another run.
        """
        name = text.partition("(")[0]
        if name not in _BUILTINS or name in scope or (id(scope), name) in self._shadowed:
            return False
        self._shadowed[id(scope), name] = scope
        return True

    def _hash(self, value: Any) -> int:
        """Fixes the size. It may be a cache's key, so the caches nearby are emptied after the run."""
        frame = users_frame()
        for each in frame.f_globals.values() if frame else ():
            if hasattr(type(each), "cache_clear"):
                self._caches[id(each)] = each
        return hash(value.__index__())

    @contextlib.contextmanager
    def patched(self) -> Iterator[None]:
        methods: dict[str, Any] = {
            "__hash__": lambda value: self._hash(value),
            "__divmod__": lambda x, y: (x // y, x % y),
            "__rdivmod__": lambda y, x: (x // y, x % y),
            "__invert__": lambda x: -x - 1,
            "__format__": lambda value, style: format(_shown(value), style),
            "__repr__": lambda value: repr(_shown(value)),
            "bit_length": lambda value: _applied(BitLength, int.bit_length)(abs(value)),
        }
        for name in _DIVISIONS:
            for method, place in ((f"__{name}__", 1), (f"__r{name}__", 0)):
                methods[method] = _checking_divisor(getattr(torch.SymInt, method), place)
        for method in ("__add__", "__radd__", "__sub__", "__rsub__", "__mul__", "__rmul__"):
            methods[method] = _counting_truths(getattr(torch.SymInt, method))
        with contextlib.ExitStack() as undo:
            for name, replacement in methods.items():
                undo.enter_context(patch.object(torch.SymInt, name, replacement, create=True))
            for symbolic, plain in zip(_SYMBOLIC, (int, float, bool), strict=True):
                undo.enter_context(patch.object(symbolic, "__getattribute__", _passing_for(plain)))
            for name in _MATH:
                undo.enter_context(patch.object(math, name, _math_function(name)))
            rounding = triton.next_power_of_2
            undo.enter_context(patch.object(rounding, "fn", _applied(NextPowerOfTwo, rounding.fn)))
            for (_, name), scope in self._shadowed.items():
                scope[name] = _BUILTINS[name]
                undo.callback(scope.pop, name)
            try:
                yield
            finally:
                for cache in self._caches.values():
                    cache.cache_clear()
