"""Prints kernels as CUDA C, statement for statement. Nothing is rewritten, so the proofs hold for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir, walk
from inbounds.emitters.cuda import library
from inbounds.emitters.cuda.expressions import comparison, index, lane, operand, typed_index
from inbounds.emitters.cuda.names import kernel_symbols, local_name
from inbounds.emitters.cuda.operations import before_narrowing, is_narrow_float, operation
from inbounds.emitters.cuda.spelling import comment, stored_type, type_name

STATIC_SHARED_BYTES = 48 << 10
PREAMBLE = """\
// Printed by inbounds. Compile with -fmad=false: a product and a sum round separately unless they are an fma.
#pragma nv_diag_suppress 68, 69, 177, 186, 221, 222, 514, 550  // unused names, and constants out of range

"""

Lines = Iterator[str]


def print_cuda(kernels: Sequence[ir.Kernel]) -> str:
    """One translation unit that includes nothing: the kernels, after the definitions that they use."""
    return with_library(print_kernels(kernels, KernelPrinter))


def print_kernels(kernels: Sequence[ir.Kernel], printer: type[KernelPrinter]) -> str:
    texts = (
        printer(kernel).function(symbol)
        for kernel, symbol in zip(kernels, kernel_symbols(kernels), strict=True)
    )
    return "\n".join("\n".join(lines) + "\n" for lines in texts)


def with_library(code: str) -> str:
    return PREAMBLE + library.needed_by(code) + code


def dynamic_shared_bytes(kernel: ir.Kernel) -> int:
    """What the launch must ask for."""
    return kernel.shared_bytes if kernel.shared_bytes > STATIC_SHARED_BYTES else 0


def pointer_type(buffer: ir.Buffer, written: frozenset[ir.Buffer]) -> str:
    return f"{'' if buffer in written else 'const '}{stored_type(buffer.type)}*"


class KernelPrinter:
    """One method for each kind of statement."""

    linkage: ClassVar[str] = 'extern "C"'

    def __init__(self, kernel: ir.Kernel) -> None:
        assert kernel.tiles is None, "a kernel of tiles is printed as Triton"
        self.kernel = kernel

    def function(self, symbol: str) -> Lines:
        kernel = self.kernel
        if kernel.schedule or kernel.reason:
            yield from comment(": ".join(filter(None, (kernel.schedule, kernel.reason))))
        dynamic = dynamic_shared_bytes(kernel)
        memory = f", with {dynamic} bytes of dynamic shared memory" if dynamic else ""
        yield from comment(f"Launch {kernel.grid} blocks of {kernel.threads} threads{memory}.")
        bounds = ", ".join(str(bound) for bound in (kernel.threads, kernel.resident_blocks) if bound)
        yield f"{self.linkage} __global__ void __launch_bounds__({bounds}) {symbol}("
        arguments = list(self._arguments())
        for number, (declaration, note) in enumerate(arguments, start=1):
            yield f"    {declaration}{',' if number < len(arguments) else ''}  {' '.join(comment(note))}"
        yield ") {"
        yield f"  const u32 {ir.BLOCK.name} = blockIdx.x, {ir.THREAD.name} = threadIdx.x;"
        yield from _indented(self.scratch())
        if kernel.starts_early:
            yield "  wait_for_earlier_kernel();"
        yield from self.block(kernel.body)
        yield "}"

    def _arguments(self) -> Iterator[tuple[str, str]]:
        written = walk.written(self.kernel)
        # The compiler may move a load through a restricted pointer to before the wait for the earlier kernel.
        restricted = "" if self.kernel.starts_early else " __restrict__"
        for buffer in self.kernel.parameters:
            yield f"{pointer_type(buffer, written)}{restricted} {local_name(buffer.name)}", _shape(buffer)
        for size in self.kernel.sizes:
            yield (
                f"const {size.variable.type} {local_name(size.variable.name)}",
                f"in [{size.low}, {size.high}]",
            )

    def scratch(self) -> Lines:
        dynamic, start = dynamic_shared_bytes(self.kernel), 0
        for buffer in self.kernel.scratch:
            element, name, count = stored_type(buffer.type), local_name(buffer.name), buffer.size.evaluate({})
            padded = -(-count * element.bytes // ir.WIDEST_ACCESS) * ir.WIDEST_ACCESS
            if buffer.space is ir.Space.LOCAL:
                text = f"__align__({ir.WIDEST_ACCESS}) {element} {name}[{max(1, count)}];"
            elif dynamic:
                text = f"{element}* const {name} = dynamic_shared<{element}>({start});"
                start += padded
            else:
                length = max(1, padded // element.bytes)
                text = f"__shared__ __align__({ir.WIDEST_ACCESS}) {element} {name}[{length}];"
            yield f"{text}  // {_shape(buffer)}"

    def block(self, block: ir.Block, results: Sequence[ir.Value] = ()) -> Lines:
        for statement in block.statements:
            yield from _indented(self.statement(statement))
        yield from _indented(_assignments(results, block.yields) if results else ())

    def statement(self, statement: ir.Statement) -> Lines:
        yield from _STATEMENTS[type(statement)](self, statement)

    def _if(self, node: ir.If) -> Lines:
        for result in node.results:
            yield f"{_declared(result)};"
        if isinstance(node.condition, tuple):
            yield f"if ({' && '.join(map(comparison, node.condition)) or 'true'}) {{"
        else:
            yield f"if ({operand(node.condition)}) {{"
        yield from self.block(node.then, node.results)
        if node.otherwise.statements or node.results:
            yield "} else {"
            yield from self.block(node.otherwise, node.results)
        yield "}"

    def _for(self, node: ir.For) -> Lines:
        for result, initial in zip(node.results, node.initial, strict=True):
            yield f"{_declared(result)} = {operand(initial, result.lanes)};"
        counter, name = node.variable.type, local_name(node.variable.name)
        yield f"#pragma unroll {node.unroll}"
        yield f"for ({counter} {name} = 0; {name} < {typed_index(node.count, counter)}; ++{name}) {{"
        yield from self.block(node.body, node.results)
        yield "}"

    def _compare_and_swap(self, node: ir.CompareAndSwap) -> Lines:
        yield f"compare_and_swap(&{_element(node.access)}, [&](const {_declared(node.current)}) {{"
        yield from self.block(node.body)
        yield f"  return {operand(node.body.yields[0])};"
        yield "});"

    def _compute(self, node: ir.Compute) -> Lines:
        result, first, last = node.result, node.operands[0], node.operands[-1]
        if result.lanes > 1 and node.opcode == "convert" and is_narrow_float(result.type):
            yield _narrowed(result, first)
        elif node.opcode == "select" and first.lanes == 1:
            arms = (operand(arm, result.lanes) for arm in node.operands[1:])
            yield _defined(result, f"{operand(first)} ? {' : '.join(arms)}")
        elif node.opcode == "bitcast-convert" and first.type.bits != result.type.bits:
            yield _defined(result, f"bitcast<{type_name(result.type, result.lanes)}>({operand(first)})")
        else:
            lanes = [lane(each) for each in node.operands]
            yield _lanewise(result, operation(node.opcode, lanes, last.type, result.type, node.attributes))

    def _load(self, node: ir.Load) -> Lines:
        lanes, text = node.access.lanes, _element(node.access)
        if node.relaxed or lanes > 1:
            text = f"load{self._manner(node)}{f'<{lanes}>' if lanes > 1 else ''}(&{text})"
        is_mask = lanes > 1 and node.result.type is ElementType.PRED
        yield _defined(node.result, f"recast<bool>({text})" if is_mask else text)

    def _store(self, node: ir.Store) -> Lines:
        lanes, element = node.access.lanes, _element(node.access)
        data = operand(node.operand, lanes)
        if lanes > 1 and node.operand.type is ElementType.PRED:
            data = f"recast<u8>({data})"
        if node.relaxed or lanes > 1:
            yield f"store{self._manner(node)}(&{element}, {data});"
        else:
            yield f"{element} = {data};"

    def _manner(self, node: ir.Load | ir.Store) -> str:
        """How the name of the library's function ends."""
        if node.relaxed:
            return "_relaxed"
        access = node.access
        # The prover does not read the hint, so it applies only where the instruction is the same access.
        is_global_vector = access.buffer.space is ir.Space.GLOBAL and access.lanes > 1
        is_streamed = (
            is_global_vector and access.bytes == ir.WIDEST_ACCESS and access.buffer in self.kernel.streamed
        )
        return "_streamed" if is_streamed else ""

    def _atomic(self, node: ir.Atomic) -> Lines:
        access, function = node.access, f"atomic_{node.opcode}"
        is_wide = (node.opcode, access.buffer.type, access.buffer.space) == (
            "add",
            ElementType.F32,
            ir.Space.GLOBAL,
        )
        if access.lanes == 1 or node.opcode in ("minimum", "maximum"):
            call = f"{function}(&{_element(access)}, {operand(node.operand, access.lanes)})"
            yield _defined(node.result, call) if node.result else f"{call};"
        elif is_wide and not node.result:
            yield f"atomic_add_global(&{_element(access)}, {operand(node.operand, access.lanes)});"
        else:
            call = f"{function}(&{_element(access)} + L, {lane(node.operand)})"
            yield _lanewise(node.result, call) if node.result else f"FOR_LANES({access.lanes}) {call};"


