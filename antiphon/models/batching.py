"""One model step for the requests of many calls. Nothing waits for company: a batch is what queued during the last."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from antiphon.models.processor import Processor, time_left


@dataclass(eq=False)
class _Job[T, R]:
    item: T
    deadline: float
    answer: Future[R] = field(default_factory=Future)


class Batched[T, R]:
    def __init__(self, work: Callable[[Sequence[T]], Sequence[R]], processor: Processor, most: int) -> None:
        """The processor must have one thread."""
        self._work, self._processor, self._most = work, processor, most
        self._jobs: list[_Job[T, R]] = []

    async def __call__(self, item: T) -> R:
        self._jobs.append(job := _Job[T, R](item, time.monotonic() + time_left()))
        step = asyncio.create_task(self._processor.run(partial(self._step, job)))
        try:
            return await asyncio.wrap_future(job.answer)
        finally:
            step.cancel()
            self._jobs.remove(job)

    def _step(self, first: _Job[T, R]) -> None:
        if first.answer.done():
            return
        others = [job for job in self._jobs.copy() if job is not first and not job.answer.done()]
        chosen = [first, *sorted(others, key=lambda job: job.deadline)][: self._most]
        if not (jobs := [job for job in chosen if job.answer.set_running_or_notify_cancel()]):
            return
        try:
            answers = list(zip(jobs, self._work([job.item for job in jobs]), strict=True))
        except Exception as error:
            for job in jobs:
                job.answer.set_exception(error)
        else:
            for job, answer in answers:
                job.answer.set_result(answer)
