"""Equal expressions are one object, in every thread, and none outlives its last use."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

from inbounds.indexing import variable


def digits(k):
    return (variable("interned") * 3 + k % 7) // 5 % 11


def test_an_unused_expression_is_freed_with_its_parts():
    expr = digits(1)
    parts = [weakref.ref(each) for each in (expr, expr.as_atom.numerator)]
    del expr
    for _ in range(3):  # a level at a time
        gc.collect()
    assert [part() for part in parts] == [None, None]


def test_threads_agree_while_expressions_come_and_go():
    def build(start):
        return all(digits(k) is digits(k + 7) for k in range(start, start + 3000))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(build, range(4)))
    finally:
        sys.setswitchinterval(interval)
