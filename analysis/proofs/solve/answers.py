"""What a procedure answers, and how long and hard it may try."""

from __future__ import annotations

import enum
import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from inbounds.analysis.proofs.obligations.questions import Always, Obligation, Witness


class Tier(enum.StrEnum):
    """The ways to decide a question, from the cheapest to the dearest."""

    INTERVALS = "intervals"
    STRUCTURE = "structure"
    ENUMERATION = "enumeration"
    ELIMINATION = "elimination"
    PROBING = "probing"
    Z3 = "z3"
    ISL_RELAXED = "isl-relaxed"  # no procedure has this tier, but callers may name it
    ISL = "isl"

    def is_within(self, last: Tier) -> bool:
        return _PRICES[self] <= _PRICES[last]

    @staticmethod
    def dearest(tiers: Iterable[Tier]) -> Tier:
        return max(tiers, key=_PRICES.__getitem__, default=Tier.INTERVALS)


_PRICES = {tier: place for place, tier in enumerate(Tier)}


class Holds(NamedTuple):
    tier: Tier
    certificate: Always | None = None  # coverage: that the guessed writers write each element


class Counterexample(NamedTuple):
    """The witness was checked against the terms of `obligation`. For races, that is one pair."""

    obligation: Obligation
    witness: Witness
    tier: Tier


class Undecided(NamedTuple):
    reason: str
    is_final: bool = True  # False if more time may help


Answer = Holds | Counterexample | Undecided


def all_hold(answers: Iterable[Answer]) -> Answer:
    """The answer to several questions together. It asks none after the first counterexample."""
    tiers, undecided = set(), None
    for answer in answers:
        if isinstance(answer, Counterexample):
            return answer
        if isinstance(answer, Holds):
            tiers.add(answer.tier)
        else:
            undecided = undecided or answer
    return undecided or Holds(Tier.dearest(tiers))


class Effort(enum.IntEnum):
    """Each level adds procedures to the one before."""

    QUICK = 0  # our own, under counts of steps. They import no solver.
    BRIEF = 1  # z3, under a small count of its steps
    FULL = 2  # z3 and isl, until the deadline


class OutOfTime(Exception):
    """Unwinds a search. The solver turns it into `Undecided`."""


class Deadline:
    """A moment after which every procedure gives up."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._end = time.monotonic() + seconds

    @property
    def remaining(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def within(self, seconds: float) -> Deadline:
        """This deadline, or one that many seconds from now if that is sooner."""
        return Deadline(min(seconds, self.remaining))

    def check(self) -> None:
        if time.monotonic() >= self._end:
            raise OutOfTime