def _narrowed(result: ir.Value, source: ir.Operand) -> str:
    """A whole vector is narrowed at once, so that the hardware can convert two lanes at a time."""
    if source.type is ElementType.F32:
        return _defined(result, f"to_{result.type}({operand(source, result.lanes)})")
    wide = f"{local_name(result.name)}_F32"
    fill = f"FOR_LANES({result.lanes}) {wide}.set(L, {before_narrowing(lane(source), source.type)});"
    return f"Vec<f32, {result.lanes}> {wide}; {fill} {_defined(result, f'to_{result.type}({wide})')}"


def _let(variable: ir.IndexVariable, value: str) -> list[str]:
    return [f"const {variable.type} {local_name(variable.name)} = {value};"]


def _to_index(node: ir.ToIndex) -> list[str]:
    data = operand(node.operand)
    return _let(
        node.variable, data if node.operand.type is node.variable.type else f"{node.variable.type}({data})"
    )


def _from_index(node: ir.FromIndex) -> list[str]:
    return [_lanewise(node.result, typed_index(node.index, node.result.type))]


def _pack(node: ir.Pack) -> list[str]:
    parts = ", ".join(map(operand, node.parts))
    return [_defined(node.result, f"pack({parts})" if len(node.parts) > 1 else parts)]


def _shuffle(node: ir.Shuffle) -> list[str]:
    data, distance = operand(node.operand, node.result.lanes), typed_index(node.distance, ElementType.U32)
    return [_defined(node.result, f"shuffle_{node.kind}({data}, {distance})")]


