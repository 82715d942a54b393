"""Indexing maps: exact integer expressions on a domain, and what can be decided about them."""

from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Expr, ceildiv, delinearize, linearize, maximum, minimum, variable
from inbounds.indexing.inverse import NotInvertibleError
from inbounds.indexing.map import IndexingMap, RuntimeSource

__all__ = [
    "Domain",
    "Expr",
    "IndexingMap",
    "NotInvertibleError",
    "RuntimeSource",
    "ceildiv",
    "delinearize",
    "linearize",
    "maximum",
    "minimum",
    "variable",
]
