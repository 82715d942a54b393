"""The simplifier's rewrite rules.

A rule is a function that returns an equal expression, or None where it does not apply. Its name is what
the list of rules applied shows, and its docstring gives the identity and the side condition. Operands
are already simplified, and a rule builds its answer through the `Simplifier` so that the answer is too.
"""