def _vote(node: ir.Vote) -> list[str]:
    function = "__ballot_sync" if node.kind == "ballot" else "__match_any_sync"
    return [_defined(node.result, f"{function}(WHOLE_WARP, {operand(node.operand)})")]


def _assignments(results: Sequence[ir.Value], yields: Sequence[ir.Operand]) -> Lines:
    """All at once: a yield that reads another result is saved before any result changes."""
    values = {}
    for result, value in zip(results, yields, strict=True):
        name, source = local_name(result.name), value.vector if isinstance(value, ir.Lane) else value
        if value is not result:
            values[name] = operand(value, result.lanes)
        if source is not result and source in results:
            yield f"const auto {name}_NEXT = {values[name]};"
            values[name] = f"{name}_NEXT"
    for name, text in values.items():
        yield f"{name} = {text};"


def _declared(value: ir.Value) -> str:
    return f"{type_name(value.type, value.lanes)} {local_name(value.name)}"


def _defined(value: ir.Value, text: str) -> str:
    return f"const {_declared(value)} = {text};"


def _lanewise(value: ir.Value, text: str) -> str:
    if value.lanes == 1:
        return _defined(value, text)
    return f"{_declared(value)}; FOR_LANES({value.lanes}) {local_name(value.name)}.set(L, {text});"


def _element(access: ir.Access) -> str:
    return f"{local_name(access.buffer.name)}[{index(access.offset)}]"


def _shape(buffer: ir.Buffer) -> str:
    return f"{buffer.type}[{', '.join(map(str, buffer.shape))}]"


def _indented(lines: Iterable[str]) -> Lines:
    return (f"  {line}" for line in lines)


_STATEMENTS: Mapping[type, Callable[[KernelPrinter, Any], Iterable[str]]] = {
    ir.Comment: lambda _, node: comment(node.text),
    ir.Assume: lambda _, node: comment(f"Assumed: {node.reason}"),
    ir.LetIndex: lambda _, node: _let(node.variable, typed_index(node.value, node.variable.type)),
    ir.ToIndex: lambda _, node: _to_index(node),
    ir.FromIndex: lambda _, node: _from_index(node),
    ir.Pack: lambda _, node: _pack(node),
    ir.Barrier: lambda _, node: ["__syncthreads();" if node.scope == "block" else "__syncwarp();"],
    ir.Shuffle: lambda _, node: _shuffle(node),
    ir.Vote: lambda _, node: _vote(node),
    ir.Compute: KernelPrinter._compute,
    ir.Load: KernelPrinter._load,
    ir.Store: KernelPrinter._store,
    ir.Atomic: KernelPrinter._atomic,
    ir.CompareAndSwap: KernelPrinter._compare_and_swap,
    ir.If: KernelPrinter._if,
    ir.For: KernelPrinter._for,
}
