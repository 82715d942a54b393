"""Expressions over a program's sizes as one Python function, since a call may bring new sizes every time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from inbounds.indexing.expr import Atom, Expr, Maximum, Minimum, Product, Quotient, Remainder, Variable

Formulas = Callable[..., tuple[int, ...]]

_TEMPLATES: Mapping[type[Atom], str] = {
    Quotient: "({}) // ({})",
    Remainder: "({}) % ({})",
    Minimum: "min({}, {})",
    Maximum: "max({}, {})",
}


def compiled(exprs: Sequence[Expr | int], sizes: Sequence[str]) -> Formulas:
    """It takes the sizes in order, and gives each expression's value. Its source has no name from a user."""
    if not sizes:
        values = tuple([each if isinstance(each, int) else each.evaluate({}) for each in exprs])
        return lambda: values
    parameters = {name: f"size{number}" for number, name in enumerate(sizes)}
    locals_: dict[str, str] = {}  # by their definitions, in an order in which they can be computed

    def sum_text(expr: Expr | int) -> str:
        if isinstance(expr, int):
            return str(expr)
        return " + ".join([*(f"{atom_text(atom)} * {by}" for atom, by in expr.terms), str(expr.constant)])

    def atom_text(atom: Atom) -> str:
        if isinstance(atom, Variable):
            return parameters[atom.name]
        if isinstance(atom, Product):
            return " * ".join(map(atom_text, atom.factors))
        definition = _TEMPLATES[type(atom)].format(*map(sum_text, atom.operands))
        return locals_.setdefault(definition, f"part{len(locals_)}")

    results = "".join(f"{sum_text(each)}, " for each in exprs)
    lines = [*(f"{name} = {definition}" for definition, name in locals_.items()), f"return ({results})"]
    namespace: dict[str, Formulas] = {}
    exec(f"def formulas({', '.join(parameters.values())}): {'; '.join(lines)}", namespace)
    return namespace["formulas"]
