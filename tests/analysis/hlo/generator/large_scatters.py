"""A recipe for the scatters that models hold: many rows, which span many blocks of threads."""

import numpy as np

from inbounds.analysis.hlo.build import make
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from tests.analysis.hlo.generator import combiners, data

_ROW_SHAPES = [
    (),
    (),
    (1,),
    (2,),
    (3,),
    (4,),
    (8,),
    (17,),
    (32,),
    (64,),
    (100,),
    (128,),
    (4, 16),
    (257,),
    (1024,),
]
_MAX_ELEMENTS = 150_000


def _targets(scope, count, rows):
    """The row that each update goes to, and whether no two go to the same."""
    rng, spread = scope.rng, scope.one_of(["uniform", "uniform", "skewed", "runs", "one", "unique"])
    if spread == "unique":
        return rng.permutation(max(count, rows))[:count], True
    if spread == "skewed":
        return (rows * rng.random(count) ** 6).astype(int), False
    if spread == "runs":
        return rng.integers(0, rows, count)[np.cumsum(rng.random(count) < 0.02) % count], False
    if spread == "one":
        return np.full(count, rng.integers(rows)), False
    return rng.integers(0, rows, count), False


def _values(scope, kind, element, dimensions, terms):
    """Floats add up exactly in their accumulator, which for the 16-bit types is an f32."""
    if kind == "multiply":
        return scope.rng.choice([-1, 1] if element.is_float else [1, 1, 1, 3], dimensions).astype(
            element.dtype
        )
    if kind == "argmax" or not (element.is_float or element.is_complex):
        return data.whole_numbers(scope.rng, element, dimensions, 100)
    if kind in ("maximum", "minimum", "overwrite"):
        values = data.ordinary_numbers(scope.rng, element, dimensions)
        values.flat[scope.rng.integers(values.size, size=scope.between(0, 2))] = np.nan
        return values
    accumulator = ElementType.F32 if element.bits == 16 and kind != "add-twice" else element
    return data.summable_values(scope.rng, element, dimensions, terms, data.exact_range(accumulator) // 4)


def large_scatter(scope):
    row = scope.one_of(_ROW_SHAPES)
    most = min(_MAX_ELEMENTS // int(np.prod(row)), 20_000)
    count = scope.between(most // 8, most)
    rows = scope.one_of([1, 3, 64, 257, most // 4, most])
    index_type = scope.one_of([ElementType.S32] * 5 + [ElementType.S64, ElementType.U32, ElementType.U16])

    targets, is_unique = _targets(scope, count, rows)
    indices = targets.astype(index_type.dtype)[:, None]
    if not is_unique and scope.chance(0.5):
        outside = data.index_values(scope.rng, index_type, [count], [rows - 1], 1)
        indices = np.where(scope.rng.random((count, 1)) < 0.05, outside, indices)
    is_sorted = scope.chance(0.5)
    if is_sorted:
        indices = np.sort(indices, axis=0)

    def kinds_for(element):
        return ["add"] * 6 + combiners.for_scatter(element)

    combiner = combiners.random_combiner(scope, kinds_for)
    if (is_unique or scope.options.deterministic) and scope.chance(0.3):
        combiner = combiner._replace(kinds=["overwrite"] * len(combiner.kinds))
    duplicates = int(np.unique(indices, return_counts=True)[1].max())

    def parameters(length, terms):
        return [
            scope.parameter(
                ArrayShape(element, (length, *row)), _values(scope, kind, element, (length, *row), terms)
            )
            for kind, element in zip(combiner.kinds, combiner.elements, strict=True)
        ]

    operands = parameters(rows, 1)
    operands.append(scope.parameter(ArrayShape(index_type, indices.shape), indices))
    operands += parameters(count, duplicates)
    return make(
        "scatter",
        [node.instruction for node in operands],
        update_window_dims=range(1, len(row) + 1),
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=1,
        indices_are_sorted=is_sorted and scope.chance(0.8),
        unique_indices=is_unique and scope.chance(0.8),
        to_apply=combiner.computation(),
    )
