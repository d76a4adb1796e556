"""Admits calls up to the limit, and sees each one's slot and time accounted for however it ends."""

import asyncio
import math
from collections.abc import Coroutine
from typing import Any, TypeVar

from antiphon.conversation.events import Closed, Ending, Event
from antiphon.conversation.history import new_id
from antiphon.delegation.agent import Agent
from antiphon.delegation.task import Call
from antiphon.errors import ClientError
from antiphon.models.processor import due_in
from antiphon.models.protocols import Models
from antiphon.server.call.options import Options
from antiphon.server.call.session import Session
from antiphon.server.meter import Meter
from antiphon.server.store.ledger import Ledger
from antiphon.settings import Settings

T = TypeVar("T")


class Slot:
    """One admitted call. It costs nothing until it is connected."""

    def __init__(self, exchange: "Exchange", session: Session) -> None:
        self.session = session
        self.meter: Meter | None = None
        self.door: object = None  # for a sideband to join
        self.ended = asyncio.Event()
        self._exchange = exchange
        session.listeners.append(self._release)

    def connect(self) -> Meter:
        exchange, session = self._exchange, self.session
        self.meter = Meter(
            session.call, exchange.ledger, exchange.settings.billing, lambda: session.desk.board.working_until
        )
        self._watch(self.meter)
        session.start()
        return self.meter

    def door_as(self, kind: type[T]) -> T:
        if not isinstance(self.door, kind):
            raise ClientError("session_not_found", "That call was made through another protocol.", 404)
        return self.door

    @property
    def occupied_s(self) -> int:
        return round(self.meter.occupied_ms / 1000) if self.meter else 0

    def _watch(self, meter: Meter) -> None:
        left_s = self._exchange.settings.peer_timeout_s - meter.silent_s
        if left_s <= 0:
            self.session.close("connection_lost")
        elif not self.ended.is_set():
            asyncio.get_running_loop().call_later(min(left_s, 1) + 0.01, self._watch, meter)

    def _release(self, event: Event) -> None:
        if not isinstance(event, Closed):
            return
        if self.meter:
            self.meter.disconnected(just_now=self.session.closed in ("close_requested", "expired"))
        self.ended.set()
        del self._exchange.slots[self.session.call.id]
        self._exchange.spawn(self._wind_up())

    async def _wind_up(self) -> None:
        await self.session.desk.close(self._exchange.settings.reasoner.finish_within_s)
        if self.meter:
            await self.meter.stop()


class Exchange:
    def __init__(self, settings: Settings, agent: Agent, ledger: Ledger) -> None:
        self.settings, self.agent, self.ledger = settings, agent, ledger
        self.models: Models | None = None
        self.slots: dict[str, Slot] = {}
        self._background: set[asyncio.Task[None]] = set()

    async def open_with(self, models: Models) -> None:
        """Cache the agent's prompts, so that the first turn is as quick as any other, then take calls."""
        session = Session(Call("warm-up"), models, self.settings, self.agent, Options())
        due_in(0)
        await session.memory.tidy()
        await session.desk.warm_router()
        due_in(math.inf)
        self.models = models

    def admit(self, tenant: str, options: Options) -> Slot:
        if not self.models:
            raise ClientError("not_ready", "The server is starting or stopping. Try again shortly.", 503)
        if len(self.slots) >= self.settings.max_calls:
            raise ClientError("server_full", f"The server is at its limit of {self.settings.max_calls} calls.", 503)
        call = Call(new_id("sess"), tenant, options.caller_id)
        slot = self.slots[call.id] = Slot(self, Session(call, self.models, self.settings, self.agent, options))
        return slot

    def find(self, call_id: str, tenant: str) -> Slot:
        slot = self.slots.get(call_id)
        if not slot or slot.session.call.tenant != tenant:
            raise ClientError("session_not_found", "There is no such call in progress.", 404)
        return slot

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Work that outlives its request, and that shutdown waits for."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def close(self) -> None:
        self.models = None
        if endings := [asyncio.create_task(slot.ended.wait()) for slot in self.slots.values()]:
            for slot in list(self.slots.values()):
                slot.session.emit(Ending(self.settings.shutdown_notice_s))
            await asyncio.wait(endings, timeout=self.settings.shutdown_notice_s)
        for slot in list(self.slots.values()):
            slot.session.close("expired")
        if self._background:
            await asyncio.wait(self._background, timeout=self.settings.reasoner.finish_within_s + 5)
