"""Starts the process afresh when a model's native code, or the event loop, stops for good.

Neither can be cancelled, and every call depends on both. The ledger and clients take it as they would a crash.
"""

import asyncio
import contextlib
import faulthandler
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator

from antiphon.models import processor

STUCK_S = 45
log = logging.getLogger(__name__)


@contextlib.contextmanager
def watching(stopping: Callable[[], bool]) -> Iterator[None]:
    loop, done = asyncio.get_running_loop(), threading.Event()
    threading.Thread(target=_watch, args=(loop, done, stopping), name="watchdog", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(loop: asyncio.AbstractEventLoop, done: threading.Event, stopping: Callable[[], bool]) -> None:
    ages: dict[object, int] = {}  # in looks, not by the clock: a machine that was suspended is not stuck
    answered = threading.Event()
    while not done.wait(1):
        if answered.is_set():
            answered = threading.Event()
        loop.call_soon_threadsafe(answered.set)
        ages = {work: ages.get(work, 0) + 1 for work in (answered, *processor.in_progress.copy())}
        if max(ages.values()) > STUCK_S:
            what = "The event loop" if ages[answered] > STUCK_S else "A model"
            log.critical("%s has been stuck for %d s, so every call is being dropped", what, STUCK_S)
            faulthandler.dump_traceback()
            if stopping():
                os._exit(1)
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
