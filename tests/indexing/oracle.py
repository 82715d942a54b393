"""What map text means, by Python's own parser and arithmetic. It shares no code with the product."""

import ast
import itertools
import re
from types import SimpleNamespace

import numpy as np

SIZES = ("m", "n")
LARGEST_SIZE = 4


def python(text):
    return text.replace("/", "//").replace(" mod ", " % ")


def value(text, point, functions=(np.minimum, np.maximum)):
    with np.errstate(divide="ignore"):  # a divisor may be zero outside the domain
        return eval(python(text), dict(zip(("min", "max"), functions, strict=True)), dict(point))


def _items(text):
    source = f"[{python(text)}]"
    return source, ast.parse(source, mode="eval").body.elts


def _text(source, node):
    return source[node.col_offset : node.end_col_offset].replace("//", "/")


def read(text):
    """The dimensions, the other variables, the results, and the conditions as `(expr, low, high)`."""
    if text == "KNOWN EMPTY":
        return SimpleNamespace(dimensions=[], inner=[], results=[], conditions=[("0", "1", "1")])
    dimensions, inner, results, domain = re.fullmatch(
        r"\((.*?)\)(.*?) -> \((.*?)\)(?:, domain: (.*))?", text
    ).groups("")
    (result_source, result_nodes), (source, lines) = _items(results), _items(domain)
    return SimpleNamespace(
        dimensions=re.findall(r"\w+", dimensions),
        inner=re.findall(r"\w+", inner),
        results=[_text(result_source, node) for node in result_nodes],
        conditions=[
            tuple(_text(source, n) for n in (line.left, *line.comparators[0].elts)) for line in lines
        ],
    )


def grid(text, margin=2):
    """Every point of a map's ranges and a little more, at every small value of the sizes, as columns."""
    given = read(text)
    sizes = [size for size in SIZES if re.search(rf"\b{size}\b", text)]
    spans = {size: range(1, LARGEST_SIZE + 1) for size in sizes}
    for name in given.dimensions + given.inner:
        ends = next(line[1:] for line in given.conditions if line[0] == name)
        mentioned = [other for other in spans if re.search(rf"\b{other}\b", " ".join(ends))]
        corners = [
            dict(zip(mentioned, at, strict=True)) for at in itertools.product(*map(spans.get, mentioned))
        ]
        values = [int(value(end, corner)) for end in ends for corner in corners]
        spans[name] = range(min(values) - margin, max(values) + margin + 1)
    columns = np.meshgrid(*map(np.array, spans.values()), indexing="ij")
    return dict(zip(spans, (column.ravel() for column in columns), strict=True))


def evaluate(text, points):
    """Which of the points are in the domain, and the results at all of them."""
    given, inside = read(text), np.ones(len(next(iter(points.values()))), bool)
    for expr, low, high in given.conditions:
        at = value(expr, points)
        inside &= (value(low, points) <= at) & (at <= value(high, points))
    return inside, [np.broadcast_to(value(result, points), inside.shape) for result in given.results]


def relation(text, **sizes):
    """The pairs of dimensions and results that a map relates."""
    if text == "KNOWN EMPTY":
        return set()
    for name, size in sizes.items():
        text = re.sub(rf"\b{name}\b", str(size), text)
    points = grid(text, margin=0)
    inside, results = evaluate(text, points)
    columns = [[points[name] for name in read(text).dimensions], results]
    sides = [
        zip(*[c[inside].tolist() for c in side], strict=True) if side else [()] * inside.sum()
        for side in columns
    ]
    return set(zip(*sides, strict=True))


def assert_same(text, simplified):
    """The same domain, and the same results on it."""
    points = grid(text)
    (inside, expected), (kept, found) = evaluate(text, points), evaluate(simplified, points)
    assert np.array_equal(inside, kept), f"another domain: {text} became {simplified}"
    for wanted, got in zip(expected, found, strict=inside.any()):
        assert np.array_equal(wanted[inside], got[inside]), f"other values: {text} became {simplified}"
