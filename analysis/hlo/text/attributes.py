"""Attribute values, but for those that name computations."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from inbounds.analysis.hlo.module import ConvolutionLabels, Padding, Slice, WindowDimension
from inbounds.analysis.hlo.rules.draft import braced
from inbounds.analysis.hlo.text.scanner import Scanner
from inbounds.analysis.hlo.text.shapes import read_dimension

# These name one computation, or a list of them.
CALLEES = frozenset(
    {"to_apply", "calls", "condition", "body", "select", "scatter", "true_computation", "false_computation"}
)
CALLEE_LISTS = frozenset({"branch_computations", "called_computations"})

# These change no value, and are dropped.
ANNOTATIONS = frozenset(
    {
        *("metadata", "frontend_attributes", "statistics", "origin", "original_value", "is_composite"),
        *("sharding", "parameter_replication", "control-predecessors", "output_to_operand_aliasing"),
        "result_accuracy",
    }
)

_BOOLEAN = re.compile(r"(?i:true|false)\b")
_GRID = re.compile(r"-?[0-9]++(?:[_x]-?[0-9]++)*+(?!\w)")
_LABELS = re.compile(r"([bf0-9]++)_([io0-9]++)->([bf0-9]++)(?!\w)")
_WINDOW_FIELDS = {
    "size": ("size",),
    "stride": ("stride",),
    "pad": ("pad_low", "pad_high"),
    "lhs_dilate": ("base_dilation",),
    "rhs_dilate": ("window_dilation",),
    "rhs_reversal": ("reversed",),
}


class Syntax(NamedTuple):
    read: Callable[[Scanner], Any]
    write: Callable[[Any], str]


def _read_grid(scanner: Scanner, lengths: Sequence[int], example: str) -> list[list[int]]:
    """Text like `1_2x3_4`: for each dimension, a group of integers whose length is one of `lengths`."""
    match = scanner.require(_GRID, f"integers like {example}")
    groups = [group.split("_") for group in match[0].split("x")]
    if any(len(group) not in lengths for group in groups):
        raise scanner.error(f"expected integers like {example}", match.start())
    return [[scanner.as_integer(digits, match.start()) for digits in group] for group in groups]


def _write_grid(groups: Sequence[Sequence[int]]) -> str:
    return "x".join("_".join(str(int(number)) for number in group) for group in groups)


def _read_slice(scanner: Scanner) -> Slice:
    scanner.expect("[")
    start = read_dimension(scanner)
    scanner.expect(":")
    limit = read_dimension(scanner)
    stride = scanner.integer() if scanner.accept(":") else 1
    scanner.expect("]")
    return Slice(start, limit, stride)


def _write_slices(slices: Sequence[Slice]) -> str:
    return f"{{{', '.join(f'[{start}:{limit}:{stride}]' for start, limit, stride in slices)}}}"


def _read_window(scanner: Scanner) -> tuple[WindowDimension, ...]:
    start = scanner.position
    scanner.expect("{")
    columns: dict[str, Sequence[int]] = {}
    while not scanner.accept("}"):
        place, key = scanner.position, scanner.name("a window's field or '}'")
        fields = _WINDOW_FIELDS.get(key)
        if fields is None or fields[0] in columns:
            raise scanner.error(f"a window takes each of {', '.join(_WINDOW_FIELDS)} at most once", place)
        scanner.expect("=")
        grid = _read_grid(scanner, [len(fields)], "1_1x0_2" if key == "pad" else "2x3")
        columns.update(zip(fields, zip(*grid, strict=True), strict=True))
    if any(len(column) != len(columns.get("size", ())) for column in columns.values()):
        raise scanner.error("a window needs a size, and as many dimensions in each other field", start)
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return tuple(WindowDimension(reversed=bool(row.pop("reversed", 0)), **row) for row in rows)


def _write_window(window: Sequence[WindowDimension]) -> str:
    entries = []
    for key, fields in _WINDOW_FIELDS.items():
        grid = [[getattr(dimension, field) for field in fields] for dimension in window]
        default = [WindowDimension._field_defaults.get(field) for field in fields]
        if any(group != default for group in grid):
            entries.append(f"{key}={_write_grid(grid)}")
    return f"{{{' '.join(entries)}}}"


def _read_labels(scanner: Scanner) -> ConvolutionLabels:
    match = scanner.require(_LABELS, "labels like b01f_01io->b01f")
    digits = "0123456789"[: max(0, len(match[1]) - 2)]
    fields: list[Any] = []
    for labels, letters in zip(match.groups(), ("bf", "io", "bf"), strict=True):
        if sorted(labels) != sorted(letters + digits):
            raise scanner.error(f"{labels} must hold each of {letters + digits} once", match.start())
        fields += [*map(labels.index, letters), tuple(map(labels.index, digits))]
    return ConvolutionLabels(*fields)


def _write_labels(labels: Sequence[Any]) -> str:
    words = []
    for start, letters in (0, "bf"), (3, "io"), (6, "bf"):
        first, second, spatial = labels[start : start + 3]
        placed = sorted(zip((first, second, *spatial), letters + "0123456789", strict=False))
        words.append("".join(label for _, label in placed))
    return "{}_{}->{}".format(*words)


VERBATIM = Syntax(Scanner.verbatim, str)
_INTEGER = Syntax(Scanner.integer, str)
_INTEGERS = Syntax(lambda scanner: scanner.listed("{", scanner.integer), braced)
_EXTENTS = Syntax(lambda scanner: scanner.listed("{", lambda: read_dimension(scanner)), braced)
_FLAG = Syntax(
    lambda scanner: scanner.require(_BOOLEAN, "true or false")[0].lower() == "true",
    lambda value: str(value).lower(),
)

SYNTAX: Mapping[str, Syntax] = {
    **{
        name: syntax
        for syntax, names in (
            (
                _INTEGER,
                "index iota_dimension index_vector_dim inferred_dimension exponent_bits mantissa_bits",
            ),
            (_INTEGER, "feature_group_count batch_group_count num_carries"),
            (_INTEGERS, "dimensions"),
            (_EXTENTS, "dynamic_slice_sizes slice_sizes"),
            (_INTEGERS, "offset_dims collapsed_slice_dims start_index_map"),
            (_INTEGERS, "operand_batching_dims start_indices_batching_dims"),
            (_INTEGERS, "update_window_dims inserted_window_dims scatter_dims_to_operand_dims"),
            (_INTEGERS, "input_batching_dims scatter_indices_batching_dims"),
            (_INTEGERS, "lhs_batch_dims lhs_contracting_dims rhs_batch_dims rhs_contracting_dims"),
            (_FLAG, "indices_are_sorted unique_indices is_reverse is_associative"),
            (VERBATIM, "direction type order kind backend_config operand_precision algorithm"),
        )
        for name in names.split()
    },
    "segments": Syntax(read_dimension, str),
    "slice": Syntax(lambda scanner: scanner.listed("{", lambda: _read_slice(scanner)), _write_slices),
    "padding": Syntax(
        lambda scanner: tuple(Padding(*group) for group in _read_grid(scanner, (2, 3), "1_1x0_2_1")),
        _write_grid,
    ),
    "window": Syntax(_read_window, _write_window),
    "dim_labels": Syntax(_read_labels, _write_labels),
}
