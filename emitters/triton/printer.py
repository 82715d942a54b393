"""Prints kernels of tiles as Triton, statement for statement."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters.cuda.names import kernel_symbols, local_name
from inbounds.emitters.cuda.spelling import comment
from inbounds.emitters.triton import spelling
from inbounds.emitters.triton.operations import operation

_PREAMBLE = """\
# Printed by inbounds. Compile with enable_fp_fusion=False, for pointers that are multiples of 16.
import triton
import triton.language as tl
from triton.language.extra import libdevice
"""
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%": 2}
_SPELLINGS = {"/": "//", "min": "tl.minimum", "max": "tl.maximum"}
_ALONG_AXIS = ("[:, None]", "[None, :]")

Lines = Iterator[str]


def print_triton(kernels: Sequence[ir.Kernel]) -> str:
    """One Python module: the kernels, after the helpers that they use."""
    named = zip(kernels, kernel_symbols(kernels), strict=True)
    parts = ["\n".join(_Printer(kernel).function(symbol)) + "\n" for kernel, symbol in named]
    helpers = Path(__file__).with_name("helpers.triton").read_text(encoding="utf-8").strip().split("\n\n\n")
    for helper in reversed(helpers):  # each stands after those that it calls
        name = re.findall(r"def (\w+\()", helper)[0]
        if any(name in part for part in parts):
            parts.insert(0, helper + "\n")
    return "\n\n".join([_PREAMBLE, *parts])


class _Printer:
    """A scalar meets a tensor by broadcasting. Only where Triton does not do that is it spelt out."""

    def __init__(self, kernel: ir.Kernel) -> None:
        assert kernel.tiles is not None and not kernel.sizes and not kernel.scratch
        self.kernel, self.tiles = kernel, kernel.tiles
        self.shape = f"({self.tiles.row.extent}, {self.tiles.column.extent})"

    def function(self, symbol: str) -> Lines:
        kernel = self.kernel
        yield from _comment(f"{kernel.schedule}: {kernel.reason}")
        warps = kernel.threads // ir.WARP
        yield from _comment(
            f"Launch {kernel.grid} programs, with num_warps={warps} and num_stages={self.tiles.stages}."
        )
        yield "@triton.jit"
        yield f"def {symbol}("
        for buffer in kernel.parameters:
            yield f"    {local_name(buffer.name)},  # {buffer.type}[{', '.join(map(str, buffer.shape))}]"
        yield "):"
        yield f"    {ir.BLOCK.name} = tl.program_id(0)"
        for axis, each in enumerate((self.tiles.row, self.tiles.column)):
            yield f"    {_range(each, axis)}"
        yield from _indented(self.block(kernel.body))

    def block(self, block: ir.Block) -> Lines:
        for statement in block.statements:
            yield from _STATEMENTS[type(statement)](self, statement)

    def _for(self, node: ir.For) -> Lines:
        """What a loop carries has the shape of the tile."""
        for result, initial in zip(node.results, node.initial, strict=True):
            yield f"{_operand(result)} = {_spread(initial, self.shape)}"
        yield f"for {local_name(node.variable.name)} in range({_index(node.count)}):"
        yield from _indented(self.block(node.body))
        yield f"    {', '.join(map(_operand, node.results))} = {', '.join(map(_operand, node.body.yields))}"

    def _dot(self, node: ir.Dot) -> Lines:
        depth, factors = node.depth[0].extent, []
        shapes = f"({self.tiles.row.extent}, {depth})", f"({depth}, {self.tiles.column.extent})"
        for axis, named, factor, shape in zip(
            (1, 0), node.depth, (node.left, node.right), shapes, strict=True
        ):
            yield _range(named, axis)
            yield from self.block(factor)
            factors.append(_spread(factor.yields[0], shape))
        is_f32 = node.left.yields[0].type is ElementType.F32
        option = (
            f'input_precision="{node.precision}"'
            if is_f32
            else f"out_dtype={spelling.type_name(node.result.type)}"
        )
        yield f"{_operand(node.result)} = tl.dot("
        yield from _indented(f"{each}," for each in (*factors, _spread(node.accumulator, self.shape), option))
        yield ")"

    def _load(self, node: ir.Load) -> Lines:
        place = _place(node.access)
        if node.access.mask:
            name = _operand(node.result)
            yield f"{name}_at, {name}_if = tl.broadcast({place}, {_mask(node.access)})"
            place = f"{name}_at, {name}_if, 0"
        yield f"{_operand(node.result)} = {spelling.from_storage(f'tl.load({place})', node.result.type)}"

    def _store(self, node: ir.Store) -> Lines:
        data = spelling.to_storage(_operand(node.operand), node.operand.type)
        arguments = [f"tl.broadcast_to({_place(node.access)}, {self.shape})", data, _mask(node.access)]
        yield f"tl.store({', '.join(filter(None, arguments))})"


def _compute(node: ir.Compute) -> list[str]:
    operands, element = list(map(_operand, node.operands)), node.operands[-1].type
    return [
        f"{_operand(node.result)} = "
        + operation(node.opcode, operands, element, node.result.type, node.attributes)
    ]


def _to_index(node: ir.ToIndex) -> list[str]:
    return [f"{local_name(node.variable.name)} = {_cast(_operand(node.operand), node.variable.type)}"]


def _from_index(node: ir.FromIndex) -> list[str]:
    value = spelling.from_storage(_cast(_index(node.index), node.result.type), node.result.type)
    return [f"{_operand(node.result)} = {value}"]


def _let(node: ir.LetIndex) -> list[str]:
    return [f"{local_name(node.variable.name)} = {_typed_index(node.value, node.variable.type)}"]


def _index(node: ir.Index) -> str:
    if isinstance(node, int):
        return str(node)
    if isinstance(node, ir.IndexVariable):
        return local_name(node.name)
    spelt, level = _SPELLINGS.get(node.operator, node.operator), _PRECEDENCE.get(node.operator)
    if level is None:
        return f"{spelt}({_typed_index(node.left, node.type)}, {_typed_index(node.right, node.type)})"
    left, right = _typed_index(node.left, node.type, level), _typed_index(node.right, node.type, level + 1)
    return f"{left} {spelt} {right}"


def _typed_index(node: ir.Index, wanted: ElementType, level: int = 0) -> str:
    """A number takes the type of what it meets. A program's id is an s32, as every grid is short enough."""
    if isinstance(node, int) or node.type is wanted or (node == ir.BLOCK and wanted is ElementType.S32):
        is_loose = isinstance(node, ir.IndexOp) and _PRECEDENCE.get(node.operator, level) < level
        return f"({_index(node)})" if is_loose else _index(node)
    return _cast(_index(node), wanted)


