"""The points of the scatter sweep. Each differs in one thing from one of two ordinary scatters."""

from __future__ import annotations

from dataclasses import dataclass, replace

_COMBINERS = {
    "add": "ROOT c = {t}[] add(a, b)",
    "max": "ROOT c = {t}[] maximum(a, b)",
}


@dataclass(frozen=True)
class Point:
    count: int
    width: int
    rows: int
    type: str = "f32"
    indices: str = "uniform"
    combiner: str = "add"

    def __str__(self) -> str:
        return f"{self.count}x{self.width} into {self.rows} {self.type} {self.indices} {self.combiner}"

    @property
    def is_promised_sorted(self) -> bool:
        return self.indices == "promised-sorted"

    @property
    def hlo(self) -> str:
        t = self.type
        return f"""
combine {{
  a = {t}[] parameter(0)
  b = {t}[] parameter(1)
  {_COMBINERS[self.combiner].format(t=t)}
}}
ENTRY main {{
  indices = s32[{self.count}] parameter(0)
  updates = {t}[{self.count},{self.width}] parameter(1)
  zero = {t}[] constant(0)
  zeros = {t}[{self.rows},{self.width}] broadcast(zero), dimensions={{}}
  ROOT out = {t}[{self.rows},{self.width}] scatter(zeros, indices, updates), update_window_dims={{1}},
    inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}}, index_vector_dim=1,
    indices_are_sorted={str(self.is_promised_sorted).lower()}, to_apply=combine
}}"""


ROWS, SCALARS = Point(400_000, 64, 30_000), Point(20_000_000, 1, 100_000)
_EITHER = {
    "type": ("f16", "bf16", "f64", "s32"),
    "indices": ("zipf", "sorted", "promised-sorted", "equal", "outside"),
    "combiner": ("max",),
}
_VARIED = {
    ROWS: {
        "width": (64, 1, 2, 3, 5, 8, 17, 32, 100, 255, 1024, 4096),
        "rows": (1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000),
        "count": (1_000, 10_000, 100_000, 1_000_000, 10_000_000),
        **_EITHER,
    },
    SCALARS: {
        "rows": (100_000, 1, 10, 1_000, 10_000, 1_000_000, 10_000_000),
        "count": (1_000, 10_000, 100_000, 1_000_000, 100_000_000),
        **_EITHER,
    },
}
POINTS = [
    replace(base, **{field: value})
    for base, fields in _VARIED.items()
    for field, values in fields.items()
    for value in values
]
