"""Terms: integers without bounds, and conditions on them, as they were written.

Equal terms are one object, so `==` and `is` compare how terms are written, and `equal` builds the condition.
Building a term folds constants and drops neutral operands, and rewrites nothing else. Terms share their
parts and may be deep, so go over them with `walk`, `rewrite` or `evaluate`, which do not recurse.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, cast

from inbounds.indexing.interning import Interned

MAX_EXPONENT = 64
_KEPT_CONSTANTS = 1024  # the latest, so that they are not made again and again


class Op(Enum):
    CONSTANT = "constant"  # its label is the number
    VARIABLE = "variable"  # its label is the name; only in a statement may it have operands: a tile's lanes
    APPLY = "apply"  # its label is a `Function`
    ADD = "+"
    SUBTRACT = "-"
    MULTIPLY = "*"
    DIVIDE = "/"  # rounds down, and `x / 0` is 0
    MODULO = "mod"  # takes the divisor's sign, and `x mod 0` is x
    MIN = "min"
    MAX = "max"
    POWER_OF_TWO = "pow2"  # of its operand, clamped to [0, MAX_EXPONENT]
    BIT_AND = "&"  # these three see a negative number in two's complement, without end
    BIT_OR = "|"
    BIT_XOR = "^"
    SELECT = "select"  # condition, then, otherwise
    WRAP = "wrap"  # (x, low, high): the number in [low, high] that equals x modulo that range's length
    CHECKED = "checked"  # its first operand's value: see `machine.checked`. No obligation holds one.
    # Conditions
    TRUTH = "truth"  # its label is True or False
    LESS_EQUAL = "<="
    LESS = "<"
    EQUAL = "=="
    AND = "and"  # of two or more
    OR = "or"
    NOT = "not"

    __hash__ = object.__hash__  # Enum's own is written in Python, and every term hashes one


CONDITIONS = frozenset({Op.TRUTH, Op.LESS_EQUAL, Op.LESS, Op.EQUAL, Op.AND, Op.OR, Op.NOT})

# The value of each operation from its operands' values. A condition is 1 or 0.
MEANINGS: Mapping[Op, Callable[..., int]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: lambda x, y: x // y if y else 0,
    Op.MODULO: lambda x, y: x % y if y else x,
    Op.MIN: min,
    Op.MAX: max,
    Op.POWER_OF_TWO: lambda x: 1 << min(max(x, 0), MAX_EXPONENT),
    Op.BIT_AND: operator.and_,
    Op.BIT_OR: operator.or_,
    Op.BIT_XOR: operator.xor,
    Op.SELECT: lambda condition, then, otherwise: then if condition else otherwise,
    Op.WRAP: lambda x, low, high: low + (x - low) % (high - low + 1),
    Op.CHECKED: lambda x, *_: x,
    Op.LESS_EQUAL: operator.le,
    Op.LESS: operator.lt,
    Op.EQUAL: operator.eq,
    Op.AND: lambda *parts: all(parts),
    Op.OR: lambda *parts: any(parts),
    Op.NOT: operator.not_,
}


class Term:
    """Build one with the functions of this module, and with `+ - * // % & | ^ < <= > >=`.

    Those take Python's integers too. A condition counts as 1 or 0 where a number is expected, and a number
    as "not 0" where a condition is.
    """

    __slots__ = ("__weakref__", "label", "op", "operands", "value", "variables")
    op: Op
    operands: tuple[Term, ...]
    label: Any
    value: int | None  # the number, if this is a constant
    variables: frozenset[str]  # the names of all that it mentions

    @property
    def is_condition(self) -> bool:
        return self.op in CONDITIONS

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value: compare it with TRUE, or with None, by `is`")

    def __reduce__(self) -> tuple[Any, ...]:
        return _interned, (self.op, self.operands, self.label)

    def __repr__(self) -> str:
        return text(self)

    def __add__(self, other: TermLike) -> Term:
        return build(Op.ADD, self, other)

    def __radd__(self, other: int) -> Term:
        return build(Op.ADD, other, self)

    def __sub__(self, other: TermLike) -> Term:
        return build(Op.SUBTRACT, self, other)

    def __rsub__(self, other: int) -> Term:
        return build(Op.SUBTRACT, other, self)

    def __neg__(self) -> Term:
        return build(Op.SUBTRACT, 0, self)

    def __mul__(self, other: TermLike) -> Term:
        return build(Op.MULTIPLY, self, other)

    def __rmul__(self, other: int) -> Term:
        return build(Op.MULTIPLY, other, self)

    def __floordiv__(self, other: TermLike) -> Term:
        return build(Op.DIVIDE, self, other)

    def __mod__(self, other: TermLike) -> Term:
        return build(Op.MODULO, self, other)

    def __and__(self, other: TermLike) -> Term:
        return build(Op.BIT_AND, self, other)

    def __or__(self, other: TermLike) -> Term:
        return build(Op.BIT_OR, self, other)

    def __xor__(self, other: TermLike) -> Term:
        return build(Op.BIT_XOR, self, other)

    def __le__(self, other: TermLike) -> Term:
        return build(Op.LESS_EQUAL, self, other)

    def __lt__(self, other: TermLike) -> Term:
        return build(Op.LESS, self, other)

    def __ge__(self, other: TermLike) -> Term:
        return build(Op.LESS_EQUAL, other, self)

    def __gt__(self, other: TermLike) -> Term:
        return build(Op.LESS, other, self)


TermLike = Term | int


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """Values that we know little of, such as a buffer's contents. Equal operands give equal values.

    Each value lies in [`low`, `high`], which mention only parameters. None is no limit.
    """

    name: str
    low: Term | None = None
    high: Term | None = None
    is_exact: bool = False  # whether all such values can really occur, so that a witness may choose them
    is_sorted: bool = False  # of one operand: a greater operand never gives a lesser value
    is_distinct: bool = False  # of one operand: different operands in [0, `length` - 1] give different values
    length: Term | None = None  # an operand outside stands for a read that does not happen
    promise: str | None = None  # the assumption behind its ends or its order, for the report

    def __call__(self, *operands: TermLike) -> Term:
        return _interned(Op.APPLY, tuple(map(as_number, operands)), self)


_TERMS = Interned()
_NO_VARIABLES: frozenset[str] = frozenset()


def _interned(op: Op, operands: tuple[Term, ...], label: Any = None) -> Term:
    key = op, operands, label
    term: Term | None = _TERMS.find(key)
    if term is not None:
        return term
    term = Term()
    term.op, term.operands, term.label = key
    term.value = label if type(label) is int else None
    names = frozenset((label,)) if type(label) is str else _NO_VARIABLES
    for operand in operands:
        if not operand.variables <= names:
            names = names | operand.variables if names else operand.variables
    term.variables = names
    return _TERMS.keep(key, term)


@functools.lru_cache(_KEPT_CONSTANTS)
def constant(value: int) -> Term:
    return _interned(Op.CONSTANT, (), operator.index(value) + 0)


def variable(name: str, *lanes: TermLike) -> Term:
    """A variable. With `lanes`, the element of a tile variable there: see `statements.Let`."""
    return _interned(Op.VARIABLE, tuple(map(as_number, lanes)), name)


ZERO, ONE = constant(0), constant(1)
FALSE, TRUE = _interned(Op.TRUTH, (), False), _interned(Op.TRUTH, (), True)


def as_number(value: TermLike) -> Term:
    if not isinstance(value, Term):
        return constant(value)
    return select(value, ONE, ZERO) if value.op in CONDITIONS else value


def as_condition(value: TermLike) -> Term:
    if not isinstance(value, Term):
        return TRUE if value else FALSE
    return value if value.op in CONDITIONS else negation(equal(value, ZERO))


def build(op: Op, *given: TermLike, label: Any = None) -> Term:
    """Any operation, from its operands."""
    if op in _BUILDERS:
        return _BUILDERS[op](*given)
    if (known := _TERMS.find((op, given, label))) is not None:
        return cast(Term, known)
    operands = tuple(map(as_number, given))
    if op in _OPAQUE:
        return _interned(op, operands, label)
    first, last = operands[0], operands[-1]
    if first.value is not None and all(each.value is not None for each in operands):
        value = MEANINGS[op](*[each.value for each in operands])
        return as_condition(value) if op in CONDITIONS else constant(value)
    if op in CONDITIONS:
        if last is ZERO and op is Op.EQUAL and first.op is Op.SELECT and first.operands[1:] == (ONE, ZERO):
            return negation(first.operands[0])  # a condition that was kept in a variable
        return as_condition(op is not Op.LESS) if first is last else _interned(op, operands)
    if last is _RIGHT_NEUTRAL.get(op):
        return first
    if op in _LEFT_NEUTRAL:
        if first is _LEFT_NEUTRAL[op]:
            return last
        if first is ZERO or last is ZERO:
            return ZERO
    return _interned(op, operands)


def select(condition: TermLike, then: TermLike, otherwise: TermLike) -> Term:
    """`then` if the condition holds, or else `otherwise`. It is a condition if both are."""
    condition = as_condition(condition)
    if all(isinstance(arm, Term) and arm.is_condition for arm in (then, otherwise)):
        return any_of(all_of(condition, then), all_of(negation(condition), otherwise))
    then, otherwise = as_number(then), as_number(otherwise)
    if condition is TRUE or then is otherwise:
        return then
    return otherwise if condition is FALSE else _interned(Op.SELECT, (condition, then, otherwise))


def negation(condition: TermLike) -> Term:
    condition = as_condition(condition)
    if condition.op is Op.TRUTH:
        return as_condition(not condition.label)
    return condition.operands[0] if condition.op is Op.NOT else _interned(Op.NOT, (condition,))


def _joined(op: Op, neutral: Term, conditions: Iterable[TermLike]) -> Term:
    parts: dict[Term, None] = {}
    for each in map(as_condition, conditions):
        if each.op is op:
            parts.update(dict.fromkeys(each.operands))
        elif each.op is not Op.TRUTH:
            parts[each] = None
        elif each is not neutral:
            return each
    return _interned(op, tuple(parts)) if len(parts) > 1 else next(iter(parts), neutral)


def all_of(*conditions: TermLike) -> Term:
    return _joined(Op.AND, TRUE, conditions)


def any_of(*conditions: TermLike) -> Term:
    return _joined(Op.OR, FALSE, conditions)


def conjuncts(condition: Term) -> tuple[Term, ...]:
    return condition.operands if condition.op is Op.AND else () if condition is TRUE else (condition,)


def implies(premise: TermLike, conclusion: TermLike) -> Term:
    return any_of(negation(premise), conclusion)


def equal(left: TermLike, right: TermLike) -> Term:
    return build(Op.EQUAL, left, right)


def within(value: TermLike, low: TermLike | None, high: TermLike | None) -> Term:
    """Both ends are included, and None is no limit."""
    value = as_number(value)
    return all_of(low is None or value >= low, high is None or value <= high)


def minimum(left: TermLike, right: TermLike) -> Term:
    return build(Op.MIN, left, right)


def maximum(left: TermLike, right: TermLike) -> Term:
    return build(Op.MAX, left, right)


def power_of_two(exponent: TermLike) -> Term:
    return build(Op.POWER_OF_TWO, exponent)


def ceil_divide(dividend: TermLike, divisor: TermLike) -> Term:
    """Rounds up. The divisor must be positive."""
    return (as_number(dividend) + (as_number(divisor) - 1)) // divisor


_RIGHT_NEUTRAL = {Op.ADD: ZERO, Op.SUBTRACT: ZERO, Op.MULTIPLY: ONE, Op.DIVIDE: ONE}
_LEFT_NEUTRAL = {Op.ADD: ZERO, Op.MULTIPLY: ONE}
_OPAQUE = frozenset({Op.VARIABLE, Op.APPLY, Op.CHECKED})  # these stay, even with constant operands
_BUILDERS: Mapping[Op, Callable[..., Term]] = {
    Op.SELECT: select,
    Op.NOT: negation,
    Op.AND: all_of,
    Op.OR: any_of,
}


def walk(*roots: Term, skip: Container[Term] = ()) -> Iterator[Term]:
    """Each distinct part once, operands first. It does not enter the terms in `skip`."""
    seen: set[Term] = set()
    parents: list[Term] = []
    pending = [iter(roots)]
    while pending:
        for term in pending[-1]:
            if term not in seen and term not in skip:
                seen.add(term)
                if term.operands:
                    parents.append(term)
                    pending.append(iter(term.operands))
                    break
                yield term
        else:
            pending.pop()
            if parents:
                yield parents.pop()


def rebuilt(term: Term, operands: tuple[Term, ...]) -> Term:
    return term if operands == term.operands else build(term.op, *operands, label=term.label)


def rewrite(term: Term, rule: Callable[[Term], Term], done: dict[Term, Term]) -> Term:
    """Applies `rule` to each part, after its operands. `done` holds the results, and may serve many calls."""
    if term not in done:
        result = done.__getitem__
        for part in walk(term, skip=done):
            operands = tuple(map(result, part.operands))
            new = rebuilt(part, operands)
            done[part] = new if new in operands else rule(new)  # `0 + x` is `x`, which has had its turn
    return done[term]


def substitute(term: Term, replacements: Mapping[Term, Term]) -> Term:
    """Replaces variables, or any other parts, all at once."""
    return rewrite(term, lambda part: part, dict(replacements))


def evaluate(term: Term, values: Mapping[Term, int]) -> int:
    """`values` has each variable and each application of a function. A condition gives 1 or 0."""
    known = dict(values)
    for part in walk(term, skip=values):
        if part.op is Op.VARIABLE or part.op is Op.APPLY:
            raise KeyError(part)
        operands = [known[operand] for operand in part.operands]
        known[part] = MEANINGS[part.op](*operands) if operands else part.label
    return int(known[term])


# Operators that stand between their operands, from the loosest to the tightest.
_LEVELS = ("or", "and", "<= < ==", "|", "^", "&", "+ -", "* / mod")
_BINDING = {Op(symbol): level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_LONGEST_TEXT = 400  # characters; written out, shared parts could take exponential room


def text(term: Term) -> str:
    """The term in the notation of maps. Parts that are too long show as `...`."""
    shown: dict[Term, tuple[str, int]] = {}
    for part in walk(term):
        operands, level = [shown[operand] for operand in part.operands], _BINDING.get(part.op, len(_LEVELS))
        if part.op is Op.CHECKED:
            words, level = operands[0]
        elif part.op in _BINDING:
            words = f" {part.op.value} ".join(
                f"({inner})" if binding < level + (place > 0) else inner
                for place, (inner, binding) in enumerate(operands)
            )
        else:
            name = part.op.value if part.label is None else getattr(part.label, "name", part.label)
            words = f"{name}({', '.join(inner for inner, _ in operands)})" if operands else str(name)
        shown[part] = words if len(words) <= _LONGEST_TEXT or part is term else "...", level
    return shown[term][0]
