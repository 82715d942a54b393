"""Nothing that happens to the disk cache costs more than time."""

import os
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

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


def test_writers_at_once_never_show_part_of_an_entry(folder, monkeypatch):
    monkeypatch.setattr(cache, "Lock", nullcontext)  # as between processes
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(lambda k: cache.remembered((k % 3,), lambda: bytes(2_000_000)), range(60)))
    assert found == {bytes(2_000_000)} and len(entries(folder)) == 3


def test_threads_that_want_one_entry_make_it_once():
    made = []

    def make():
        made.append(time.sleep(0.05))
        return b"contents"

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cache.remembered(("key",), make), range(8))) == {b"contents"}
    assert len(made) == 1


def test_a_fork_does_not_wait_for_an_entry_that_its_parent_is_making():
    def make():
        if not (child := os.fork()):
            signal.alarm(10)
            os._exit(cache.remembered(("key",), lambda: b"child") != b"child")
        return b"%d" % os.waitpid(child, 0)[1]

    with warnings.catch_warnings(action="ignore"):  # of forking beside other tests' threads
        assert cache.remembered(("key",), make) == b"0"
