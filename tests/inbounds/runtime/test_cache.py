"""Nothing that happens to the disk cache costs more than time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import inbounds
from inbounds.runtime import cache
from tests import hlo

TEXT = hlo.entry("x = s32[3] parameter(0)", "y = negate(x)")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("INBOUNDS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def works():
    return inbounds.compile(TEXT, "host")(np.int32([1, 2, 3])).tolist() == [-1, -2, -3]


def test_a_second_compile_does_not_plan(monkeypatch):
    assert works()
    monkeypatch.setattr("inbounds.emitters.planner.plan_module", None)
    assert works()
    with pytest.raises(TypeError):
        inbounds.compile(TEXT, "host", deterministic=True)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    assert works()
    for path in entries(folder):
        path.write_bytes(damage(path.read_bytes()))
    assert works() and all(cache._read(path) for path in entries(folder))


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.write_text("a file")
    assert works()


def test_the_size_is_bounded_and_recent_entries_stay(folder, monkeypatch):
    monkeypatch.setenv("INBOUNDS_CACHE_BYTES", "80000")
    for key in range(400):
        cache.remembered((key,), lambda: bytes(1000))
    assert sum(path.stat().st_size for path in entries(folder)) <= 80000
    assert cache.remembered((399,), None) == bytes(1000)


def test_writers_at_once_never_show_part_of_an_entry(folder):
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(lambda k: cache.remembered((k % 3,), lambda: bytes(2_000_000)), range(60)))
    assert found == {bytes(2_000_000)} and len(entries(folder)) == 3
