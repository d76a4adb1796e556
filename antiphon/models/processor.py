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
from typing import Any, TypeVar

T = TypeVar("T")

# How long the asker of an urgent step has to ask for its next one before lesser work starts.
FOLLOW_UP_S = 0.004

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
_unwanted: ContextVar[threading.Event | None] = ContextVar("unwanted", default=None)


def due_in(seconds: float) -> None:
    """Set the current task's deadline. With `math.inf` it runs only when nothing else waits."""
    _deadline.set(time.monotonic() + seconds)


def urgent() -> bool:
    """Whether a caller is waiting for the current task."""
    return _deadline.get() < time.monotonic() + 1


def give_up_if_unwanted() -> None:
    """For a long step to call now and then, so that a cancelled one frees the processor sooner."""
    if (unwanted := _unwanted.get()) and unwanted.is_set():
        raise InterruptedError


def _begin(step: Callable[[], T], unwanted: threading.Event) -> T:
    _unwanted.set(unwanted)
    return step()


class Processor:
    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, Future[Any], Callable[[], Any]]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._stepping = threading.Lock()
        atexit.register(self._stepping.acquire)  # exiting in the middle of a native call aborts the process
        threading.Thread(target=self._work, name="models", daemon=True).start()

    async def run(self, step: Callable[[], T]) -> T:
        """A step whose asker is cancelled before it starts never runs."""
        future: Future[T] = Future()
        unwanted = threading.Event()
        begin: Callable[[], Any] = partial(_begin, step, unwanted)
        with self._changed:
            heapq.heappush(self._waiting, (_deadline.get(), next(self._order), future, begin))
            self._changed.notify()
        try:
            return await asyncio.wrap_future(future)
        finally:
            unwanted.set()

    def _work(self) -> None:
        if sys.platform == "linux":  # there niceness is per thread and inherited, so media outranks every model
            with contextlib.suppress(OSError):
                os.nice(5)
        deadline = math.inf
        while True:
            deadline, _, future, step = self._next(deadline)
            if future.set_running_or_notify_cancel():
                try:
                    with self._stepping:
                        future.set_result(step())
                except Exception as error:
                    future.set_exception(error)

    def _next(self, last_deadline: float) -> tuple[float, int, Future[Any], Callable[[], Any]]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting and self._waiting[0][0] <= last_deadline + 0.1, FOLLOW_UP_S)
            self._changed.wait_for(lambda: self._waiting)
            return heapq.heappop(self._waiting)
