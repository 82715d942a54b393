"""No modules of the prover, or of the package under it, import each other in a circle."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def import_graph(texts):
    """Imports inside functions, and those only for type checking, count too."""
    graph = {}
    for module, text in texts.items():
        graph[module] = set()
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                graph[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[module].update(name if name in texts else node.module for name in names)
    return graph


def test_no_import_cycle():
    texts = {}
    for path in [*ROOT.glob("indexing/**/*.py"), *ROOT.glob("analysis/proofs/**/*.py")]:
        name = ".".join(("inbounds", *path.relative_to(ROOT).with_suffix("").parts))
        texts[name.removesuffix(".__init__")] = path.read_text(encoding="utf-8")
    assert {"inbounds.indexing.map", "inbounds.analysis.proofs.solve.table"} <= texts.keys()
    TopologicalSorter(import_graph(texts)).prepare()


def test_a_hidden_cycle_is_found():
    texts = {"p.a": "from p import b", "p.b": "def f():\n    from p.a import g"}
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(texts)).prepare()
