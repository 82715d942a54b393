"""Runs a call in a fresh copy of this process, so that caches are cold and a peer can be stopped."""

from __future__ import annotations

import gc
import multiprocessing
import time
from collections.abc import Callable
from typing import Any

LIMIT_SECONDS = 1.0


def timed(prepare: Callable[[], Callable[[], Any]], warm_up: Callable[[], object]) -> tuple[float, Any]:
    """The seconds that the prepared call takes, and its answer; or the limit and None.

    `warm_up` runs the same code on other input, as a copied process pays for each page it first writes.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run() -> None:
        gc.freeze()
        warm_up()
        call = prepare()
        sender.send(None)
        start = time.perf_counter()
        answer = call()
        sender.send((time.perf_counter() - start, answer))

    process = context.Process(target=run)
    process.start()
    sender.close()
    receiver.recv()
    outcome: tuple[float, Any] = receiver.recv() if receiver.poll(LIMIT_SECONDS) else (LIMIT_SECONDS, None)
    process.kill()
    process.join()
    return outcome
