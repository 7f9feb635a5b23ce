"""Mapping a function over a stream of items concurrently, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import pyarrow as pa

# One more than the core count, as one thread often waits for I/O. More than five contend for the
# GIL.
THREAD_COUNT = min((os.cpu_count() or 1) + 1, 5)


class Executor(Protocol):
    """A concurrent `map` that yields results in the order of the items."""

    def __call__[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]: ...


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Apply `function` to each of `items` in a thread pool, and yield the results in order.

    At most THREAD_COUNT further calls are pending while a result is awaited. An exception, or
    closing the iterator, cancels those that have not started.
    """
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        yield from pool.map(function, items, buffersize=THREAD_COUNT)


def map_in_order[T, R](
    submit: Callable[..., Any], buffer_size: int, function: Callable[[T], R], items: Iterable[T]
) -> Iterator[R]:
    """Apply `function` to each of `items` through an executor's `submit`, and yield results in
    order.

    At most `buffer_size` further calls are pending while a result is awaited. This is for Dask,
    whose executor's `map` has no `buffersize`.
    """
    futures: deque[Any] = deque()
    for item in items:
        futures.append(submit(function, item))
        if len(futures) > buffer_size:
            yield futures.popleft().result()
    while futures:
        yield futures.popleft().result()


def release_memory() -> None:
    """Return the unused memory in Arrow's pools to the operating system.

    The pools retain what threads have freed, which can be hundreds of MB that NumPy cannot reuse.
    """
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()
