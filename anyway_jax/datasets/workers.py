"""Spreading work over the cores, with a bounded amount in flight."""

import collections
import concurrent.futures
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def parallel_map(
    function: Callable[[Task], Result], tasks: Iterable[Task], *, processes: bool
) -> Generator[Result, None, None]:
    """Yields `function(task)` in order, and takes tasks only as fast as results are taken.

    Args:
        function: The work. For processes, it and the tasks must be picklable.
        tasks: Read from the calling thread.
        processes: Threads start at once, but small images keep them waiting for Python's lock.
            Processes take a moment to start, and then use every core.
    """
    # loky neither forks, which JAX's threads forbid, nor runs the user's script again.
    from joblib.externals import loky

    cores = loky.cpu_count()
    if cores == 1:
        yield from map(function, tasks)
        return
    pool: concurrent.futures.Executor = (
        loky.ProcessPoolExecutor(cores, initializer=_follow, initargs=(os.getpid(),), timeout=60)
        if processes
        else concurrent.futures.ThreadPoolExecutor(cores)
    )
    pending: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
    with pool:
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _follow(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and ends this worker when the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
