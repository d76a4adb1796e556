"""Runs the same command in several processes that share one port, so that calls use every core."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import tempfile
from dataclasses import dataclass

from prometheus_client import multiprocess

from antiphon.conversation.history import new_id

VARIABLE, METRICS_VARIABLE = "ANTIPHON_WORKER", "PROMETHEUS_MULTIPROC_DIR"
STARTING_S = 30  # a worker that gives up this soon after the server's start would only do so again
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Worker:
    machine: str
    index: int


def this_worker() -> Worker | None:
    machine, _, index = os.environ.get(VARIABLE, "").partition(":")
    return Worker(machine, int(index)) if index else None


async def supervise(count: int) -> int:
    """Until a signal, which is passed on. Returns the exit status."""
    loop, machine = asyncio.get_running_loop(), new_id("machine")
    running: set[asyncio.subprocess.Process] = set()
    stopping, began = asyncio.Event(), loop.time()

    def stop(number: int = signal.SIGTERM) -> None:
        stopping.set()
        for process in running:
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(number)

    async def keep_running(index: int, metrics: str) -> bool:
        while not stopping.is_set():
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                *sys.orig_argv[1:],
                env=os.environ | {VARIABLE: f"{machine}:{index}", METRICS_VARIABLE: metrics},
                stdin=asyncio.subprocess.PIPE,  # closes if this process is killed
                start_new_session=True,  # or a terminal's Ctrl-C would reach it twice
            )
            running.add(process)
            if stopping.is_set():
                process.terminate()
            status = await process.wait()
            running.remove(process)
            multiprocess.mark_process_dead(process.pid, metrics)
            if stopping.is_set():
                break
            if status > 0 and loop.time() < began + STARTING_S:
                stop()
                return False
            log.error("Worker %d ended with status %d, and is being started again", index, status)
            await asyncio.sleep(1)
        return True

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop, number)
    with tempfile.TemporaryDirectory() as metrics:
        return int(not all(await asyncio.gather(*(keep_running(index, metrics) for index in range(count)))))
