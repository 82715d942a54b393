"""Prints a kernel's contract, so that `inbounds prove` can check the printed source or an edited copy."""

from __future__ import annotations

from collections.abc import Iterator

from inbounds.analysis.kernel import ir, walk
from inbounds.emitters.cuda.names import local_name
from inbounds.emitters.cuda.printer import dynamic_shared_bytes
from inbounds.emitters.cuda.spelling import stored_type
from inbounds.indexing.expr import Atom, Expr, Maximum, Minimum, Product, Quotient, Variable, ceildiv

_WORD_BYTES = 4  # the least that a compare-and-swap moves


def contract_comment(kernel: ir.Kernel) -> list[str]:
    first, *others = _statements(kernel)
    return [f"// inbounds: {first}", *(f"//   {line}" for line in others)]


def _statements(kernel: ir.Kernel) -> Iterator[str]:
    shared = dynamic_shared_bytes(kernel)
    yield f"<<<{_text(kernel.grid)}, {kernel.threads}{f', {shared}' if shared else ''}>>>"
    written = walk.written(kernel)
    swapped = {
        each.access.buffer for each in walk.accesses(kernel.body) if isinstance(each, ir.CompareAndSwap)
    }
    for buffer in kernel.parameters:
        shape, direction = (
            buffer.shape,
            "out" if buffer in kernel.fills else "inout" if buffer in written else "in",
        )
        per_word = _WORD_BYTES // stored_type(buffer.type).bytes
        if buffer in swapped and per_word > 1:  # such a buffer is padded to a word
            shape, direction = (ceildiv(buffer.size, per_word) * per_word,), "inout"
        extents = ", ".join(map(_text, shape))
        yield f"{local_name(buffer.name)}: {direction}[{extents}] aligned({ir.WIDEST_ACCESS})"
    for size in kernel.sizes:
        name = local_name(size.variable.name)
        yield f"{name} >= {size.low}; require {name} <= {size.high}"
    if kernel.grid.as_int is None:
        yield f"require {_text(kernel.grid)} > 0  // an empty grid is not launched"


def _text(expr: Expr) -> str:
    pieces = []
    for atom, factor in expr.terms:
        pieces += [
            " - " if factor < 0 else " + ",
            _factor(atom) + (f" * {abs(factor)}" if abs(factor) > 1 else ""),
        ]
    if expr.constant or not pieces:
        pieces += [" - " if expr.constant < 0 else " + ", str(abs(expr.constant))]
    return "-" * (pieces[0] == " - ") + "".join(pieces[1:])


def _factor(atom: Atom) -> str:
    if isinstance(atom, Variable):
        return local_name(atom.name)
    if isinstance(atom, Product):
        return " * ".join(map(_factor, atom.factors))
    left, right = atom.operands
    if isinstance(atom, Minimum | Maximum):
        return f"{'min' if isinstance(atom, Minimum) else 'max'}({_text(left)}, {_text(right)})"
    floor = (
        f"cdiv({_text(left - right + 1)}, {_text(right)})"  # a contract's `/` is C's, which rounds to zero
    )
    return floor if isinstance(atom, Quotient) else f"({_text(left)} - {floor} * ({_text(right)}))"
