"""Maps and expressions as XLA's MLIR and PyTorch write them."""

import itertools

import pytest
import sympy

import inbounds
from inbounds import IndexingMap, MapError, ParseError
from inbounds.indexing.sympy_bridge import from_sympy

PLAIN = "(i)[s] -> (i floordiv 8, s), domain: i in [0, 31], s in [0, 2]"


@pytest.mark.parametrize(
    "text",
    [
        f'#xla.indexing_map<"{PLAIN}">',
        f'#map1 = #xla.indexing_map<"{PLAIN}">\r\n',
        '#xla.indexing_map<\n  "(i)[s] -> (i floordiv 8,"\n  " s),"\n  "domain: i in [0, 31], s in [0, 2]">',
        f"#xla_gpu.indexing_map<{PLAIN}>",
    ],
)
def test_an_mlir_attribute_is_its_map(text):
    assert IndexingMap.parse(text) == IndexingMap.parse(PLAIN)
    assert inbounds.prove(text, [4, 3]) and not inbounds.prove(text, [3, 3])


def test_an_error_inside_an_attribute_points_at_its_place():
    with pytest.raises(ParseError) as caught:
        IndexingMap.parse('#xla.indexing_map<"(i) -> (i % 2), domain: i in [0, 3]">')
    assert caught.value.span.text == "%"


def test_pytorch_functions_have_the_values_that_pytorch_gives_them():
    f = pytest.importorskip("torch.utils._sympy.functions")
    i, n = sympy.symbols("i n", integer=True)
    expressions = [
        f.FloorDiv(i, n),
        f.CeilDiv(i, n),
        f.CleanDiv(i * (n + 1), n + 1),
        f.ModularIndexing(i, n, 3),
        f.ModularIndexing(i + 1, 2, n),
        f.PythonMod(i, n),
        f.Mod(i + 9, n),
        f.Min(i, n, 2) + f.Max(i, sympy.S.One),
        f.FloorToInt(f.IntTrueDiv(i, n)),
        f.CeilToInt(f.IntTrueDiv(i, n)),
        f.LShift(i, 2) + f.RShift(i, 1),
        f.PowByNatural(n, 2) + 2 * f.Identity(i + 1),
    ]
    for expression, x, size in itertools.product(expressions, range(-7, 8), (1, 2, 5)):
        expected = expression.subs({i: x, n: size}).replace(f.Identity, lambda inner: inner)
        assert from_sympy(expression).evaluate({"i": x, "n": size}) == expected, expression
    with pytest.raises(MapError, match="not integer index arithmetic"):
        from_sympy(f.IntTrueDiv(i, n))
