"""The shape of the package: who may import whom, and what a wheel must list."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["indexing", "analysis", "emitters", "inbounds"]
IMPURE = {"os", "subprocess", "ctypes", "tempfile", "shutil", "pycuda", "triton", "torch", "jax"}


def sources(layer):
    linked = [ROOT / "inbounds" / other for other in LAYERS]
    return [path for path in (ROOT / layer).rglob("*.py") if not any(map(path.is_relative_to, linked))]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer_of(name):
    inner = name.split(".")[1:2]
    return inner[0] if inner and inner[0] in LAYERS else "inbounds"


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_a_layer_imports_only_from_those_before_it(layer):
    ours = [(path, name) for path in sources(layer) for name in imports(path) if name.startswith("inbounds")]
    assert ours
    assert [(path, name) for path, name in ours if LAYERS.index(layer_of(name)) > LAYERS.index(layer)] == []


def test_emitters_touch_no_device_or_process():
    used = {(path, name.split(".")[0]) for path in sources("emitters") for name in imports(path)}
    assert [each for each in used if each[1] in IMPURE] == []


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
    folders = {path.parent.relative_to(ROOT).parts for layer in LAYERS for path in sources(layer)}
    found = {".".join(parts if parts[0] == "inbounds" else ("inbounds", *parts)) for parts in folders}
    assert found == set(listed["packages"])
