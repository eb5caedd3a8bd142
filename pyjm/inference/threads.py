"""Work on several chains or subjects at once. Compiled programs and NumPy release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def in_threads(function: Callable[..., T], items: Iterable) -> list[T]:
    """``map``, with as many at once as there are cores. An overflow is the caller's to find."""
    pool, quiet = ThreadPoolExecutor(os.cpu_count()), np.errstate(all="ignore")(function)
    try:
        runs = [pool.submit(quiet, item) for item in items]
        for run in runs:
            while wait([run], timeout=0.2).not_done:
                pass  # on Windows, Ctrl-C is not heard during a wait with no timeout
            run.result()
        return [run.result() for run in runs]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def for_each_subject(function: Callable[[int], T], size: int) -> list[T]:
    """The first goes alone, and compiles what all of them use."""
    with np.errstate(all="ignore"):
        return [function(0), *in_threads(function, range(1, size))]
