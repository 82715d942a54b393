"""Seeded random HLO programs with inputs, on which a correct backend never differs from the reference.

    case = random_program(seed)
    case.check(inbounds.compile(case.text, backend="host")(*case.inputs))

Backends may keep narrow floats in f32, fuse multiplies and adds, reorder sums, use another libm, and apply a
scatter's duplicates in any order. So the generator evaluates each op as it adds it, and lets other ops read
only the values that none of this can change. Any other value is an output, and is compared with a tolerance.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from inbounds import parse_hlo
from inbounds.analysis.hlo.evaluator import evaluate
from inbounds.analysis.hlo.module import Computation, Module, post_order
from inbounds.analysis.hlo.printer import print_hlo
from inbounds.analysis.hlo.types import ElementType, leaves
from tests.analysis.hlo.generator import control, data, indexed
from tests.analysis.hlo.generator.large_scatters import large_scatter
from tests.analysis.hlo.generator.scope import Options, Scope

_COMMON_TYPES = [ElementType.F32, ElementType.S32, ElementType.BF16, ElementType.F16]


@dataclass(frozen=True)
class Case:
    label: str  # the call that makes this case again
    text: str
    inputs: tuple
    approximate: tuple  # one flag for each output

    def check(self, results):
        """Assert that `results`, an array or a tuple of arrays, are what the reference gives."""
        expected = evaluate(parse_hlo(self.text).entry, self.inputs)
        rows = zip(_listed(results), _listed(expected), self.approximate, strict=True)
        for number, (have, want, approximate) in enumerate(rows):
            problem = difference(np.asarray(have), want, approximate)
            assert not problem, f"{self.label}, output {number}: {problem}\n{self.text}"


def difference(have, want, approximate=False):
    """How two arrays differ, or None. All NaNs are equal, and so are both zeros."""
    if (have.dtype, have.shape) != (want.dtype, want.shape):
        return f"{have.dtype}{list(have.shape)} for {want.dtype}{list(want.shape)}"
    with np.errstate(all="ignore"):
        good = (have == want) | (have != have) & (want != want)
        if approximate:
            info, wide = ml_dtypes.finfo(want.dtype), data.widened(want)
            steps = 64 if want.dtype.kind == "c" else 16 if want.itemsize > 2 else 1
            floor = float(info.tiny if info.nexp >= 8 else info.smallest_subnormal)
            allowed = steps * float(info.eps) * np.abs(wide) + floor
            good |= np.isfinite(wide) & (np.abs(data.widened(have) - wide) <= allowed)
    if good.all():
        return None
    first = tuple(np.argwhere(~good)[0].tolist())
    return f"{np.sum(~good)} of {good.size} differ, first at {first}: {have[first]} for {want[first]}"


@np.errstate(all="ignore")
def random_program(seed, deterministic=False, exclude=()):
    """Up to a dozen ops of any kind.

    With `deterministic`, an overwriting scatter may repeat indices. `exclude` names opcodes, element types
    and "layouts" to do without.
    """
    scope = _scope(seed, deterministic, exclude)
    control.grow(scope, scope.between(1, 12))
    return _case_of_pool(f"random_program({seed}, {deterministic=}, {exclude=})", scope)


@np.errstate(all="ignore")
def random_scatter(seed, deterministic=False, exclude=()):
    """One small scatter with any dimension numbers."""
    scope = _scope(seed, deterministic, exclude)
    control.grow(scope, 1, {indexed.scatter: 1})
    return _case_of_pool(f"random_scatter({seed}, {deterministic=}, {exclude=})", scope)


@np.errstate(all="ignore")
def random_large_scatter(seed, deterministic=False, exclude=()):
    """One scatter of rows that spans many blocks: sorted or not, with duplicates, runs and strays."""
    scope = _scope(seed, deterministic, exclude)
    root = large_scatter(scope)
    label = f"random_large_scatter({seed}, {deterministic=}, {exclude=})"
    return _case(label, scope, root, [False] * len(leaves(root.shape)))


def _scope(seed, deterministic, exclude):
    """A program draws from a few types, so that its ops can often read each other without a convert."""
    rng = np.random.default_rng(seed)
    allowed = [element for element in data.TYPES if element.value not in exclude]
    common = [element for element in _COMMON_TYPES if element in allowed]
    integers = [element for element in allowed if element.is_integer]
    types = tuple(group[rng.integers(len(group))] for group in (allowed, allowed, common, integers))
    return Scope(rng, Options(types, frozenset(exclude), deterministic))


def _case_of_pool(label, scope):
    """The outputs are the values that nothing reads, and now and then one that something does."""
    operands = (operand for node in scope.pool for operand in node.instruction.operands)
    read = set(post_order(operands, lambda instruction: instruction.operands))
    outputs = [node for node in scope.pool if node.instruction not in read or scope.chance(0.1)]
    root = outputs[0] if len(outputs) == 1 else scope.emit("tuple", outputs)
    return _case(label, scope, root.instruction, [node.approximate for node in outputs])


def _case(label, scope, root, approximate):
    entry = Computation.from_root("main", root, [node.instruction for node in scope.parameters])
    inputs = tuple(node.value for node in scope.parameters)
    return Case(label, print_hlo(Module.from_entry("random", entry)), inputs, tuple(approximate))


def _listed(results):
    return results if isinstance(results, tuple | list) else [results]
