"""Holds one side of `speed.py` in a process of its own, with its own allocator settings."""

import importlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil

_side: Any = None


class SideProcess:
    """Makes `module.Side(*args)` in a new process, and calls its methods there."""

    def __init__(self, module: str, *args: Any) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.ready = self._pool.submit(_create, module, args)

    def call(self, method: str, *args: Any) -> Any:
        return self._pool.submit(_call, method, args).result()[0]

    def seconds(self, method: str, *args: Any) -> float:
        return self._pool.submit(_call, method, args).result()[1]

    def peak_memory(self) -> int:
        """The most bytes that the process has held in main memory."""
        return self._pool.submit(_peak_memory).result()

    def close(self) -> None:
        self._pool.shutdown()


def _create(module: str, args: tuple[Any, ...]) -> None:
    global _side
    _side = importlib.import_module(module).Side(*args)


def _call(method: str, args: tuple[Any, ...]) -> tuple[Any, float]:
    began = time.perf_counter()
    return getattr(_side, method)(*args), time.perf_counter() - began


def _peak_memory() -> int:
    if psutil.WINDOWS:
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
