"""Binds a contract to a kernel's arguments: what each holds, and what is taken for granted."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from inbounds.analysis.proofs.frontends.contract.expressions import Evaluator
from inbounds.analysis.proofs.frontends.contract.signature import Argument
from inbounds.analysis.proofs.frontends.contract.syntax import MAX_NESTING, Array, Contract, Expression
from inbounds.analysis.proofs.frontends.ranges import Ranges
from inbounds.analysis.proofs.model.buffers import Buffer, Promise
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Parameter, Precondition
from inbounds.analysis.proofs.model.statements import Require
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Term,
    any_of,
    as_condition,
    constant,
    equal,
    variable,
    within,
)
from inbounds.indexing.errors import ArgumentError, LimitError, ParseError

DEFAULT_MEMORY = 80 * 10**9
DEFAULT_ALIGNMENT = 256
_LITERALS = {"true": ONE, "false": ZERO}
_NULL = ("null", "nullptr", "NULL")

Axes = tuple[Term, Term, Term]


@dataclass(frozen=True)
class Target:
    """Where a pointer argument points. One that is always null has no buffer."""

    buffer: Buffer | None
    is_null: Term = FALSE
    offset: Term = ZERO  # in bytes


class Host:
    """What the host guarantees to one kernel. `fixed` has values to put in the place of parameters."""

    def __init__(
        self, contract: Contract, arguments: Sequence[Argument], memory: int, fixed: Mapping[str, int]
    ) -> None:
        self.span = contract.span
        self.ranges = Ranges()
        self.parameters: dict[str, Parameter] = {}
        self.preconditions: list[Precondition] = []
        self.requirements: list[Require] = []
        self.defaults: dict[str, str] = {}  # what is assumed of a parameter only by default, in words
        self.targets: dict[str, Target] = {}
        self.memory, self._fixed = memory, fixed
        self._arguments = {argument.name: argument for argument in arguments}
        self._sizes = _by_name((name, name) for name in contract.sizes)
        self._definitions = _by_name(contract.definitions)
        self._limits = _by_name(contract.lower_limits)
        self._values: dict[str, Term] = {}
        self._pending: list[str] = []
        self._evaluator = evaluator = Evaluator(self.ranges, self._lookup)

        self._check_names(contract)
        for name in (*self._sizes, *self._limits, *self._definitions):
            if not self._is_pointer(name):
                self.value(name)
        if contract.launch is None:
            raise ParseError("the contract needs a launch, such as <<<cdiv(n, 256), 256>>>", contract.span)
        grid, block, shared, self.launch_span = contract.launch
        self.grid, self.block = self._axes(grid), self._axes(block)
        self.shared_bytes = evaluator.number(shared) if shared else ZERO
        self._bind_pointers(contract)
        for each in contract.requirements:
            self.preconditions.append(Precondition(as_condition(evaluator.value(each))))
        self.preconditions += [Precondition(*each) for each in evaluator.conditions.items()]

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(target.buffer for target in self.targets.values() if target.buffer))

    def value(self, name: str) -> Term:
        """Of a size, or of an argument that is no pointer."""
        if name not in self._values:
            self._pending.append(name)
            self._values[name] = self._defined(name) if name in self._definitions else self._free(name)
            self._pending.pop()
        return self._values[name]

    def new_parameter(self, wanted: str, low: int | None, high: int | None) -> Term:
        """A parameter with this name, or with a longer one if that is taken."""
        name = wanted
        while self.is_taken(name):
            name += "_"
        self.parameters[name] = Parameter(name, low, high)
        self.ranges.declare(
            variable(name), -math.inf if low is None else low, math.inf if high is None else high
        )
        return constant(self._fixed[name]) if name in self._fixed else variable(name)

    def holds_integers(self, pointer: str) -> bool:
        element = self._arguments[pointer].element
        return element is not None and element.is_integer

    def is_taken(self, name: str) -> bool:
        return name in self.parameters or any(name == each.label for each in (*BLOCK_IDS, *THREAD_IDS))

    def missing_extent(self, argument: Argument) -> ArgumentError:
        name, direction = argument.name, "in" if argument.element and argument.element.is_const else "inout"
        advice = f"add `{name}: {direction}[...]`, or `{name} = null`"
        message = f"the contract gives the pointer {name} no extent; {advice}"
        return ArgumentError(message, argument.span or self.span)

    # Names

    def _is_pointer(self, name: str) -> bool:
        return name in self._arguments and self._arguments[name].element is not None

    def _check_names(self, contract: Contract) -> None:
        for name in contract.sizes:
            if name.label in self._arguments:
                raise ParseError(f"{name.label} is an argument, so `sizes` must not list it", name.span)
        for name, _ in (*contract.definitions, *contract.lower_limits, *contract.arrays):
            self._require_known(name)
        for name, _ in (*contract.lower_limits, *contract.definitions):
            if not self._is_pointer(str(name.label)) or name.label in self._limits:
                self._require_integer(name)

    def _require_known(self, name: Expression) -> None:
        known = [*self._arguments, *self._sizes]
        if name.label not in known:
            close = difflib.get_close_matches(str(name.label), known, n=1)
            hint = (
                f"did you mean {close[0]}?"
                if close
                else f"if only the host knows it, add `sizes {name.label}`"
            )
            raise ParseError(f"{name.label} is no argument of the kernel; {hint}", name.span)

    def _require_integer(self, name: Expression) -> None:
        argument = self._arguments.get(str(name.label))
        if argument and not argument.is_integer:
            raise ParseError(
                f"{name.label} is {'a pointer, and ' if argument.element else ''}no integer", name.span
            )

    def _lookup(self, name: Expression) -> Term:
        if name.label in _LITERALS:
            return _LITERALS[str(name.label)]
        self._require_known(name)
        self._require_integer(name)
        if name.label in self._pending:
            raise ParseError(f"{name.label} is defined in terms of itself", name.span)
        if len(self._pending) * (name.depth + 1) > MAX_NESTING:
            raise LimitError("too many definitions rest on each other", name.span)
        return self.value(str(name.label))

    # Integers

    def _defined(self, name: str) -> Term:
        expression = self._definitions[name]
        value = self._evaluator.number(expression)
        if name in self._limits:
            self.preconditions.append(Precondition(value >= self._evaluator.number(self._limits[name])))
        if argument := self._arguments.get(name):
            low, high = argument.limits
            subject = f"{name} = {' '.join(expression.span.text.split())} fits {argument.type}"
            failure = (
                f"the kernel is passed another value for {name}, since this one is outside [{low}, {high}]"
            )
            self.requirements.append(
                Require("arguments", within(value, low, high), subject, failure, span=expression.span)
            )
        return value

    def _free(self, name: str) -> Term:
        argument = self._arguments.get(name)
        low, high = (argument.type.low, argument.type.high) if argument else (None, None)
        if argument and not argument.is_integer:
            return self.new_parameter(f"{name}.bits", low, high)
        if argument and argument.choices:
            low, high = argument.choices[0], argument.choices[-1]
        limit = self._evaluator.number(self._limits[name]) if name in self._limits else None
        if by_default := limit is None and not (argument and argument.choices):
            limit = ONE
        if limit is not None and limit.value is not None and (high is None or limit.value <= high):
            low, limit = limit.value if low is None else max(low, limit.value), None
        value = self.new_parameter(name, low, high)
        if by_default:
            self.defaults[value.label] = f"{name} >= 1"
        elif argument and argument.choices not in ((), (0, 1)):
            self.defaults[value.label] = f"{name} is one of its enumerators"
        if limit is not None:
            self.preconditions.append(Precondition(value >= limit))
        if (
            argument
            and argument.choices
            and len(argument.choices) <= argument.choices[-1] - argument.choices[0]
        ):
            self.preconditions.append(
                Precondition(any_of(*[equal(value, each) for each in argument.choices]))
            )
        return value

    def _axes(self, expression: Expression) -> Axes:
        is_tuple = expression.operator == "tuple" or (expression.operator, expression.label) == (
            "call",
            "dim3",
        )
        parts = expression.operands if is_tuple else (expression,)
        if not 1 <= len(parts) <= 3:
            raise ParseError("a grid or a block has one to three axes", expression.span)
        x, y, z, *_ = (*map(self._evaluator.number, parts), ONE, ONE)
        return x, y, z

    # Pointers

    def _bind_pointers(self, contract: Contract) -> None:
        aliases = [(name, value) for name, value in contract.definitions if self._is_pointer(str(name.label))]
        _by_name([*((name, name) for name, _ in contract.arrays), *aliases])
        for name, array in contract.arrays:
            self.targets[str(name.label)] = self._array(name, array)
        for name, value in aliases:
            self.targets[str(name.label)] = self._alias(value)
        for argument in self._arguments.values():
            if argument.element and not argument.is_member and argument.name not in self.targets:
                raise self.missing_extent(argument)
        total = sum((buffer.length * buffer.element_bytes for buffer in self.buffers), ZERO)
        self.preconditions.append(Precondition(total <= self.memory))

    def _alias(self, value: Expression) -> Target:
        if value.operator == "name" and value.label in _NULL:
            return Target(None, TRUE)
        base, *distance = value.operands if value.operator == "+" else (value,)
        if base.operator != "name" or base.label not in self.targets:
            raise ParseError("a pointer can only be null, or equal another that has an extent", base.span)
        target, element = self.targets[str(base.label)], self._arguments[str(base.label)].element
        assert element
        offset = sum((self._evaluator.number(each) * element.bytes for each in distance), target.offset)
        return Target(target.buffer, target.is_null, offset)

    def _array(self, name: Expression, array: Array) -> Target:
        argument = self._arguments.get(str(name.label))
        if not argument or not (element := argument.element):
            raise ParseError(f"{name.label} is no pointer, so it has no extent", name.span)
        if (array.values or array.is_sorted) and not element.is_integer:
            raise ParseError(
                f"`values` and `sorted` are for integers, which {name.label} does not hold", name.span
            )
        shape = tuple(self._natural(array.extents))
        strides = None
        if array.strides:
            strides = tuple(self._natural(_exactly(len(shape), array.strides, "one stride an axis")))
        buffer = Buffer(
            argument.name,
            shape,
            element.bytes,
            strides=strides,
            alignment=self._alignment(array.aligned) if array.aligned else DEFAULT_ALIGNMENT,
            is_filled=array.direction == "out",
            is_read_only=array.direction == "in",
            promise=self._promise(argument.name, array),
            span=name.span,
        )
        is_null = equal(self.new_parameter(f"{name.label}.is_null", 0, 1), 1) if array.may_be_null else FALSE
        return Target(buffer, is_null)

    def _natural(self, expressions: Iterable[Expression]) -> Iterator[Term]:
        for expression in expressions:
            value = self._evaluator.number(expression)
            if not self.ranges.is_natural(value):
                self.preconditions.append(Precondition(value >= 0))
            yield value

    def _alignment(self, aligned: Expression) -> int:
        value = self._evaluator.number(_exactly(1, aligned, "a number of bytes")[0]).value
        if value is None or value < 1 or value.bit_count() != 1:
            raise ParseError("an alignment is a constant power of two", aligned.span)
        return value

    def _promise(self, name: str, array: Array) -> Promise | None:
        facts, low, high = ["is sorted"] if array.is_sorted else [], None, None
        if array.values:
            low, high = map(
                self._evaluator.number, _exactly(2, array.values, "the least value and the greatest")
            )
            facts.insert(0, f"lies in [{low}, {high}]")
            empty = any_of(*[self._evaluator.number(extent) <= 0 for extent in array.extents])
            if self.ranges.of(high - low)[0] < 0:
                self.preconditions.append(Precondition(any_of(low <= high, empty)))
        return Promise(f"{name} {' and '.join(facts)}", low, high, array.is_sorted) if facts else None


def _by_name(statements: Iterable[tuple[Expression, Expression]]) -> dict[str, Expression]:
    found: dict[str, Expression] = {}
    for name, value in statements:
        if name.label in found:
            raise ParseError(f"the contract gives {name.label} twice", name.span)
        found[str(name.label)] = value
    return found


def _exactly(count: int, items: Expression, wanted: str) -> tuple[Expression, ...]:
    if len(items.operands) != count:
        raise ParseError(f"expected {wanted}", items.span)
    return items.operands
