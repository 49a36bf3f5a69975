"""Running jobs in other processes, one for each of the machine's cores.

loky does the same job, but its workers import everything again, print tracebacks at an early
Ctrl-C, and outlive a parent that is killed.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

Job = TypeVar("Job")
JobResult = TypeVar("JobResult")

_MOST_WORKERS = 16
"""The workers are limited in number, since each may come to hold a copy of the input."""

_work: Callable[[Any], Any]


def cores() -> int:
    """Return how many workers this process has cores for."""
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(usable or 1, _MOST_WORKERS)


@contextmanager
def spread(
    work: Callable[[Job], JobResult], jobs: Sequence[Job], workers: int
) -> Iterator[Iterator[tuple[Job, JobResult]]]:
    """Start the jobs, and give an iterator over each job and its result, as they finish.

    An exception in the `with` block stops the unfinished jobs. Everything must be picklable, and
    `work` is sent once to each process. With fewer than two workers, or if processes cannot start
    or are killed, the jobs run in this one.
    """
    workers = min(workers, len(jobs))
    futures: dict[Future[JobResult], int] = {}
    with ExitStack() as stack:
        if workers > 1:
            with suppress(OSError, NotImplementedError, BrokenExecutor):
                pool = stack.enter_context(_pool(work, workers))
                with _interrupts_held():
                    futures = {pool.submit(_run, job): at for at, job in enumerate(jobs)}
        yield _results(work, jobs, futures)


def _results(
    work: Callable[[Job], JobResult], jobs: Sequence[Job], futures: dict[Future[JobResult], int]
) -> Iterator[tuple[Job, JobResult]]:
    left = dict(enumerate(jobs))
    with suppress(BrokenExecutor):
        for future in as_completed(futures):
            result = future.result()
            yield left.pop(futures[future]), result
    yield from ((job, work(job)) for job in left.values())


@contextmanager
def _pool(work: Callable[[Job], JobResult], workers: int) -> Iterator[ProcessPoolExecutor]:
    # A fork shares all that is loaded, but is safe only on Linux, and with no other thread.
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    method = multiprocessing.get_context("fork" if can_fork else "spawn")
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, method, _start, (work,))
    try:
        yield pool
    except BaseException:
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        raise
    finally:
        pool.shutdown()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Hold back Ctrl-C. New processes inherit that, so it cannot reach one that is starting."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it too, and ends this process.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(job: Any) -> Any:
    return _work(job)
