"""Element types and shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from inbounds.analysis.hlo.sizes import Dimension, Symbolic, expected, expr_of, product
from inbounds.indexing.errors import UnsupportedError
from inbounds.indexing.expr import Expr

if TYPE_CHECKING:
    import numpy as np


class Kind(Enum):
    PRED = auto()
    SIGNED = auto()
    UNSIGNED = auto()
    FLOAT = auto()
    COMPLEX = auto()
    OTHER = auto()


class ElementType(Enum):
    """The type of an array's elements. The value is its name in HLO text."""

    _value_: str
    kind: Kind
    bits: int
    runnable: bool

    def __new__(
        cls, name: str, kind: Kind = Kind.OTHER, bits: int = 0, dtype: str = "", runnable: bool = True
    ) -> ElementType:
        member = object.__new__(cls)
        member._value_ = name
        member.kind, member.bits, member._dtype_name, member.runnable = kind, bits, dtype, runnable
        return member

    _dtype_name: str

    PRED = "pred", Kind.PRED, 8, "numpy.bool"
    S2 = "s2", Kind.SIGNED, 2, "ml_dtypes.int2"
    S4 = "s4", Kind.SIGNED, 4, "ml_dtypes.int4"
    S8 = "s8", Kind.SIGNED, 8, "numpy.int8"
    S16 = "s16", Kind.SIGNED, 16, "numpy.int16"
    S32 = "s32", Kind.SIGNED, 32, "numpy.int32"
    S64 = "s64", Kind.SIGNED, 64, "numpy.int64"
    U2 = "u2", Kind.UNSIGNED, 2, "ml_dtypes.uint2"
    U4 = "u4", Kind.UNSIGNED, 4, "ml_dtypes.uint4"
    U8 = "u8", Kind.UNSIGNED, 8, "numpy.uint8"
    U16 = "u16", Kind.UNSIGNED, 16, "numpy.uint16"
    U32 = "u32", Kind.UNSIGNED, 32, "numpy.uint32"
    U64 = "u64", Kind.UNSIGNED, 64, "numpy.uint64"
    F8E4M3FN = "f8e4m3fn", Kind.FLOAT, 8, "ml_dtypes.float8_e4m3fn"
    F8E5M2 = "f8e5m2", Kind.FLOAT, 8, "ml_dtypes.float8_e5m2"
    F16 = "f16", Kind.FLOAT, 16, "numpy.float16"
    BF16 = "bf16", Kind.FLOAT, 16, "ml_dtypes.bfloat16"
    F32 = "f32", Kind.FLOAT, 32, "numpy.float32"
    F64 = "f64", Kind.FLOAT, 64, "numpy.float64"
    C64 = "c64", Kind.COMPLEX, 64, "numpy.complex64"
    C128 = "c128", Kind.COMPLEX, 128, "numpy.complex128"

    # These parse and have maps, but no backend computes with them. Their dtype holds a literal's values.
    S1 = "s1", Kind.SIGNED, 1, "numpy.int8", False
    U1 = "u1", Kind.UNSIGNED, 1, "numpy.uint8", False
    F4E2M1FN = "f4e2m1fn", Kind.FLOAT, 4, "ml_dtypes.float4_e2m1fn", False
    F6E2M3FN = "f6e2m3fn", Kind.FLOAT, 6, "ml_dtypes.float6_e2m3fn", False
    F6E3M2FN = "f6e3m2fn", Kind.FLOAT, 6, "ml_dtypes.float6_e3m2fn", False
    F8E3M4 = "f8e3m4", Kind.FLOAT, 8, "ml_dtypes.float8_e3m4", False
    F8E4M3 = "f8e4m3", Kind.FLOAT, 8, "ml_dtypes.float8_e4m3", False
    F8E4M3FNUZ = "f8e4m3fnuz", Kind.FLOAT, 8, "ml_dtypes.float8_e4m3fnuz", False
    F8E4M3B11FNUZ = "f8e4m3b11fnuz", Kind.FLOAT, 8, "ml_dtypes.float8_e4m3b11fnuz", False
    F8E5M2FNUZ = "f8e5m2fnuz", Kind.FLOAT, 8, "ml_dtypes.float8_e5m2fnuz", False
    F8E8M0FNU = "f8e8m0fnu", Kind.FLOAT, 8, "ml_dtypes.float8_e8m0fnu", False
    TOKEN = "token", Kind.OTHER, 0, "numpy.void", False
    OPAQUE = "opaque", Kind.OTHER, 0, "numpy.void", False

    @property
    def bytes(self) -> int:
        """The storage of one element that is not packed."""
        return max(1, self.bits // 8)

    @property
    def is_integer(self) -> bool:
        return self.kind is Kind.SIGNED or self.kind is Kind.UNSIGNED

    @property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @property
    def is_complex(self) -> bool:
        return self.kind is Kind.COMPLEX

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        import importlib

        import numpy as np

        library, name = self._dtype_name.split(".")
        dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module(library), name))
        return dtype

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type or pred."""
        if self.kind is Kind.SIGNED:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        assert self.kind in (Kind.UNSIGNED, Kind.PRED), self
        return 0, 1 if self.kind is Kind.PRED else (1 << self.bits) - 1

    @property
    def component(self) -> ElementType:
        """The type of the real part: the type itself unless it is complex."""
        return ElementType(f"f{self.bits // 2}") if self.is_complex else self

    def __str__(self) -> str:
        return self._value_

    def __repr__(self) -> str:
        return f"ElementType.{self.name}"


@dataclass(frozen=True, slots=True)
class ArrayShape:
    """An array's type and layout. Equality compares both; `compatible` ignores the layout."""

    element: ElementType
    extents: tuple[Dimension, ...]
    minor_to_major: tuple[int, ...] = ()  # left out: row-major
    packed: bool = False  # several elements share a byte, the first in its lowest bits
    tiles: str = ""  # a TPU layout's `T(8,128)`, as written
    is_named: bool = field(init=False, repr=False, compare=False)  # whether an extent depends on a size

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_named", Symbolic in map(type, self.extents))
        if not self.minor_to_major:
            object.__setattr__(self, "minor_to_major", tuple(range(len(self.extents) - 1, -1, -1)))

    @property
    def rank(self) -> int:
        return len(self.extents)

    @property
    def dimensions(self) -> tuple[int, ...]:
        """The extents, for code that needs them to be constants."""
        if self.is_named:
            raise UnsupportedError(f"{self} has a named size where only constant dimensions are supported")
        return cast("tuple[int, ...]", self.extents)

    @property
    def size(self) -> int:
        """The number of elements, for code that needs it to be a constant."""
        return math.prod(self.dimensions)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return tuple(map(expr_of, self.extents))

    @property
    def count(self) -> Dimension:
        """The number of elements."""
        return product(self.extents)

    @property
    def expected_size(self) -> int:
        return expected(self.count)

    @property
    def is_empty(self) -> bool:
        """A dimension that is still named when a module is planned is never 0."""
        return 0 in self.extents

    def resized(self, extents: Iterable[Dimension]) -> ArrayShape:
        """The same type and layout, with other extents."""
        return replace(self, extents=tuple(extents))

    @property
    def is_row_major(self) -> bool:
        return self.minor_to_major == tuple(range(self.rank - 1, -1, -1))

    def __str__(self) -> str:
        text = f"{self.element}[{','.join(map(str, self.extents))}]"
        details = self.tiles + (f"E({self.element.bits})" if self.packed else "")
        if self.is_row_major and not details:
            return text
        return f"{text}{{{','.join(map(str, self.minor_to_major))}{':' if details else ''}{details}}}"


