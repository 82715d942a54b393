"""Recipes for calls and control flow, and the loop that fills a scope from all recipes."""

import numpy as np

from inbounds.analysis.hlo.types import ElementType
from tests.analysis.hlo.generator import combiners, elementwise, indexed, movement, reductions
from tests.analysis.hlo.generator.scope import Unsuitable

_CONTROL_FLOW = frozenset({"while", "conditional", "call", "fusion", "opt-barrier"})


def grow(scope, count, recipes=None):
    """Add `count` ops to the scope's pool."""
    recipes = recipes or (RECIPES if scope.options.depth < 2 else _FLAT_RECIPES)
    weights = np.array(list(recipes.values())) / sum(recipes.values())
    while count:
        recipe, parameter_count = scope.rng.choice(list(recipes), p=weights), len(scope.parameters)
        try:
            node = recipe(scope)
            if node.approximate and scope.options.depth:
                raise Unsuitable
            scope.pool += scope.parts(node)
            count -= 1
        except Unsuitable:
            del scope.parameters[parameter_count:]


def _callee(scope, arguments, **changes):
    """A scope whose parameters hold `arguments`, with a few ops on them."""
    inner = scope.inner(**changes)
    for node in arguments:
        inner.pool += inner.parts(inner.parameter(node.instruction.shape, node.value, node.signed_zeros))
    grow(inner, scope.between(1, 4))
    return inner


def call(scope):
    arguments = [scope.operand() for _ in range(scope.between(0, 3))]
    is_fusion = scope.chance(0.6)
    inner = _callee(scope, arguments, exclude=scope.options.exclude | (_CONTROL_FLOW if is_fusion else set()))
    root = inner.emit("tuple", inner.pool[-3:]) if scope.chance(0.4) else inner.pool[-1]
    if is_fusion:
        return scope.emit("fusion", arguments, calls=inner.computation("fused", root))
    return scope.emit("call", arguments, to_apply=inner.computation("called", root))


def conditional(scope):
    count, element, dimensions = scope.between(1, 3), scope.element(), scope.dimensions()
    if count == 2 and scope.chance(0.7):
        selector = scope.operand(ElementType.PRED, ())
    else:
        selector = scope.new(ElementType.S32, np.array(scope.between(-1, count), np.int32))
    arguments, branches = [scope.operand() for _ in range(count)], []
    for argument in arguments:
        inner = _callee(scope, [argument])
        branches.append(inner.computation("branch", inner.operand(element, dimensions)))
    return scope.emit("conditional", [selector, *arguments], branch_computations=branches)


def loop(scope):
    """The body computes on integers only, which are exact whatever values later trips bring."""
    types = tuple(element for element in scope.options.types if element.is_integer)
    carried = [scope.operand(scope.one_of(types)) for _ in range(scope.between(1, 3))]
    state = scope.emit("tuple", [scope.constant(ElementType.S32, 0), *carried])

    condition = scope.inner()
    counter = condition.parts(condition.parameter(state.instruction.shape, state.value))[0]
    trips = condition.constant(ElementType.S32, scope.between(0, 4))
    more = condition.emit("compare", [counter, trips], direction="LT")

    body = _callee(scope, [state], types=types)
    following = body.emit("add", [body.pool[0], body.constant(ElementType.S32, 1)])
    root = body.emit("tuple", [following, *(body.operand(node.element, node.dimensions) for node in carried)])
    callees = {"condition": condition.computation("more", more), "body": body.computation("body", root)}
    return scope.emit("while", [state], **callees)


def mapped(scope):
    combiner, dimensions = combiners.random_combiner(scope, combiners.for_scatter, most=1), scope.dimensions()
    operands = combiner.operands(scope, dimensions, 1) + combiner.operands(scope, dimensions, 1)
    return scope.emit("map", operands, to_apply=combiner.computation())


def barrier(scope):
    operands = [scope.operand() for _ in range(scope.between(1, 2))]
    return scope.emit("opt-barrier", [scope.emit("tuple", operands) if len(operands) > 1 else operands[0]])


_FLAT_RECIPES = elementwise.RECIPES | movement.RECIPES | indexed.RECIPES | reductions.RECIPES | {mapped: 0.7}
RECIPES = _FLAT_RECIPES | {call: 2, conditional: 1, loop: 1, barrier: 0.3}
