"""The shape rule of every known op: what it checks, and the shape that it infers."""

from collections.abc import Mapping

from inbounds.analysis.hlo.rules import elementwise, indexed, movement, reductions, segments, structure
from inbounds.analysis.hlo.rules.draft import Rule

RULES: Mapping[str, Rule] = {
    **elementwise.RULES,
    **indexed.RULES,
    **movement.RULES,
    **reductions.RULES,
    **segments.RULES,
    **structure.RULES,
}
