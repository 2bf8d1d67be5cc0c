"""Times functions of one process against each other."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

Run = Callable[[], Any]

_LEAST_ROUNDS = 3
_TURN_SECONDS = 0.005


def time_in_turns(runs: Sequence[Run], seconds: float) -> list[float]:
    """The median time of each. Each runs on the calling thread alone, whose CPU time counts.

    They take short turns in rotating order, so that a drift in the machine's speed falls on all
    alike. A turn of several runs drops its first, which found the caches cold.
    """
    samples: list[list[float]] = [[] for _ in runs]
    turns = list(zip(runs, samples, strict=True))
    end = time.thread_time() + seconds
    rounds = 0
    while rounds < _LEAST_ROUNDS or time.thread_time() < end:
        for run, taken in turns:
            times: list[float] = []
            while sum(times) < _TURN_SECONDS:
                start = time.thread_time()
                run()
                times.append(time.thread_time() - start)
            taken += times[1:] or times
        turns.append(turns.pop(0))
        rounds += 1
    return [statistics.median(taken) for taken in samples]
