"""Times the prover beside z3 and plain isl on the same claims. Any two verdicts must agree.

Our time includes parsing, the smallest witness and the proved fixes. The peers' is for a verdict alone.
"""

from __future__ import annotations

import operator
import statistics
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import islpy
import z3
from claims import Claim, claims
from peers import LIMIT_SECONDS, timed

import inbounds
from inbounds.indexing.errors import Source
from inbounds.indexing.syntax import Node, parse_expressions, parse_map

Verdict = bool | None  # None if it is undecided
_S32 = -(2**31), 2**31 - 1
_RING = {"+": operator.add, "-": operator.sub, "*": operator.mul, "neg": operator.neg}


class Question:
    """A claim as a formula whose solutions refute it, in a peer's terms."""

    def __init__(self, claim: Claim, peer: Any) -> None:
        self.syntax, self.shape, self.peer = (
            parse_map(Source(claim.map)),
            parse_expressions(Source(claim.shape)),
            peer,
        )
        self.dimensions = [node.span.text for node in self.syntax.dimensions]
        self.private = self.dimensions + [node.span.text for node in self.syntax.range_variables]
        self.formula = getattr(self, claim.kind)()

    def term(self, node: Node, mark: str = "") -> Any:
        if node.operator == "name":
            return self.peer.variable(str(node.value) + mark * (str(node.value) in self.private))
        if not node.value.terms:
            return self.peer.number(node.value.constant)
        return self.peer.operations[node.operator](*(self.term(each, mark) for each in node.operands))

    def holds(self, lines: Any, mark: str = "") -> Any:
        tests = [self.peer.within(*(self.term(part, mark) for part in line[:3])) for line in lines]
        return reduce(operator.and_, tests, self.peer.sizes)

    def inside(self, mark: str = "") -> Any:
        return self.holds(self.syntax.ranges + self.syntax.guards, mark)

    def in_shape(self, point: list[Any]) -> Any:
        pairs = zip(point, map(self.term, self.shape), strict=True)
        return reduce(
            operator.and_, [self.peer.within(at, self.peer.number(0), extent - 1) for at, extent in pairs]
        )

    def equal(self, first: list[Any], second: list[Any]) -> Any:
        return reduce(operator.and_, [self.peer.within(a, b, b) for a, b in zip(first, second, strict=True)])

    def results(self, mark: str = "") -> list[Any]:
        return [self.term(node, mark) for node in self.syntax.results]

    def bounds(self) -> Any:
        return self.peer.without(self.inside(), self.in_shape(self.results()))

    def races(self) -> Any:
        same = self.equal(
            *([self.peer.variable(name + mark) for name in self.dimensions] for mark in ("", "2"))
        )
        return self.peer.without(
            self.inside() & self.inside("2") & self.equal(self.results(), self.results("2")), same
        )

    def coverage(self) -> Any:
        element = [self.peer.variable(f"e{axis}") for axis in range(len(self.shape))]
        written = self.peer.exists(self.private, self.inside() & self.equal(self.results(), element))
        return self.peer.without(self.peer.sizes & self.in_shape(element), written)

    def overflow(self) -> Any:
        def spills(where: Any, roots: Any) -> Any:
            nodes = [
                node
                for root in roots
                for node in root.walk()
                if node.operands or str(node.value) in self.private
            ]
            fits = [self.peer.within(self.term(node), *map(self.peer.number, _S32)) for node in nodes]
            return self.peer.without(where, reduce(operator.and_, fits))

        on_box = [*self.syntax.dimensions, *(part for line in self.syntax.guards for part in line[:3])]
        return spills(self.holds(self.syntax.ranges), on_box) | spills(self.inside(), self.syntax.results)


