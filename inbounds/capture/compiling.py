"""A kernel's TTIR, straight from Triton's code generator: no pass runs, so none can erase a fault.

Three things that the proofs need are not in TTIR, so the generator is watched while it works: the whole
expression behind each operation, whether its integers are unsigned, and casts that change nothing now but
would narrow a wider argument.
"""

from __future__ import annotations

import ast
import contextlib
import io
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest.mock import patch

import triton.language as tl
from triton._C.libtriton import ir
from triton.compiler.code_generator import CodeGenerator
from triton.compiler.compiler import ASTSource, make_backend
from triton.language.semantic import TritonSemantic

from inbounds.analysis.proofs.frontends.ttir.values import ORIGINS, Origin
from inbounds.analysis.ttir.ir import Module
from inbounds.analysis.ttir.parser import parse_ttir
from inbounds.capture.gpu import TARGET
from inbounds.capture.places import describe, is_library, span_at
from inbounds.indexing.errors import LimitError, Span

MAX_EXPRESSIONS = 100_000  # of a kernel, once its static loops are unrolled

_BACKEND = make_backend(TARGET)
with warnings.catch_warnings(action="ignore"):
    OPTIONS = _BACKEND.parse_options({"sanitize_overflow": False})
# Where Triton casts operands to the wider of their types. Any other cast keeps its type when they widen.
_PROMOTIONS = frozenset(
    {
        "binary_op_type_checking_impl",
        "bitwise_op_type_checking_impl",
        "_cast_to_computation_type",
        "floordiv",
        "visit_For",
    }
)
_NARROW = (tl.int32, tl.uint32)
_ARITHMETIC = ("cdiv", "min", "max", "minimum", "maximum", "multiple_of", "max_contiguous")  # keep a width


@dataclass(frozen=True, eq=False)
class Compiled:
    module: Module
    origins: tuple[Origin, ...]  # an operation's location has its place here for a line


@dataclass(frozen=True)
class Rejected:
    reason: str
    span: Span | None


