"""Recipes for the ops that move elements."""

from inbounds.analysis.hlo.module import Padding, Slice
from inbounds.analysis.hlo.types import ElementType
from tests.analysis.hlo.generator import data
from tests.analysis.hlo.generator.scope import Unsuitable


def iota(scope):
    element = scope.element(lambda element: element is not ElementType.PRED)
    sizes = scope.dimensions(scope.between(1, 3))
    axis = scope.between(0, len(sizes) - 1)
    if element.is_float and sizes[axis] > data.exact_range(element):
        raise Unsuitable
    return scope.emit("iota", [], element, sizes, iota_dimension=axis)


def broadcast(scope):
    x = scope.operand()
    added = scope.dimensions(scope.between(0, 2))
    axes = scope.shuffled(range(x.rank + len(added)))
    axes[: x.rank] = axes[: x.rank] if scope.chance(0.2) else sorted(axes[: x.rank])
    sizes = [size for _, size in sorted(zip(axes, x.dimensions + added, strict=True))]
    return scope.emit("broadcast", [x], sizes=sizes, dimensions=axes[: x.rank])


def _factored(scope, count):
    sizes = []
    for _ in range(scope.between(0, 3)):
        sizes.append(scope.one_of(d for d in range(1, 40) if count % d == 0))
        count //= sizes[-1]
    return scope.shuffled([*sizes, count])


def reshape(scope):
    x = scope.operand()
    return scope.emit("reshape", [x], sizes=_factored(scope, x.value.size))


def _reinterpreted(scope):
    """An operand, and another type to read its bits as."""
    source, target = (scope.element(lambda element: element.is_integer or element.is_float) for _ in range(2))
    return scope.operand(source, suits=lambda node: node.has_known_bits), target


def bitcast(scope):
    x = scope.operand()
    element = x.element
    if scope.chance(0.2):
        x, element = _reinterpreted(scope)
    if element.bits != x.element.bits:
        raise Unsuitable
    return scope.emit("bitcast", [x], element, _factored(scope, x.value.size))


def bitcast_convert(scope):
    x, target = _reinterpreted(scope)
    sizes = x.dimensions
    if x.element.bits > target.bits:
        sizes += (x.element.bits // target.bits,)
    elif x.element.bits < target.bits:
        x = scope.fitted(x, (*sizes, target.bits // x.element.bits))
    return scope.emit("bitcast-convert", [x], target, sizes)


def transpose(scope):
    x = scope.operand()
    return scope.emit("transpose", [x], dimensions=scope.shuffled(range(x.rank)))


def reverse(scope):
    x = scope.operand()
    return scope.emit("reverse", [x], dimensions=scope.some_of(range(x.rank)))


def part_of(scope, size):
    """A size of at most `size`: often all of it, and seldom none."""
    return size if scope.chance(0.3) else scope.between(min(size, int(scope.chance(0.97))), size)


def strided_slice(scope):
    x = scope.operand()
    slices = []
    for size in x.dimensions:
        length = part_of(scope, size)
        start = scope.between(0, size - length)
        slices.append(Slice(start, start + length, scope.one_of([1, 1, 2, 3])))
    return scope.emit("slice", [x], slice=slices)


def pad(scope):
    x = scope.operand(suits=lambda node: node.rank)
    padding = []
    for size in x.dimensions:
        low, interior = scope.between(-3, 3), scope.one_of([0, 0, 1, 2])
        padding.append(Padding(low, max(scope.between(-3, 3), 1 - low - size), interior))
    return scope.emit("pad", [x, scope.operand(x.element, ())], padding=padding)


def concatenate(scope):
    first = scope.operand(suits=lambda node: node.rank)
    axis, parts = scope.between(0, first.rank - 1), [first]
    for _ in range(scope.between(0, 3)):
        sizes = (*first.dimensions[:axis], scope.size(), *first.dimensions[axis + 1 :])
        parts.append(first if scope.chance(0.2) else scope.operand(first.element, sizes))
    return scope.emit("concatenate", scope.shuffled(parts), dimensions=[axis])


def _offsets(scope, x, window):
    element = scope.element(lambda element: element.is_integer)
    offsets = []
    for size, taken in zip(x.dimensions, window, strict=True):
        value = data.index_values(scope.rng, element, (), [size - taken], 0.3).reshape(())
        offsets.append(scope.operand(element, ()) if scope.chance(0.2) else scope.new(element, value))
    return offsets


def dynamic_slice(scope):
    x = scope.operand(suits=lambda node: node.rank)
    window = [part_of(scope, size) for size in x.dimensions]
    return scope.emit("dynamic-slice", [x, *_offsets(scope, x, window)], dynamic_slice_sizes=window)


def dynamic_update_slice(scope):
    x = scope.operand(suits=lambda node: node.rank)
    window = [part_of(scope, size) for size in x.dimensions]
    return scope.emit(
        "dynamic-update-slice", [x, scope.operand(x.element, window), *_offsets(scope, x, window)]
    )


RECIPES = {
    **dict.fromkeys([broadcast, reshape, transpose, strided_slice], 2),
    **dict.fromkeys([iota, bitcast, bitcast_convert, reverse, pad, concatenate], 1.5),
    **dict.fromkeys([dynamic_slice, dynamic_update_slice], 1.5),
}
