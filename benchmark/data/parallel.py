"""Mapping over a stream on every core, with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


def cores() -> int:
    """The cores that this process may use, within a container's or a scheduler's limit."""
    from joblib import cpu_count

    return cpu_count()


def parallel_map(function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    """`map`, in order, reading only a little ahead.

    Threads will do, since decoding, inflating and hashing release the interpreter's lock. joblib's
    generator will not: it runs ahead of a slow reader, and would hold a whole data set in memory.
    """
    workers = cores()
    pending: deque[Future[Output]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
