"""A kernel and its launch, for all values of its parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from inbounds.analysis.kernel.device import H100, MAX_THREADS, Device
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.statements import Body, Require
from inbounds.analysis.proofs.model.terms import ONE, ZERO, Term, variable
from inbounds.indexing.errors import Span

BLOCK_IDS = variable("block_x"), variable("block_y"), variable("block_z")
THREAD_IDS = variable("thread_x"), variable("thread_y"), variable("thread_z")


class Parameter(NamedTuple):
    """A size or a scalar argument. Its ends are included, and None is no limit."""

    name: str
    low: int | None = 1
    high: int | None = None


class Precondition(NamedTuple):
    """A condition on the parameters. Claims list its `description`, if it has one, as an assumption."""

    condition: Term
    description: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """Terms outside the body mention only parameters. Those inside may also mention the ids above.

    No variable's name may contain `'` or `#`, which the prover keeps for its own.
    """

    name: str
    parameters: tuple[Parameter, ...]
    buffers: tuple[Buffer, ...]
    body: Body
    grid: tuple[Term, Term, Term] = (ONE, ONE, ONE)
    block: tuple[Term, Term, Term] = (ONE, ONE, ONE)
    preconditions: tuple[Precondition, ...] = ()
    # Claims about the parameters alone, as that an argument fits. Those about the body take them for granted.
    requirements: tuple[Require, ...] = ()
    assumptions: tuple[str, ...] = ()  # every claim lists these
    max_threads: int = MAX_THREADS  # in a block
    shared_bytes: Term = ZERO  # static and dynamic together
    has_tiles: bool = False  # Triton's rules: a block is one program, and any lane may fall to any thread
    may_be_empty: bool = False  # a grid of no blocks is skipped, and is no fault of the launch
    assumes_launch: bool = True  # whether claims about the body take the claim on the launch for granted
    has_overflow_by_line: bool = True  # or else one claim is about all arithmetic
    device: Device = H100
    span: Span | None = None
    spans: Mapping[Term, Span] = field(
        default_factory=dict
    )  # of the launch's terms, where they have their own
