"""Values to try for the names that make a question nonlinear. With those fixed, it can be decided exactly."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from random import Random

from inbounds.analysis.proofs.domains import Limits, names_in
from inbounds.analysis.proofs.verdict import Answer, Counterexample, Tier, Undecided, all_hold
from inbounds.indexing.domain import Domain
from inbounds.indexing.errors import MapError
from inbounds.indexing.expr import Division, Expr, Product, atoms_of, variable

_TRIALS, _BRIEF_TRIALS = 120, 8
_MAX_CASES = 1 << 12
_USUAL = (1, 2, 7, 33, 3, 4, 5, 1 << 16, 1 << 32, 1 << 64, 8, 16, 17, 32, 64, 128, 256, 257, 1024, 1025)


def by_instances(
    ask: Callable[[Limits, Tier], Answer],
    domain: Domain,
    exprs: Sequence[Expr],
    last: Tier,
    names: Sequence[str] | None = None,
    *,
    briefly: bool = False,
) -> Answer | None:
    """Look for a counterexample at likely values of `names`, and then at all values if they are few.

    Most faults show at the first values, so `briefly` tries only those, ahead of a proof that may be long.
    """

    def instance(values: Sequence[int], last: Tier) -> Answer:
        limits = Limits({name: (value, value) for name, value in zip(fixed, values, strict=True)})
        try:
            answer = ask(limits, last)
        except MapError:
            return Undecided(f"a divisor is zero at {limits.pinned}")
        return limits.completed(answer)

    fixed = nonlinear_names(domain, *exprs) if names is None else names
    for values in itertools.islice(_likely_values(domain, fixed, exprs), _BRIEF_TRIALS if briefly else None):
        if isinstance(answer := instance(values, Tier.ELIMINATION), Counterexample):
            return dataclasses.replace(answer, tier=Tier.PROBING)
    ends = [domain.bounds(variable(name)) for name in fixed]
    if briefly or any(math.inf in (-low, high) for low, high in ends):
        return None
    if math.prod(high - low + 1 for low, high in ends) > _MAX_CASES:
        return None
    every = itertools.product(*[range(low, high + 1) for low, high in ends])
    return all_hold(instance(values, last) for values in every)


def nonlinear_names(domain: Domain, *exprs: Expr) -> list[str]:
    """Every divisor's names, and those of all but the latest factor of each product, earliest first."""
    position = {name: index for index, name in enumerate(names_in(domain, *exprs))}
    fixed: set[str] = set()
    for atom in atoms_of([*domain.inequalities, *exprs]):
        if isinstance(atom, Division):
            fixed |= atom.divisor.variables
        elif isinstance(atom, Product):
            factors = sorted(
                atom.operands, key=lambda factor: max(map(position.__getitem__, factor.variables))
            )
            fixed.update(*[factor.variables for factor in factors[:-1]])
    return sorted(fixed, key=position.__getitem__)


def _likely_values(domain: Domain, names: Sequence[str], exprs: Sequence[Expr]) -> Iterator[tuple[int, ...]]:
    """Small values, huge ones, and those beside the question's own constants. The order is fixed."""
    lines = [*domain.inequalities, *exprs]
    parts = [*lines, *[operand for atom in atoms_of(lines) for operand in atom.operands]]
    constants = sorted(
        {abs(k) for part in parts for k in (part.constant, *[k for _, k in part.terms])} - {0, 1}
    )
    pool = list(dict.fromkeys([*_USUAL, *[k + step for k in constants[:16] for step in (0, 1, -1)]]))
    random = Random(0)
    choices = itertools.chain(
        ([value] * len(names) for value in pool[:2]),
        ([low + (axis == odd) for axis in range(len(names))] for low in (1, 2) for odd in range(len(names))),
        ([value] * len(names) for value in pool[2:]),
        ([random.choice(pool[: 4 + trial]) for _ in names] for trial in range(_TRIALS)),
    )
    seen = set()
    for choice in choices:
        values = _fitted(domain, dict(zip(names, choice, strict=True)))
        if values is not None and values not in seen:
            seen.add(values)
            yield values


def _fitted(domain: Domain, wanted: dict[str, int]) -> tuple[int, ...] | None:
    """The values moved into their ranges, which may depend on one another. Low ones keep their order."""
    values: dict[str, int] = {}
    for name, value in wanted.items():
        low, high = domain.bounds(variable(name))
        if name in domain.ranges:
            try:
                ends = [
                    end.substitute(values).as_int
                    for end in (domain.ranges[name].low, domain.ranges[name].high)
                ]
            except MapError:
                return None
            low, high = (
                max(low, low if ends[0] is None else ends[0]),
                min(high, high if ends[1] is None else ends[1]),
            )
        if low > high:
            return None
        values[name] = int(min(high, value if value >= low else low + value - 1))
    return tuple(values.values())
