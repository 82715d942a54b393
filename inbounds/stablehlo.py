"""StableHLO text becomes HLO text, through XLA's own translation in jaxlib."""

from __future__ import annotations

import re
import sys

from inbounds.analysis.hlo import parser
from inbounds.analysis.hlo.limits import MAX_CHARACTERS
from inbounds.analysis.hlo.module import Module
from inbounds.indexing.errors import LimitError, ParseError, Source, Span, UnsupportedError

_START = re.compile(r'(?:[\s\ufeff]|//.*)*+(?:[#!]\w+\s*=|module\b|func\.func\s|"builtin\.module")')
_DIAGNOSTIC = re.compile(r"(?:-:(\d+):(\d+): )?error: (.*)")


def parse_hlo(text: str | Source) -> Module:
    """Parse and verify an HLO or StableHLO module. Bad input raises an `InboundsError` that says where."""
    source = Source(text) if isinstance(text, str) else text
    return parser.parse_hlo(to_hlo(source) if isinstance(source, Source) else source)


def to_hlo(source: Source) -> Source:
    """The HLO for a StableHLO module. Any other text is returned as it is."""
    if not (_START.match(source.text) and "func.func" in source.text):
        return source
    if len(source.text) > MAX_CHARACTERS:
        raise LimitError(f"{source.name} is past the limit of {MAX_CHARACTERS:,} characters")
    try:
        from jaxlib._jax import mlir
    except ImportError:
        raise UnsupportedError(
            f"{source.name} is StableHLO, and reading that needs the jax extra: pip install 'jax>=0.10'"
        ) from None
    source = Source(source.text.removeprefix("\ufeff"), source.name)
    try:
        computation = mlir.mlir_module_to_xla_computation(source.text.encode(errors="replace"))
    except RuntimeError as error:
        raise _located(str(error), source) from None
    module = computation.as_hlo_module()
    options = sys.modules[type(module).__module__].HloPrintOptions.short_parsable()  # its home varies
    options.print_large_constants, options.print_metadata = True, "loc(" in source.text  # for errors' lines
    return Source(module.to_string(options), f"{source.name} (as HLO)")


def _located(diagnostics: str, source: Source) -> ParseError:
    """MLIR's first diagnostic, which counts lines and bytes from 1, and gives 0 for no place."""
    found = _DIAGNOSTIC.search(diagnostics)
    if found is None or not int(found[1] or 0):
        return ParseError(f"{source.name}: {found[3] if found else diagnostics.splitlines()[0]}")
    *before, line = source.text.split("\n")[: int(found[1])]
    column = len(line.encode(errors="replace")[: int(found[2]) - 1].decode(errors="ignore"))
    start = sum(map(len, before)) + len(before) + column
    return ParseError(found[3], Span(source, start, start + 1))