@dataclass(frozen=True, slots=True)
class TupleShape:
    parts: tuple[Shape, ...]
    depth: int = field(init=False, repr=False, compare=False)  # 1 for a tuple of arrays
    members: int = field(init=False, repr=False, compare=False)  # arrays and tuples inside, at any depth

    def __post_init__(self) -> None:
        nested = [part for part in self.parts if isinstance(part, TupleShape)]
        object.__setattr__(self, "depth", 1 + max((part.depth for part in nested), default=0))
        object.__setattr__(self, "members", len(self.parts) + sum(part.members for part in nested))

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.parts))})"


Shape = ArrayShape | TupleShape


def leaves(shape: Shape) -> tuple[ArrayShape, ...]:
    """The arrays of a shape, depth first."""
    if isinstance(shape, ArrayShape):
        return (shape,)
    return tuple(leaf for part in shape.parts for leaf in leaves(part))


def compatible(first: Shape, second: Shape) -> bool:
    """Whether two shapes are equal but for their layouts."""
    if first is second:
        return True
    if isinstance(first, ArrayShape) and isinstance(second, ArrayShape):
        return first.element is second.element and first.extents == second.extents
    if isinstance(first, TupleShape) and isinstance(second, TupleShape):
        return len(first.parts) == len(second.parts) and all(map(compatible, first.parts, second.parts))
    return False
