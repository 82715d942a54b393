"""The mistakes that kernel authors make, made in the kernel IR."""

import dataclasses

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir

_LEFT_ALONE = (ir.Buffer, ir.Value, ir.Constant, ir.Lane)


def rewritten(node, change):
    """Applies `change` to every node, the inner ones first."""
    if type(node) is tuple:
        return tuple(rewritten(each, change) for each in node)
    if not dataclasses.is_dataclass(node) or isinstance(node, _LEFT_ALONE):
        return node
    parts = {field.name: rewritten(getattr(node, field.name), change) for field in dataclasses.fields(node)}
    return change(type(node)(**parts))


def _drop_guard(node, step):
    if isinstance(node, ir.If) and isinstance(node.condition, tuple) and node.condition:
        return dataclasses.replace(node, condition=node.condition[1:] if step > 0 else node.condition[:-1])


def _move_bound(node, step):
    if isinstance(node, ir.Comparison) and isinstance(node.right, int) and node.right + step >= 0:
        return dataclasses.replace(node, right=node.right + step)
    if isinstance(node, ir.For) and isinstance(node.count, int):
        return dataclasses.replace(node, count=node.count + 1)


def _move_stride(node, step):
    if (
        isinstance(node, ir.IndexOp)
        and node.operator != "/"
        and isinstance(node.right, int)
        and node.right > 1
    ):
        return dataclasses.replace(node, right=node.right + step)


def _narrow_index(node, step):
    if isinstance(node, ir.LetIndex) and node.variable.type is ElementType.U32:
        return dataclasses.replace(node, variable=ir.IndexVariable(node.variable.name, ElementType.U8))


def _drop_barrier(node, step):
    if isinstance(node, ir.Barrier):
        return ir.Comment("no barrier")


def _make_plain(node, step):
    if isinstance(node, ir.Atomic) and node.result is None:
        return ir.Store(node.access, node.operand)
    if isinstance(node, ir.Store) and node.relaxed:
        return dataclasses.replace(node, relaxed=False)


MISTAKES = (_drop_guard, _move_bound, _move_stride, _narrow_index, _drop_barrier, _make_plain)


def mutant(kernel, mistake, rng):
    """The kernel with one such mistake, or None if it has no place for one."""
    step, places = rng.choice((-1, 1)), []
    rewritten(kernel.body, lambda node: places.append(mistake(node, step)) or node)
    if not any(places):
        return None
    chosen = rng.choice([number for number, made in enumerate(places) if made])
    numbers, made = iter(range(len(places))), places[chosen]
    body = rewritten(kernel.body, lambda node: made if next(numbers) == chosen else node)
    if isinstance(made, ir.LetIndex):  # its uses have the new type too
        name = made.variable.name
        body = rewritten(
            body, lambda n: made.variable if isinstance(n, ir.IndexVariable) and n.name == name else n
        )
    return dataclasses.replace(kernel, body=body)