def _cast(value: str, element: ElementType) -> str:
    return f"tl.cast({value}, {spelling.type_name(element)})"


def _place(access: ir.Access) -> str:
    assert access.lanes == 1
    return f"{local_name(access.buffer.name)} + ({_index(access.offset)})"


def _mask(access: ir.Access) -> str:
    tests = [
        f"{_typed_index(c.left, c.type)} {c.operator} {_typed_index(c.right, c.type)}" for c in access.mask
    ]
    return " & ".join(f"({test})" if len(tests) > 1 else test for test in tests)


def _operand(node: ir.Operand) -> str:
    assert not isinstance(node, ir.Lane)
    return spelling.constant(node) if isinstance(node, ir.Constant) else local_name(node.name)


def _spread(node: ir.Operand, shape: str) -> str:
    if isinstance(node, ir.Constant):
        return spelling.constant(node, shape)
    return f"tl.broadcast_to({_operand(node)}, {shape})"


def _range(each: ir.TileVariable, axis: int) -> str:
    return f"{local_name(each.variable.name)} = tl.arange(0, {each.extent}){_ALONG_AXIS[axis]}"


def _comment(text: str) -> list[str]:
    return ["#" + line.removeprefix("//") for line in comment(text)]


def _indented(lines: Iterable[str]) -> Lines:
    return (f"    {line}" for line in lines)


_STATEMENTS: Mapping[type, Callable[[_Printer, Any], Iterable[str]]] = {
    ir.Comment: lambda _, node: _comment(node.text),
    ir.LetIndex: lambda _, node: _let(node),
    ir.ToIndex: lambda _, node: _to_index(node),
    ir.FromIndex: lambda _, node: _from_index(node),
    ir.Compute: lambda _, node: _compute(node),
    ir.Load: _Printer._load,
    ir.Store: _Printer._store,
    ir.For: _Printer._for,
    ir.Dot: _Printer._dot,
}
