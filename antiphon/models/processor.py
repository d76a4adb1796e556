"""Who gets the processor next: one thread runs every model step, earliest deadline first.

A step uses all cores, so two at once would only slow each other. A task states how urgent its steps
are with `due_in`, and the tasks that it starts inherit that.
"""

import asyncio
import atexit
import contextlib
import heapq
import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Any

# How long the asker of an urgent step has to ask for its next one before lesser work starts.
FOLLOW_UP_S = 0.004

in_progress: set[object] = set()  # one for each step that is running, on any processor
_deadline: ContextVar[Callable[[], float]] = ContextVar("deadline", default=lambda: math.inf)
_unwanted: ContextVar[threading.Event | None] = ContextVar("unwanted", default=None)


def due_in(seconds: float) -> None:
    """Set the current task's deadline. With `math.inf` it runs only when nothing else waits."""
    deadline = time.monotonic() + seconds
    _deadline.set(lambda: deadline)


def each_due_in(seconds: float) -> None:
    """For long work. Once overdue, a single deadline would put all its steps ahead of everyone's speech."""
    _deadline.set(lambda: time.monotonic() + seconds)


def time_left() -> float:
    return _deadline.get()() - time.monotonic()


def urgent() -> bool:
    """Whether a caller is waiting for the current task."""
    return time_left() < 1


def give_up_if_unwanted() -> None:
    """For a long step to call now and then, so that a cancelled one frees the processor sooner."""
    if (unwanted := _unwanted.get()) and unwanted.is_set():
        raise InterruptedError


def _begin[T](step: Callable[[], T], unwanted: threading.Event) -> T:
    _unwanted.set(unwanted)
    in_progress.add(unwanted)
    try:
        return step()
    finally:
        in_progress.remove(unwanted)


class Processor:
    def __init__(self, threads: int = 1) -> None:
        """More `threads` are for a pool, on a machine with cores to spare."""
        self._waiting: list[tuple[float, int, Future[Any], Callable[[], Any]]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        for _ in range(threads):
            threading.Thread(target=self._work, name="models", daemon=True).start()

    async def run[T](self, step: Callable[[], T]) -> T:
        """A step whose asker is cancelled before it starts never runs."""
        future: Future[T] = Future()
        unwanted = threading.Event()
        begin: Callable[[], Any] = partial(_begin, step, unwanted)
        with self._changed:
            heapq.heappush(self._waiting, (_deadline.get()(), next(self._order), future, begin))
            self._changed.notify()
        try:
            return await asyncio.wrap_future(future)
        finally:
            unwanted.set()

    def _work(self) -> None:
        if sys.platform == "linux":  # there niceness is per thread and inherited, so media outranks every model
            with contextlib.suppress(OSError):
                os.nice(5)
        deadline, stepping = math.inf, threading.Lock()
        atexit.register(stepping.acquire)  # exiting in the middle of a native call aborts the process
        while True:
            deadline, _, future, step = self._next(deadline)
            if future.set_running_or_notify_cancel():
                try:
                    with stepping:
                        future.set_result(step())
                except Exception as error:
                    future.set_exception(error)

    def _next(self, last_deadline: float) -> tuple[float, int, Future[Any], Callable[[], Any]]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting and self._waiting[0][0] <= last_deadline + 0.1, FOLLOW_UP_S)
            self._changed.wait_for(lambda: self._waiting)
            return heapq.heappop(self._waiting)
