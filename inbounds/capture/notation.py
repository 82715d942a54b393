"""What users write of tensors, sizes and promises: `bf16[tokens=200, width=4096]`, `width % 8 == 0`."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.buffers import Promise
from inbounds.analysis.proofs.model.terms import Term
from inbounds.indexing.errors import ArgumentError, ParseError

# The name of each element type in torch. Those names are accepted too.
ELEMENT_TYPES: Mapping[str, str] = {
    "bool": "bool",
    "bf16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{sign}{bits}": f"int{bits}" for sign in "is" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "c64": "complex64",
    "c128": "complex128",
}
_TENSOR = re.compile(r"\s*(\w+)\s*\[(.*)\]\s*", re.DOTALL)
_PROMISE = re.compile(r"\s*(?:\[(?P<range>.*)\])?(?P<words>[\w\s,]*)", re.DOTALL)
_MAX_EXPONENT = 64

_OPERATORS: Mapping[type, Callable[..., Term]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: terms.negation,
    ast.And: terms.all_of,
    ast.Or: terms.any_of,
    ast.Eq: terms.equal,
    ast.NotEq: lambda x, y: terms.negation(terms.equal(x, y)),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: Mapping[str, Callable[[Term, Term], Term]] = {
    "cdiv": terms.ceil_divide,
    "min": terms.minimum,
    "max": terms.maximum,
}


@dataclass(frozen=True, slots=True)
class Axis:
    """`name=example`, or else an expression, which may be a number or a name that another axis defines."""

    text: str
    example: int | None = None


@dataclass(frozen=True, slots=True)
class Example:
    """An argument of `prove_call` with named sizes. Without an element type it is one size, as an integer."""

    element_type: str | None
    axes: tuple[Axis, ...]


def example(text: str) -> Example:
    """As `inbounds.example`."""
    match = _TENSOR.fullmatch(text)
    if match is None or match[1] == "int":
        return Example(None, (_axis(match[2] if match else text),))
    element_type = ELEMENT_TYPES.get(match[1], match[1])
    if element_type not in ELEMENT_TYPES.values():
        raise ArgumentError(
            f"unknown element type {match[1]!r} in {text!r}; there are {', '.join(ELEMENT_TYPES)}"
        )
    axes = re.split(r",(?![^()]*\))", match[2]) if match[2].strip() else []
    return Example(element_type, tuple(map(_axis, axes)))


def _axis(text: str) -> Axis:
    name, equals, size = (part.strip() for part in text.partition("="))
    if not equals:
        _tree(name)
        return Axis(name)
    if not name.isidentifier() or not re.fullmatch(r"\d+(_\d+)*", size):
        raise ParseError(f"expected a name and an example size, such as tokens=200, not {text.strip()!r}")
    return Axis(name, int(size))


def _tree(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ParseError(f"{text.strip()!r} is not a Python expression") from None


def parse_term(text: str, sizes: Mapping[str, Term]) -> Term:
    """A Python expression over integers and `sizes`."""
    return _term(_tree(text), sizes)


def _term(node: Any, sizes: Mapping[str, Term]) -> Term:
    text = ast.unparse(node)
    match node:
        case _ if text in sizes:
            return sizes[text]
        case ast.Constant(value=int(value)):
            return terms.constant(value)
        case ast.BinOp(left, ast.Pow(), ast.Constant(value=int(exponent))) if exponent <= _MAX_EXPONENT:
            power, base = terms.ONE, _term(left, sizes)
            for _ in range(exponent):
                power *= base
            return power
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_term(left, sizes), _term(right, sizes))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_term(operand, sizes))
        case ast.BoolOp(op, values):
            return _OPERATORS[type(op)](*[_term(value, sizes) for value in values])
        case ast.Compare(left, [ast.In()], [ast.Tuple(choices) | ast.List(choices) | ast.Set(choices)]):
            return terms.any_of(*[terms.equal(_term(left, sizes), _term(each, sizes)) for each in choices])
        case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
            sides = [_term(side, sizes) for side in (left, *others)]
            return terms.all_of(*[_OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops)])
        case ast.Call(ast.Name(name), [left, right], []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_term(left, sizes), _term(right, sizes))
        case ast.Name() | ast.Subscript() | ast.Attribute():
            raise ArgumentError(f"unknown size {text!r}; there are {', '.join(sizes) or 'none'}")
    raise ParseError(
        f"cannot read {text!r}: use sizes, integers, + - * // % **, comparisons, in, and, or, not, "
        f"{', '.join(_FUNCTIONS)}"
    )


def parse_promise(name: str, text: str, sizes: Mapping[str, Term]) -> Promise:
    """`[0, vocabulary - 1] sorted distinct`, in which each of the three parts is optional."""
    match = _PROMISE.fullmatch(text) if isinstance(text, str) else None
    words = match["words"].replace(",", " ").split() if match else []
    ends = getattr(_tree(f"[{match['range']}]"), "elts", ()) if match and match["range"] is not None else None
    if (
        not (words or ends)
        or not set(words) <= {"sorted", "distinct"}
        or (ends is not None and len(ends) != 2)
    ):
        raise ParseError(f"expected a promise for {name} such as '[0, n - 1] sorted distinct', not {text!r}")
    parts = [f"lies in [{', '.join(map(ast.unparse, ends))}]"] if ends else []
    low, high = (_term(end, sizes) for end in ends) if ends else (None, None)
    description = f"`{name}` {' and '.join(parts + [f'is {word}' for word in words])}"
    return Promise(description, low, high, "sorted" in words, "distinct" in words)
