"""Limits on calls. One that reaches its tenant's limit on length or spending ends, and its caller is told first."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass

from antiphon.conversation.announcement import Announcement
from antiphon.conversation.events import Ending, Limit
from antiphon.delegation.updates import duration
from antiphon.errors import ClientError
from antiphon.server.call.session import Session
from antiphon.server.store.tab import Tab

WARNING_S, GOODBYE_S = 30, 4  # before the end
REACHED: dict[Limit, str] = {"time_limit": "its time limit", "spend_limit": "a spending limit"}


@dataclass(frozen=True)
class Quota:
    """A limit on calls at once."""

    scope: dict[str, str]  # the tenant or the machine
    most: int
    taken_here: int
    refusal: ClientError


class Limits:
    def __init__(self, session: Session) -> None:
        self.ends: dict[Limit, float] = {"time_limit": math.inf, "spend_limit": math.inf}  # on the event loop's clock
        self._session = session
        self._warned = False
        self._goodbye_ends: float | None = None

    def check(self, connected: bool) -> None:
        now, session = asyncio.get_running_loop().time(), self._session
        limit = min(self.ends, key=self.ends.__getitem__)
        left_s, goodbye = self.ends[limit] - now, f"This call has reached {REACHED[limit]}. Goodbye."
        if self._goodbye_ends or not connected:  # there is nothing more to say, or nobody to say it to
            if now >= (self._goodbye_ends or self.ends[limit]):
                session.close("expired", limit, goodbye)
        elif left_s <= GOODBYE_S:
            self._goodbye_ends = now + GOODBYE_S
            session.emit(Ending(GOODBYE_S, limit))
            session.dismiss(goodbye, then=lambda: session.close("expired", limit, goodbye))
        elif left_s <= WARNING_S and not self._warned:
            self._warned = True
            session.emit(Ending(round(left_s), limit))
            if session.options.converses and left_s > 3 * GOODBYE_S:
                warning = f"This call will reach {REACHED[limit]} in about {duration(round(left_s / 5) * 5)}."
                session.desk.board.announcements.append(Announcement(warning, fleeting=True))


def affordable_s(tabs: Sequence[Tab], micros_left: float) -> list[float]:
    """How long each of a tenant's calls can go on, if they all do."""
    per_second = sum(float(tab.rate.price_per_minute) for tab in tabs) * 1e6 / 60
    shared_s = max(0, micros_left) / (per_second or 1)
    return [
        shared_s // tab.rate.increment_s * tab.rate.increment_s + (tab.billed_ms - tab.occupied_ms) / 1000
        if tab.rate.price_per_minute
        else math.inf
        for tab in tabs
    ]
