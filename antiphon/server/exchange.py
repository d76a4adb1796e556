"""Admits calls up to the limits, and sees each one's slot and time accounted for however it ends."""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import replace
from functools import partial
from http import HTTPStatus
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
from antiphon.server.books.limits import Limits, Quota
from antiphon.server.books.meter import Meter
from antiphon.server.call.options import Options
from antiphon.server.call.reply import record_apology
from antiphon.server.call.session import Session
from antiphon.server.cluster.node import HANDOVER, Elsewhere, Node
from antiphon.server.slot import Slot
from antiphon.server.store import contents, seats
from antiphon.server.store.database import Database, now_ms
from antiphon.server.store.ledger import Row
from antiphon.server.store.tab import Tab
from antiphon.settings import Settings

HANDOVER_S = 2.5  # for the node that has a call to say whether it keeps it
log = logging.getLogger(__name__)


class Exchange:
    def __init__(self, settings: Settings, agents: Mapping[str, Agent], database: Database, node: Node) -> None:
        self.settings, self.agents, self.database, self.node = settings, agents, database, node
        self.keeper = Keeper(database, settings, node)
        self.models: Models | None = None
        self.draining = False
        self.keeper.on_superseded = self._supersede
        self.slots: dict[str, Slot] = {}
        self.observers: list[Callable[[Slot, Event], None]] = []
        self.on_refusal: Callable[[ClientError], None] = lambda error: None
        self._background: set[asyncio.Task[None]] = set()

    async def open_with(self, models: Models) -> None:
        await self.warm(models)
        for voice in models.voices.values():
            await record_apology(voice)
        self.models = models

    async def warm(self, models: Models) -> None:
        """Cache the agents' prompts, so that the first turn is as quick as any other."""
        due_in(0)
        sessions = [Session(Call("warm-up"), models, self.settings, agent, Options()) for agent in self.agents.values()]
        for session in reversed(sessions):
            await session.desk.warm_router()
            await session.memory.tidy()
        due_in(math.inf)

    async def admit(
        self, tenant: str, agent: str | None, options: Options, setup: Row | None = None, parent: str | None = None
    ) -> Slot:
        """A name that is none of the tenant's agents gets its first. With a `setup`, the call can be forked."""
        allowed, store = self.settings.agents_of(tenant), self.settings.store
        if setup is not None and not store.keep_days:
            raise ClientError("session_storage_failed", "This server keeps nothing of calls (store.keep_days).")
        agent = agent if agent and agent in allowed else allowed[0]
        call = Call(new_id("sess"), tenant, options.caller_id, agent, options.dialled)
        records_audio = store.record_audio == "always" or (store.record_audio == "on_request" and setup is not None)
        try:
            quotas = [quota for _, quota in self._quotas(tenant)]
            slot = self._seat(call, options, records_audio, quotas)
            await self.keeper.open(slot.account, setup, parent, quotas)
        except BaseException as error:
            if isinstance(error, ClientError):
                self.on_refusal(error)
            if call.id in self.slots:
                self.slots[call.id].session.close("connection_lost")
            raise
        for slots, quota in self._quotas(tenant):
            for idle in [one for one in slots if one.gives_way][: max(0, len(slots) - quota.most)]:
                idle.give_up()
        return slot

    async def resume(self, tenant: str, handle: str, options: Options) -> Slot:
        """The call itself while a node holds it, and after that a new one with its history."""
        if any(account.retired and account.handle == handle for account in self.keeper.accounts.values()):
            raise contents.unknown_handle()  # the store has yet to hear of it
        if not (slot := self._holding(tenant, handle)):
            if self.draining:
                raise _not_ready()
            await self._ask_for(tenant, handle)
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
                slot.session.desk.board.inherited_keys = past.unfinished_keys
                return slot
        if self.draining and slot.can_move:  # the next node that it tries will be handed the call
            raise _not_ready()
        if slot.gives_way:  # another node may have used its place
            await self.keeper.seat_again(slot.account, [quota for _, quota in self._quotas(tenant)])
        slot.session.configure(options)
        return slot

    async def hand_over(self, handle: str) -> bool:
        """Another node has a client for this handle. Returns whether it is to carry on from the store."""
        slot = next((slot for slot in self.slots.values() if slot.account.handle == handle), None)
        if slot and not (self.draining and slot.can_move):
            return False
        if slot:
            slot.session.close("connection_lost", "shutdown")
        for account in [account for account in self.keeper.accounts.values() if account.handle == handle]:
            await self.keeper.saved(account)
        return True

    async def find(self, call_id: str, tenant: str | None) -> Slot:
        if not (slot := self.slots.get(call_id)):
            for url in await self.database.read(seats.nodes, tenant, call_id) - {self.node.url}:
                raise Elsewhere(url)
        if not slot or tenant not in (None, slot.session.call.tenant):
            raise ClientError("session_not_found", "There is no such call in progress.", 404)
        return slot

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Work that outlives its request, and that shutdown waits for."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def is_full(self) -> bool:
        elsewhere = await self.database.read(seats.taken, list(self.keeper.accounts), machine=self.node.machine)
        return elsewhere + sum(not slot.gives_way for slot in self.slots.values()) >= self.settings.max_calls

    async def close(self, forced: Callable[[], bool] = lambda: False) -> None:
        """Calls get the notice to finish in, or to move to another node."""
        self.draining, loop = True, asyncio.get_running_loop()
        for slot in self.slots.values():
            slot.session.emit(Ending(self.settings.shutdown_notice_s, "shutdown"))
        until = loop.time() + self.settings.shutdown_notice_s
        while loop.time() < until and not forced() and not all(slot.gives_way for slot in self.slots.values()):
            await asyncio.sleep(0.05)
        for slot in list(self.slots.values()):
            slot.session.close("expired", "shutdown", "The server is shutting down.")
        if self._background:
            await asyncio.wait(self._background, timeout=self.settings.reasoner.finish_within_s + 5)
        await self.keeper.finish()

    def _supersede(self, call_id: str) -> None:
        if slot := self.slots.get(call_id):
            slot.session.close("connection_lost")

    def _holding(self, tenant: str, handle: str) -> Slot | None:
        slots = (slot for slot in self.slots.values() if slot.session.call.tenant == tenant)
        return next((slot for slot in slots if slot.account.handle == handle), None)

    async def _ask_for(self, tenant: str, handle: str) -> None:
        """Raises if the node that has the call keeps it."""
        for seat in await self.database.read(seats.with_handle, handle, tenant):
            if seat.call_id in self.keeper.accounts:
                continue
            answer = None
            if seat.node not in (None, self.node.url):
                answer = await self.node.request("POST", seat.node + HANDOVER, HANDOVER_S, content=handle)
            if not answer:
                await self.keeper.take_over(seat.call_id)
            elif answer.status_code == HTTPStatus.CONFLICT:
                raise Elsewhere(seat.node)

    def _quotas(self, tenant: str) -> Iterator[tuple[list[Slot], Quota]]:
        def quota(slots: list[Slot], most: int, refusal: ClientError, **scope: str) -> tuple[list[Slot], Quota]:
            return slots, Quota(scope, most, sum(not slot.gives_way for slot in slots), refusal)

        if (most := self.settings.tenant(tenant).max_calls) is not None:
            own = [slot for slot in self.slots.values() if slot.session.call.tenant == tenant]
            refusal = ClientError("too_many_calls", f"This tenant is at its limit of {most} calls.", 429)
            yield quota(own, most, refusal, tenant=tenant)
        most = self.settings.max_calls
        refusal = ClientError("server_full", f"The server is at its limit of {most} calls. Try again shortly.", 503)
        yield quota(list(self.slots.values()), most, refusal, machine=self.node.machine)

    def _seat(self, call: Call, options: Options, records_audio: bool, quotas: list[Quota]) -> Slot:
        settings = self.settings
        if not self.models or self.draining:
            raise _not_ready()
        if not all(service.healthy for service in self.models.vital):
            raise ClientError("models_unavailable", "A model server is not answering. Try again shortly.", 503)
        for quota in quotas:
            if quota.taken_here >= quota.most:
                raise quota.refusal
        session = Session(call, self.models, settings, self.agents[call.agent], options)
        tab = Tab(call.id, call.tenant, call.agent, now_ms(), settings.billing.rate(call.tenant, call.agent))
        journal = Journal(session, records_audio) if settings.store.keep_days else None
        account = Account(Meter(tab, session.desk.board.spans), journal, Limits(session))
        session.desk.board.before_side_effect = partial(self.keeper.saved, account)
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
        await slot.session.desk.jobs.close(self.settings.reasoner.finish_within_s)
        slot.account.ended = reason
        self.keeper.hurry()
        if (tab := slot.meter.tab).spans:
            facts = {"call": tab.id, "tenant": tab.tenant, "agent": tab.agent, "occupied_ms": tab.occupied_ms}
            log.info("Call ended", extra={"facts": facts | {"reason": reason}})


def _not_ready() -> ClientError:
    return ClientError("not_ready", "The server is starting or stopping. Try again shortly.", 503)
