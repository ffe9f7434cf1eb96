"""Threaded work that streams."""

import collections
import contextlib
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map[Input, Result](
    function: Callable[[Input], Result], items: Iterable[Input], threads: int
) -> Iterator[Result]:
    """Like `Executor.map`, but reads only a little ahead, so memory does not grow with the number of items."""
    with contextlib.closing(ordered_futures(function, items, threads)) as futures:
        for future in futures:
            yield future.result()


def ordered_futures[Input, Result](
    function: Callable[[Input], Result], items: Iterable[Input], threads: int
) -> Generator[Future[Result]]:
    """For a caller who carries on past an item's error. Read each result before asking for the next future."""
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for future in _submitted(pool, function, items):
            pending.append(future)
            if len(pending) > threads:
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    finally:
        pool.shutdown(cancel_futures=True)


def _submitted[Input, Result](
    pool: ThreadPoolExecutor, function: Callable[[Input], Result], items: Iterable[Input]
) -> Iterator[Future[Result]]:
    """An error from `items` takes its turn, after the results of the items before it."""
    try:
        for item in items:
            yield pool.submit(function, item)
    except Exception as error:
        failed: Future[Result] = Future()
        failed.set_exception(error)
        yield failed