def compile_kernel(
    kernel: Any,
    signature: Mapping[str, Any],
    constants: Mapping[tuple[int, ...], Any],
    has_sizes: bool,
    casts: Collection[Span],
) -> Compiled | Rejected:
    """`has_sizes` says that some of the parameters that are declared constexpr are passed at run time."""
    watcher, context = _Watcher(has_sizes, casts), _context()
    try:
        with (
            watcher.patched(),
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            generators = _BACKEND.get_codegen_implementation(OPTIONS)
            source = ASTSource(kernel, signature, constants)
            module = source.make_ir(TARGET, OPTIONS, generators, _BACKEND.get_module_map(), context)
    except Exception as error:
        if len(watcher.origins) > MAX_EXPRESSIONS:  # Triton has wrapped the watcher's error in its own
            raise LimitError(
                f"unrolled, {kernel.__name__} has more than {MAX_EXPRESSIONS:,} expressions",
                watcher.failed_at,
            ) from None
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        message = getattr(cause, "error_message", None) or describe(cause)
        return Rejected(" ".join(message.split()), watcher.failed_at)
    return Compiled(parse_ttir(_generic_form(module, context)), tuple(watcher.origins))


@cache
def _context() -> Any:
    context = ir.context()
    ir.load_dialects(context)
    _BACKEND.load_dialects(context)
    return context


def _generic_form(module: Any, context: Any) -> str:
    """MLIR prints an invalid module in the generic form, and the bindings offer no other way to that."""
    builder = ir.builder(context)
    unfinished = builder.get_or_insert_function(
        module, "unfinished!", builder.get_function_ty([], []), "private", False
    )
    module.push_back(unfinished)
    unfinished.add_entry_block()
    return str(module)


def _span(kernel: Any, node: Any) -> Span | None:
    """Triton parses a function's text without its decorators and its indentation."""
    node = (
        node.iter
        if isinstance(node, ast.For)
        else node.test
        if isinstance(node, ast.If | ast.While)
        else node
    )
    first = next(at for at, line in enumerate(kernel.raw_src) if line.lstrip().startswith("def "))
    line, indent = kernel.starting_line_number + first - 1, kernel.raw_src[first].index("def ")
    start, end = (
        (line + node.lineno, indent + node.col_offset),
        (line + node.end_lineno, indent + node.end_col_offset),
    )
    return span_at(kernel.fn.__code__.co_filename, start, end)


class _Watcher:
    def __init__(self, has_sizes: bool, casts: Collection[Span]) -> None:
        self._has_sizes, self._casts = has_sizes, casts
        self.origins = [Origin()]
        self.failed_at: Span | None = None
        self._visiting: list[tuple[Any, int]] = [(None, 0)]  # nodes, and their places among the origins
        self._definitions: dict[tuple[Any, str], Span | None] = {}  # what to cast to widen a variable

    @contextlib.contextmanager
    def patched(self) -> Iterator[None]:
        cast = TritonSemantic.cast

        def visit(generator: Any, node: Any) -> Any:
            return None if node is None else self._visit(generator, node)

        def marking_cast(semantic: Any, value: Any, dtype: Any, *rest: Any, **keywords: Any) -> Any:
            is_idle = value.dtype in _NARROW and dtype.scalar in _NARROW
            if is_idle and sys._getframe(1).f_code.co_name not in _PROMOTIONS:
                value = cast(semantic, value, tl.int64)
            return cast(semantic, value, dtype, *rest, **keywords)

        with patch.object(CodeGenerator, "visit", visit), patch.object(TritonSemantic, "cast", marking_cast):
            yield

    def _visit(self, generator: Any, node: Any) -> Any:
        if not isinstance(node, ast.expr | ast.stmt) or getattr(node, "end_lineno", None) is None:
            return ast.NodeVisitor.visit(generator, node)
        kernel, builder = generator.jit_fn, generator.builder
        span = None if is_library(kernel.__module__) else _span(kernel, node)
        place, outer = len(self.origins), (builder.get_loc(), generator.cur_node)
        self.origins.append(Origin(span, is_expression=isinstance(node, ast.expr)))
        if place >= MAX_EXPRESSIONS:  # `static_range` over a size would go on for hours
            raise LimitError("too many expressions")
        builder.set_loc(ORIGINS, place, 0)
        generator.cur_node = node
        self._visiting.append((node, place))
        try:
            result = ast.NodeVisitor.visit(generator, node)
        except Exception:
            self.failed_at = self.failed_at or span
            raise
        finally:
            self._visiting.pop()
        if isinstance(result, tl.constexpr) and isinstance(result.value, tl.tensor):
            result = result.value  # a size that is passed at run time, which Python would take for true
        if isinstance(result, tl.tensor) and result.dtype.is_int_unsigned():
            self.origins[place] = self.origins[place]._replace(unsigned_bits=result.dtype.int_bitwidth)
        if isinstance(result, tl.tensor) and result.dtype in _NARROW and span in self._casts:
            result = generator.semantic.cast(result, tl.int64)
        parent = self._visiting[-1][0]
        if self._has_sizes and isinstance(parent, ast.Assign) and node is parent.value:
            result = _assigned(builder, result)
        if span is not None and isinstance(node, ast.expr):
            self._offer(generator, node, self.origins[place], result)
        builder.set_loc(outer[0])
        generator.cur_node = outer[1]
        return result

    def _offer(self, generator: Any, node: Any, own: Origin, result: Any) -> None:
        """Tells the enclosing expression which part of this one to cast, to have it in 64 bits.

        That is its first operand of 32 bits, traced back through variables: one cast there mends all uses.
        """
        operand = own.operand
        if isinstance(node, ast.Name):
            is_size = node.id in [each.name for each in generator.jit_fn.params if each.is_constexpr]
            operand = None if is_size else self._definitions.get((generator, node.id)) or own.span
        elif isinstance(node, ast.Call) and not (operand and ast.unparse(node.func).endswith(_ARITHMETIC)):
            operand = own.span
        elif isinstance(node, ast.Subscript | ast.Attribute):
            operand = operand or own.span
        parent, place = self._visiting[-1]
        is_range = isinstance(parent, ast.For) and node is parent.iter
        if not is_range and not (isinstance(result, tl.tensor) and result.dtype in _NARROW):
            operand = None
        if (
            isinstance(parent, ast.Assign)
            and node is parent.value
            and isinstance(parent.targets[0], ast.Name)
        ):
            self._definitions[generator, parent.targets[0].id] = operand
        if self.origins[place].operand is None:
            self.origins[place] = self.origins[place]._replace(operand=operand)
            if is_range and isinstance(parent.target, ast.Name):
                self._definitions[generator, parent.target.id] = operand


def _assigned(builder: Any, value: Any) -> Any:
    """Marks an integer that is assigned, which makes a machine integer of a constexpr."""
    if isinstance(value, tl.tuple):
        value.values[:] = [_assigned(builder, each) for each in value.values]
    elif isinstance(value, tl.tensor) and value.type.is_int() and not value.type.is_block():
        return tl.tensor(builder.create_bitcast(value.handle, value.type.to_ir(builder)), value.type)
    return value