class Z3:
    operations: Mapping[str, Any] = {
        **_RING,
        "/": operator.truediv,
        "mod": operator.mod,
        "ceildiv": lambda a, b: -(-a / b),
    }
    variable, number = staticmethod(z3.Int), staticmethod(z3.IntVal)
    sizes = z3.And(z3.Int("m") >= 1, z3.Int("n") >= 1)
    within = staticmethod(lambda x, low, high: z3.And(low <= x, x <= high))
    without = staticmethod(lambda a, b: z3.And(a, z3.Not(b)))
    exists = staticmethod(lambda names, body: z3.Exists(list(map(z3.Int, names)), body))

    def decide(self, claim: Claim) -> Verdict:
        solver = z3.Solver()
        solver.add(Question(claim, self).formula)
        return {"unsat": True, "sat": False}.get(str(solver.check()))


class Isl:
    operations: Mapping[str, Any] = {
        **_RING,
        "/": lambda a, b: a.div(b).floor(),
        "mod": lambda a, b: a - a.div(b).floor() * b,
        "ceildiv": lambda a, b: a.div(b).ceil(),
    }
    names = islpy.make_zero_and_vars(
        [name + mark for name in "btvxykij" for mark in ("", "2")] + ["e0", "e1", "m", "n"]
    )
    sizes = names["m"].gt_set(names[0]) & names["n"].gt_set(names[0])
    variable = staticmethod(names.__getitem__)
    within = staticmethod(lambda x, low, high: low.le_set(x) & x.le_set(high))
    without = staticmethod(operator.sub)

    def number(self, value: int) -> Any:
        return self.names[0] + value

    def exists(self, names: list[str], body: Any) -> Any:
        return reduce(lambda rest, name: rest.eliminate(*rest.get_var_dict()[name], 1), names, body)

    def decide(self, claim: Claim) -> Verdict:
        try:
            return bool(Question(claim, self).formula.is_empty())
        except islpy.Error:  # it cannot multiply two sizes
            return None


def ours(claim: Claim) -> Verdict:
    return {"proved": True, "refuted": False}.get(
        inbounds.prove(claim.map, claim.shape, check=claim.kind).verdict
    )


def group_of(scale: str, claim: Claim) -> str:
    return "with sizes" if scale == "sizes" else f"{claim.kind}, {scale}"


def main() -> None:
    tools: dict[str, Callable[[Claim], Verdict]] = {"inbounds": ours, "z3": Z3().decide, "isl": Isl().decide}
    warm = [
        Claim(kind, f"(i, j) -> (i * 7 + j / 2), domain: i in [0, {last}], j in [0, 15]", shape)
        for kind in ("bounds", "races", "coverage", "overflow")
        for last, shape in (("5", "40"), ("n", "7 * n"))
    ]
    groups: dict[str, list[list[tuple[float, Verdict]]]] = {}
    for decide in tools.values():
        list(map(decide, warm))
    for scale, claim in claims():
        runs = [
            timed(partial(partial, each, claim), partial(list, map(each, warm))) for each in tools.values()
        ]
        verdicts = [verdict for _, verdict in runs]
        assert not {True, False} <= set(verdicts), f"{claim}: {verdicts}"
        if verdicts[0] is None:
            print(f"undecided: {claim}: {verdicts}")
        groups.setdefault(group_of(scale, claim), []).append(runs)
    print(f"Median milliseconds, and how many claims are undecided after {LIMIT_SECONDS:g} s.\n")
    print("| Claims | Count |", " | ".join(tools), "|\n|---|--:|--:|--:|--:|")
    for name, rows in sorted(groups.items()):
        columns = list(zip(*rows, strict=True))
        cells = [
            f"{statistics.median(s for s, _ in c) * 1e3:,.1f} ({sum(v is None for _, v in c)})"
            for c in columns
        ]
        print(f"| {name} | {len(rows)} |", " | ".join(cells), "|")
    everything = [runs for rows in groups.values() for runs in rows]
    totals = [sum(seconds for seconds, _ in column) for column in zip(*everything, strict=True)]
    charged = [
        sum(LIMIT_SECONDS if verdict is None else seconds for seconds, verdict in column)
        for column in zip(*everything, strict=True)
    ]
    for name, row in {"all, seconds": totals, "all, with the limit for each undecided": charged}.items():
        print(f"| {name} | {len(everything)} |", " | ".join(f"{total:.2f}" for total in row), "|")


if __name__ == "__main__":
    main()
