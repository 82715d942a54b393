"""Symbolic sizes for torch, and the record of what one run of the wrapper asked about them."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from inbounds.analysis.proofs.model.kernel import Parameter
from inbounds.analysis.proofs.model.machine import S64
from inbounds.analysis.proofs.model.terms import (
    TRUE,
    Term,
    all_of,
    as_condition,
    conjuncts,
    constant,
    equal,
    evaluate,
    negation,
    variable,
)
from inbounds.analysis.proofs.solve.answers import Deadline
from inbounds.capture.expressions import Untranslatable, is_stepwise, same, to_term
from inbounds.capture.places import users_frame, users_span
from inbounds.indexing.errors import Span

MAX_BYTES = 128 << 30  # of one tensor
_FIRST_DATUM = 1  # what a value that is read from a tensor is, on the first path that reads it
_USUAL_SIZE = 1009  # any size that is far from the special ones, 0 and 1


class Impossible(BaseException):
    """Ends a run whose data cannot occur. No wrapper should catch it, so it is no `Exception`."""


class Pin(NamedTuple):
    """A term that had to become a number, and so holds this run to that value."""

    term: Term
    value: int
    span: Span | None
    scope: dict[str, Any]  # the globals of the code that needed the number

    @property
    def condition(self) -> Term:
        return same(self.term, constant(self.value))


@dataclass
class Path:
    """One run of the wrapper. It would have gone the same way for all values that pass its guards."""

    values: dict[Term, int]
    is_concrete: bool = False  # sizes are plain integers
    is_exact: bool = False  # torch's own tests for sizes 0 and 1 are guards too
    known: Term = TRUE  # that no size is 0, or else which is the first that is
    guards: dict[Term, None] = field(default_factory=dict)
    pins: list[Pin] = field(default_factory=list)
    assumptions: dict[str, None] = field(default_factory=dict)
    gaps: dict[str, Span | None] = field(default_factory=dict)  # what ran unseen, and may have launched
    reads: Counter[Span | None] = field(default_factory=Counter)  # how often each place read data

    @property
    def condition(self) -> Term:
        return all_of(*self.guards)


class Symbols(ShapeEnv):  # type: ignore[misc]
    """Answers each question from the values of the current path, and records it as a guard.

    torch's own `ShapeEnv` learns from its answers, and takes every size to be at least 2. This one learns
    nothing, so its symbols serve all paths.
    """

    def __init__(self) -> None:
        super().__init__(duck_shape=False, specialize_zero_one=False)
        self.parameters: dict[Term, Parameter] = {}
        self.data: dict[tuple[Span | None, int], Term] = {}
        self.path = Path({})
        self.deadline = Deadline()
        self._trivia: dict[tuple[Term, bool], bool] = {}

    def declare(self, name: str, low: int = 0, high: int = MAX_BYTES) -> Term:
        self.parameters[variable(name)] = Parameter(name, low, high)
        return variable(name)

    def begin(self, path: Path, sizes: Iterable[Term]) -> None:
        """Starts a run by deciding which sizes are positive, since that keeps torch's terms simple."""
        self.path = path
        for size in sizes:
            fact = size >= 1 if path.values[size] else equal(size, 0)
            path.known, path.guards[fact] = all_of(path.known, fact), None
            if not path.values[size]:
                break

    def _symbol(self, name: Term) -> Any:
        low = 1 if (name >= 1) in conjuncts(self.path.known) else self.parameters[name].low or 0
        sign = {} if low < 0 else {"positive" if low else "nonnegative": True}
        symbol = sympy.Symbol(name.label, integer=True, **sign)
        self.var_to_range.setdefault(symbol, ValueRanges(low, int_oo))
        return symbol

    def integer(self, name: Term) -> Any:
        """What the wrapper gets for a declared variable."""
        value = self.path.values[name]
        if self.path.is_concrete or equal(name, 0) in conjuncts(self.path.known):
            return value
        return torch.SymInt(SymNode(self._symbol(name), self, int, value))

    def term(self, value: Any) -> Term:
        """An integer or a truth value of the wrapper's, symbolic or not."""
        if not isinstance(value, torch.SymInt | torch.SymBool):
            return as_condition(value) if isinstance(value, bool) else constant(value)
        try:
            return to_term(value.node.expr)
        except Untranslatable:
            return to_term(self._fixed(value.node.expr))

    def value(self, term: Term) -> int:
        return evaluate(term, self.path.values)

    def decide(self, condition: Term) -> bool:
        self.deadline.check()
        holds = bool(self.value(condition))
        self.path.guards[condition if holds else negation(condition)] = None
        return holds

    def require(self, condition: Term) -> None:
        """States a fact about data, such as that a count is not negative."""
        if not self.decide(condition):
            raise Impossible

    def pin(self, term: Term) -> int:
        scope = getattr(users_frame(), "f_globals", {})
        pin = Pin(term, self.value(term), users_span(), scope)
        if not is_stepwise(term) and pin.condition not in self.path.guards:
            self.path.pins.append(pin)
        self.decide(pin.condition)
        return pin.value

    def datum(self, low: int, high: int) -> Term:
        """A new value that the wrapper reads from a tensor, or that a tuner chooses."""
        span = users_span()
        self.path.reads[span] += 1
        key = span, self.path.reads[span]
        if key not in self.data:
            name = f"data{len(self.data) + 1}"
            self.data[key] = self.declare(name, min(low, 0), high)
        name_term = self.data[key]
        self.path.values.setdefault(name_term, min(max(_FIRST_DATUM, low), high))
        self.require(all_of(name_term >= low, name_term <= high))
        return name_term

    def float_datum(self) -> Any:
        self.path.reads[None] += 1
        symbol = sympy.Symbol(f"float{self.path.reads[None]}", real=True)
        return torch.SymFloat(SymNode(symbol, self, float, float(_FIRST_DATUM)))

    def _fixed(self, expression: Any) -> Any:
        """The value of an expression that is no term, with the path held to whatever gives that value."""
        if all(symbol.is_integer for symbol in expression.free_symbols):
            ordered = sorted(expression.free_symbols, key=str)
            fixed = expression.subs({symbol: self.pin(variable(symbol.name)) for symbol in ordered})
            return fixed.doit()
        if isinstance(expression, sympy.logic.boolalg.Boolean) and not expression.is_Symbol:
            return sympy.true if self.decide(as_condition(self.datum(0, 1))) else sympy.false
        if expression.is_integer:
            return sympy.Integer(self.pin(self.datum(S64.low, S64.high)))
        self.path.assumptions[f"the float that is read at {users_span()} decides no launch"] = None
        return sympy.Float(_FIRST_DATUM)

    def _is_trivia(self, condition: Term, usual: bool) -> bool:
        """Whether a test seems only to look for sizes 0 and 1."""
        if (condition, usual) not in self._trivia:
            names = [variable(name) for name in sorted(condition.variables)]
            points = [dict.fromkeys(names, 2), dict.fromkeys(names, _USUAL_SIZE)]
            points.append({name: _USUAL_SIZE << place for place, name in enumerate(names)})
            self._trivia[condition, usual] = all(evaluate(condition, each) == usual for each in points)
        return self._trivia[condition, usual]

    # What torch calls

    def evaluate_expr(
        self,
        expression: Any,
        hint: object = None,
        fx_node: object = None,
        size_oblivious: bool = False,
        fallback_value: bool | None = None,
        **_: object,
    ) -> Any:
        if isinstance(expression, int | float) or not expression.free_symbols:
            return expression
        try:
            term = to_term(expression)
        except Untranslatable:
            return self._fixed(expression)
        if not term.is_condition:
            return sympy.Integer(self.pin(term))
        # With a fallback, torch says that this answer leads to right shapes whatever the truth. Taking it for
        # the tests of 0 and 1 that every op makes saves a path for each set of axes.
        if fallback_value is not None and not self.path.is_exact and self._is_trivia(term, fallback_value):
            return sympy.true if fallback_value else sympy.false
        return sympy.true if self.decide(term) else sympy.false

    def guard_or_defer_runtime_assert(self, expression: Any, *_: object, **__: object) -> Any:
        return self.evaluate_expr(expression)

    def _maybe_evaluate_static(self, expression: Any, **_: object) -> Any:
        return None if expression.free_symbols else expression

    def create_unbacked_symint(self, *_: object, **__: object) -> Any:
        """The extent of a result that depends on data, such as that of `nonzero`."""
        name = self.datum(0, MAX_BYTES)
        return torch.SymInt(SymNode(self._symbol(name), self, int, self.path.values[name]))

    def constrain_symbol_range(self, symbol: Any, compiler_min: Any, compiler_max: Any) -> None:
        if isinstance(compiler_min, int):
            self.require(to_term(symbol) >= compiler_min)
        if isinstance(compiler_max, int) and compiler_max < sys.maxsize - 1:
            self.require(to_term(symbol) <= compiler_max)
