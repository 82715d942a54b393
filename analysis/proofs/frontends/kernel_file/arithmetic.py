"""A kernel file's expressions and conditions as terms, with each operation as it is written."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from inbounds.analysis.proofs.frontends.expressions import OPERATIONS
from inbounds.analysis.proofs.frontends.kernel_file.scope import Test, name_of
from inbounds.analysis.proofs.model.terms import Term, constant, equal, variable, within
from inbounds.indexing.syntax import Node

Check = Callable[[Node, Term], Term]  # takes each number, name and operation, with its value

_TESTS: Mapping[str, Callable[..., Term]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": equal,
    ">=": operator.ge,
    ">": operator.gt,
    "in": within,
}


def term(root: Node, check: Check = lambda node, value: value) -> Term:
    """A negative literal is a number like any other."""
    found: dict[Node, Term] = {}
    for node in root.walk():
        if node.operator == "number" or (node.operator == "neg" and node.operands[0].operator == "number"):
            value = constant(node.value.constant)
        elif node.operator == "name":
            value = variable(name_of(node))
        else:
            value = OPERATIONS[node.operator](*[check(each, found[each]) for each in node.operands])
        found[node] = value
    return check(root, found[root])


def condition(test: Test, check: Check = lambda node, value: value) -> Term:
    return _TESTS[test.sign](*[term(node, check) for node in test.nodes])
