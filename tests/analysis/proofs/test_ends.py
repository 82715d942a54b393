"""Interval arithmetic, against each operation's meaning at every point."""

import itertools
import random
from math import inf

import pytest

from inbounds.analysis.proofs.model.ends import RULES
from inbounds.analysis.proofs.model.terms import MEANINGS, Op

CONDITION, NUMBER = range(2), range(-6, 7)
OPERANDS = {
    Op.POWER_OF_TWO: [NUMBER],
    Op.SELECT: [CONDITION, NUMBER, NUMBER],
    Op.WRAP: [NUMBER, [-2], [1]],
    Op.AND: [CONDITION, CONDITION],
    Op.OR: [CONDITION, CONDITION],
    Op.NOT: [CONDITION],
}


@pytest.mark.parametrize("op", RULES, ids=lambda op: op.name)
def test_every_value_lies_between_the_ends(op):
    rng = random.Random(0)
    for _ in range(300):
        ends, values = [], []
        for kind in OPERANDS.get(op, [NUMBER, NUMBER]):
            low, high = sorted(rng.choices(kind, k=2))
            if kind is NUMBER:
                low, high = rng.choice([low, low, -inf]), rng.choice([high, high, inf])
            ends.append((low, high))
            values.append([each for each in (*kind, -1000, 1000) if low <= each <= high])
        least, most = RULES[op](*ends)
        assert all(least <= MEANINGS[op](*point) <= most for point in itertools.product(*values)), ends
