"""One admitted call, through each connection that its client makes to it. It costs nothing until the first."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from antiphon.conversation.events import Closed, CloseReason, Event
from antiphon.conversation.history import new_id
from antiphon.errors import ClientError
from antiphon.server.books.keeper import Account
from antiphon.server.call.session import Session

TICK_S = 0.25


class Door(Protocol):
    gone: asyncio.Event  # its connection is to be closed

    def translate(self, event: Event) -> None: ...


class Slot:
    def __init__(self, session: Session, account: Account, hurry: Callable[[], None]) -> None:
        """`hurry` has the account written now."""
        self.session, self.account, self.meter = session, account, account.meter
        self.door: Door | None = None
        self.ended = asyncio.Event()
        self._hurry, self._settings = hurry, session.settings
        self._loop = asyncio.get_running_loop()
        self._dropped_at = 0.0
        self._dropped_for: CloseReason = "connection_lost"
        session.listeners.append(self._tell)
        account.takes_a_seat = lambda: not (session.closed or self.gives_way)

    @property
    def occupied_s(self) -> int:
        return round(self.meter.tab.occupied_ms / 1000)

    @property
    def held(self) -> bool:
        """Waiting for its client to come back."""
        return not self.door and self.meter.began is not None

    @property
    def gives_way(self) -> bool:
        """To a new call that needs its place."""
        return self.held and not self._working

    @property
    def can_move(self) -> bool:
        """To another node, with nothing lost."""
        return bool(self.account.journal) and not self._working

    @property
    def _working(self) -> bool:
        return any(entry.tool.run for entry in self.session.desk.board.running)

    def make_resumable(self) -> str:
        self.account.handle = self.account.handle or new_id("handle")
        self._hurry()
        return self.account.handle

    def attach(self, door: Door) -> None:
        """A client often knows before we do that its last connection is dead."""
        if self.session.closed:
            raise ClientError("session_not_found", "That call has just ended.", 404)
        if self.door:
            self._part()
        self.door = door

    def connect(self) -> None:
        first = self.meter.began is None
        self.meter.connect()
        self._hurry()
        if first:
            if most_s := self._settings.tenant(self.session.call.tenant).max_call_s:
                self.account.limits.ends["time_limit"] = self._loop.time() + most_s
            self.session.start()
            self._loop.call_later(TICK_S, self._watch)
        else:
            self.session.resume()

    def drop(self, door: Door, reason: CloseReason) -> None:
        """That door's connection is over. The call ends with it, unless its client can resume."""
        if door is not self.door or self.session.closed:
            return
        if self.account.handle and self.meter.began is not None:
            self._dropped_for = reason
            self._part()
        else:
            self.session.close(reason)

    def give_up(self) -> None:
        """Stop holding it. Its client can still resume it from the store."""
        self.session.close(self._dropped_for)

    def door_as[T](self, kind: type[T]) -> T:
        if not isinstance(self.door, kind):
            raise ClientError("session_not_found", "That call is not connected through this protocol.", 404)
        return self.door

    def _part(self) -> None:
        assert self.door
        self.door.gone.set()
        self.door = None
        if self.meter.connected:
            self.meter.disconnect()
            self._dropped_at = self._loop.time()
            self._hurry()
            self.session.hold(self.meter.silent_s)

    def _watch(self) -> None:
        if self.ended.is_set():
            return
        self._loop.call_later(TICK_S, self._watch)
        if self.door and self.meter.connected and self.meter.silent_s >= self._settings.peer_timeout_s:
            self.drop(self.door, "connection_lost")
        elif not self.door and self._loop.time() - self._dropped_at >= self._settings.resume_within_s:
            self.give_up()
        else:
            self.account.limits.check(self.meter.connected)

    def _tell(self, event: Event) -> None:
        if self.ended.is_set():
            return
        if isinstance(event, Closed):
            self.meter.disconnect(just_now=event.reason in ("close_requested", "expired"))
            self.account.retired = event.reason == "close_requested" or event.why in self.account.limits.ends
            self.ended.set()
            if self.door:
                self.door.gone.set()
        if self.door:
            self.door.translate(event)
