"""Measures how long one call is occupied: while its caller is connected or one of its tasks runs."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace

from antiphon.server.store.tab import Tab, union

RECENT_S = 2  # a silent caller's pongs and reports come about a second apart


class Meter:
    def __init__(self, tab: Tab, work: Callable[[], Iterable[tuple[float, float]]]) -> None:
        """`work` gives when each task ran, on the event loop's clock."""
        self.connected = False
        self._tab, self._work = tab, work
        self._loop = asyncio.get_running_loop()
        self._started = self._loop.time()
        self._visits: list[tuple[float, float]] = []  # from each connection to its last sign of life

    @property
    def tab(self) -> Tab:
        spans = [(self._ms(start), self._ms(end)) for start, end in (*self._visits, *self._work())]
        return replace(self._tab, spans=union(spans))

    @property
    def began(self) -> float | None:
        return self._visits[0][0] if self._visits else None

    @property
    def silent_s(self) -> float:
        return self._loop.time() - self._visits[-1][1]

    def connect(self) -> None:
        self.connected = True
        self._visits.append((self._loop.time(), self._loop.time()))

    def alive(self, ago_s: float = 0) -> None:
        """A sign of the caller. One who vanishes is billed to their last."""
        if self.connected:
            start, last = self._visits[-1]
            self._visits[-1] = (start, max(last, self._loop.time() - ago_s))

    def disconnect(self, just_now: bool = False) -> None:
        if just_now and self.connected and self.silent_s < RECENT_S:
            self.alive()
        self.connected = False

    def _ms(self, moment: float) -> int:
        return round((moment - self._started) * 1000)
