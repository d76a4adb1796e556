"""Admits calls up to the limits, and sees each one's slot and time accounted for however it ends."""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from antiphon.conversation.events import Closed, Ending, Event
from antiphon.conversation.history import new_id
from antiphon.delegation.agent import Agent
from antiphon.delegation.task import Call
from antiphon.errors import ClientError
from antiphon.models.processor import due_in
from antiphon.models.protocols import Models
from antiphon.server.books.journal import Journal
from antiphon.server.books.keeper import Account, Keeper
from antiphon.server.books.limits import Limits
from antiphon.server.books.meter import Meter
from antiphon.server.call.options import Options
from antiphon.server.call.session import Session
from antiphon.server.slot import Slot
from antiphon.server.store import contents
from antiphon.server.store.database import Database, now_ms
from antiphon.server.store.ledger import Row
from antiphon.server.store.tab import Tab
from antiphon.settings import Settings

log = logging.getLogger(__name__)


class Exchange:
    def __init__(self, settings: Settings, agents: Mapping[str, Agent], database: Database) -> None:
        self.settings, self.agents, self.database = settings, agents, database
        self.keeper = Keeper(database, settings)
        self.models: Models | None = None
        self.slots: dict[str, Slot] = {}
        self.observers: list[Callable[[Slot, Event], None]] = []
        self.on_refusal: Callable[[ClientError], None] = lambda error: None
        self._background: set[asyncio.Task[None]] = set()

    async def open_with(self, models: Models) -> None:
        """Cache the agents' prompts, so that the first turn is as quick as any other, then take calls."""
        due_in(0)
        sessions = [Session(Call("warm-up"), models, self.settings, agent, Options()) for agent in self.agents.values()]
        for session in reversed(sessions):
            await session.memory.tidy()
        due_in(math.inf)
        self.models = models
        for session in sessions:  # few turns need this, and it is done before a caller has said their first
            self.spawn(session.desk.warm_router())

    async def admit(
        self, tenant: str, agent: str | None, options: Options, setup: Row | None = None, parent: str | None = None
    ) -> Slot:
        """A name that is none of the tenant's agents gets its first. With a `setup`, the call can be forked."""
        allowed, store = self.settings.agents_of(tenant), self.settings.store
        if setup is not None and not store.keep_days:
            raise ClientError("session_storage_failed", "This server keeps nothing of calls (store.keep_days).")
        call = Call(new_id("sess"), tenant, options.caller_id, agent if agent and agent in allowed else allowed[0])
        records_audio = store.record_audio == "always" or (store.record_audio == "on_request" and setup is not None)
        try:
            slot = self._seat(call, options, records_audio)
            await self.keeper.open(slot.account, setup, parent)
        except BaseException as error:
            if isinstance(error, ClientError):
                self.on_refusal(error)
            if call.id in self.slots:
                self.slots[call.id].session.close("connection_lost")
            raise
        for slots, most, _ in self._quotas(tenant):
            for idle in [one for one in slots if one.gives_way][: max(0, len(slots) - most)]:
                idle.give_up()
        return slot

    async def resume(self, tenant: str, handle: str, options: Options) -> Slot:
        """The call itself while this server holds it, and after that a new one with its history."""
        if any(account.retired and account.handle == handle for account in self.keeper.accounts.values()):
            raise contents.unknown_handle()  # the store has yet to hear of it
        if not (slot := self._holding(tenant, handle)):
            past = await self.database.read(contents.resumable, handle, tenant)
            if not (slot := self._holding(tenant, handle)):
                slot = await self.admit(
                    tenant, past.agent, replace(options, history=past.history), past.setup, past.call_id
                )
                if twin := self._holding(tenant, handle):
                    slot.session.close("connection_lost")
                    return twin
                slot.account.handle = handle
                slot.session.desk.board.announcements += past.untold
                return slot
        slot.session.configure(options)
        return slot

    def find(self, call_id: str, tenant: str | None) -> Slot:
        slot = self.slots.get(call_id)
        if not slot or tenant not in (None, slot.session.call.tenant):
            raise ClientError("session_not_found", "There is no such call in progress.", 404)
        return slot

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Work that outlives its request, and that shutdown waits for."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def close(self) -> None:
        self.models = None
        if connected := [slot for slot in self.slots.values() if not slot.held]:
            for slot in connected:
                slot.session.emit(Ending(self.settings.shutdown_notice_s, "shutdown"))
            endings = [asyncio.create_task(slot.ended.wait()) for slot in connected]
            await asyncio.wait(endings, timeout=self.settings.shutdown_notice_s)
        for slot in list(self.slots.values()):
            slot.session.close("expired", "shutdown", "The server is shutting down.")
        if self._background:
            await asyncio.wait(self._background, timeout=self.settings.reasoner.finish_within_s + 5)
        await self.keeper.finish()

    def _holding(self, tenant: str, handle: str) -> Slot | None:
        slots = (slot for slot in self.slots.values() if slot.session.call.tenant == tenant)
        return next((slot for slot in slots if slot.account.handle == handle), None)

    def _quotas(self, tenant: str) -> Iterator[tuple[list[Slot], int, ClientError]]:
        if (most := self.settings.tenant(tenant).max_calls) is not None:
            own = [slot for slot in self.slots.values() if slot.session.call.tenant == tenant]
            yield own, most, ClientError("too_many_calls", f"This tenant is at its limit of {most} calls.", 429)
        most = self.settings.max_calls
        yield (
            list(self.slots.values()),
            most,
            ClientError("server_full", f"The server is at its limit of {most} calls.", 503),
        )

    def _seat(self, call: Call, options: Options, records_audio: bool) -> Slot:
        settings = self.settings
        if not self.models:
            raise ClientError("not_ready", "The server is starting or stopping. Try again shortly.", 503)
        for slots, most, refusal in self._quotas(call.tenant):
            if sum(not slot.gives_way for slot in slots) >= most:
                raise refusal
        session = Session(call, self.models, settings, self.agents[call.agent], options)
        tab = Tab(call.id, call.tenant, call.agent, now_ms(), settings.billing.rate(call.tenant, call.agent))
        journal = Journal(session, records_audio) if settings.store.keep_days else None
        account = Account(Meter(tab, session.desk.board.spans), journal, Limits(session))
        slot = self.slots[call.id] = Slot(session, account, self.keeper.hurry)
        session.listeners.append(partial(self._observe, slot))
        return slot

    def _observe(self, slot: Slot, event: Event) -> None:
        for observer in self.observers:
            observer(slot, event)
        if isinstance(event, Closed):
            del self.slots[slot.session.call.id]
            self.spawn(self._wind_up(slot, event.why or event.reason))

    async def _wind_up(self, slot: Slot, reason: str) -> None:
        await slot.session.desk.close(self.settings.reasoner.finish_within_s)
        slot.account.ended = reason
        self.keeper.hurry()
        if (tab := slot.meter.tab).spans:
            facts = {"call": tab.id, "tenant": tab.tenant, "agent": tab.agent, "occupied_ms": tab.occupied_ms}
            log.info("Call ended", extra={"facts": facts | {"reason": reason}})
