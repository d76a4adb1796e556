"""Writes every call's time and content twice a second. While the database is down, they wait in memory."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection

from antiphon.errors import ClientError
from antiphon.server.books.journal import Journal
from antiphon.server.books.limits import GOODBYE_S, Limits, Quota, affordable_s
from antiphon.server.books.meter import Meter
from antiphon.server.cluster.node import Node
from antiphon.server.store import contents, ledger, outbox, passes, reports, seats
from antiphon.server.store.database import Database, StoreDown, digest
from antiphon.server.store.ledger import Row
from antiphon.server.store.tab import Tab, micros, rounded_up
from antiphon.settings import Settings

HEARTBEAT_S = 0.5
SWEEP_S = 5.0  # without a heartbeat, after which another server's call is taken to have died with it
LAST_TRY_S = 10  # at shutdown
SAVE_S = 1  # for content that something is waiting on
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Account:
    meter: Meter
    journal: Journal | None
    limits: Limits
    handle: str | None = None  # what its client can resume it with
    retired: bool = False  # it was meant to end, so its handle is void
    ended: str | None = None  # how, once nothing of it runs any more
    opening: bool = True  # a heartbeat meanwhile could deadlock with its admission, or take a seat that it is refused
    announced: bool = False
    settled: bool = False
    written_retired: bool | None = None  # as the store has its handle
    takes_a_seat: Callable[[], bool] = lambda: True
    saves: list[asyncio.Event] = field(default_factory=list)  # each is set once the content so far is written


@dataclass(frozen=True)
class _Snapshot:
    tab: Tab
    seat: Row
    starts: bool
    ended: str | None


class Keeper:
    def __init__(self, database: Database, settings: Settings, node: Node) -> None:
        self.accounts: dict[str, Account] = {}
        self.on_heartbeat: Callable[[], None] = lambda: None
        self.on_superseded: Callable[[str], None] = lambda call_id: None
        self._database, self._settings, self._node = database, settings, node
        self._time_due, self._content_due = asyncio.Event(), asyncio.Event()

    async def open(self, account: Account, setup: Row | None, parent: str | None, quotas: Sequence[Quota]) -> None:
        """Raises if the call cannot be recorded or paid for, or if other nodes' calls leave no room for it."""
        tab = account.meter.tab
        self.accounts[tab.id] = account
        sit = partial(_sit, self._seat(account, tab), quotas, list(self.accounts))
        try:
            await self._database.write(self._open, tab, sit, setup, parent)
        finally:
            account.opening = False

    async def seat_again(self, account: Account, quotas: Sequence[Quota]) -> None:
        seat = self._seat(account, account.meter.tab) | {"taken": True}
        await self._database.write(partial(_sit, seat, quotas, list(self.accounts)))

    async def saved(self, account: Account) -> None:
        """Returns once another node could resume the call as it stands, or the database has had its chance."""
        if account.handle and account.journal and account in self.accounts.values():
            account.saves.append(done := asyncio.Event())
            self.hurry()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SAVE_S):
                    await done.wait()

    async def take_over(self, call_id: str) -> None:
        """Settles a call whose node does not answer, so that its seat is free for its successor."""
        await self._database.write(self._recover, call_id, None)

    def hurry(self) -> None:
        self._time_due.set()
        self._content_due.set()

    async def keep_time(self) -> None:
        await _repeated(self._write_time, self._time_due)

    async def keep_content(self) -> None:
        """Apart from the time, so that it never holds up a bill."""
        await _repeated(self._write_content, self._content_due)

    async def sweep(self) -> None:
        """Settles the calls of dead servers, and deletes content that is past its time."""
        database, seen = self._database, dict[str, int]()
        while True:
            try:
                before, seen = seen, await database.read(ledger.beats)
                for call_id, beat in before.items() & seen.items():
                    if call_id not in self.accounts:
                        await database.write(self._recover, call_id, beat)
                await database.write(passes.expire)
                await contents.expire(database, self._settings.store.keep_days)
            except StoreDown:
                seen = {}  # nobody else could write either
            await asyncio.sleep(SWEEP_S)

    async def finish(self) -> None:
        """Waits for the last calls to be written."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LAST_TRY_S):
                while self.accounts:
                    await asyncio.sleep(0.02)
        for tab in (account.meter.tab for account in self.accounts.values() if not account.settled):
            log.error("Call %s of %s ran %d ms, which could not be written", tab.id, tab.tenant, tab.occupied_ms)

    async def _write_time(self) -> None:
        accounts = [account for account in self.accounts.values() if not (account.opening or account.settled)]
        snapshots = []
        for account in accounts:
            tab = account.meter.tab
            starts = bool(tab.spans) and not account.announced
            snapshots.append(_Snapshot(tab, self._seat(account, tab), starts, account.ended))
        self.on_heartbeat()
        if snapshots:
            self._allot(await self._database.write(self._beat, snapshots))
        for account, snapshot in zip(accounts, snapshots, strict=True):
            account.announced |= snapshot.starts
            if snapshot.ended:
                account.settled = True
                self._content_due.set()

    async def _drop_superseded(self) -> None:
        """Another node took these for dead, and has resumed them."""
        owned = {
            call_id: account.handle
            for call_id, account in self.accounts.items()
            if account.handle and account.written_retired is False
        }
        for call_id in await self._database.read(contents.superseded, owned) if owned else ():
            self.accounts[call_id].handle = None
            self.on_superseded(call_id)

    async def _write_content(self) -> None:
        await self._drop_superseded()
        for call_id, account in list(self.accounts.items()):
            settled, saves, account.saves = account.settled, account.saves, []
            if account.journal and account.meter.began is not None:
                entries = account.journal.unwritten()
                for start in range(0, len(entries), contents.AT_ONCE):
                    await self._database.write(
                        contents.append, call_id, some := entries[start : start + contents.AT_ONCE]
                    )
                    account.journal.written(some)
                if account.handle and account.retired is not account.written_retired:  # once it leads to a history
                    retired = account.retired
                    await self._database.write(contents.set_handle, call_id, account.handle, retired)
                    account.written_retired = retired
            for done in saves + account.saves * settled:
                done.set()
            if settled:
                del self.accounts[call_id]

    def _seat(self, account: Account, tab: Tab) -> Row:
        handle = digest(account.handle) if account.handle else None
        where = {"machine": self._node.machine, "node": self._node.url}
        return {"call_id": tab.id, "tenant": tab.tenant, "handle": handle, "taken": account.takes_a_seat(), **where}

    def _allot(self, left: dict[str, int]) -> None:
        now = asyncio.get_running_loop().time()
        for tenant, micros_left in left.items():
            live = [one for one in self.accounts.values() if one.meter.connected and one.meter.tab.tenant == tenant]
            for account, seconds in zip(live, affordable_s([one.meter.tab for one in live], micros_left), strict=True):
                account.limits.ends["spend_limit"] = now + seconds

    def _open(
        self, connection: Connection, tab: Tab, sit: Callable[[Connection], None], setup: Row | None, parent: str | None
    ) -> None:
        sit(connection)
        left = self._left(connection, [tab]).get(tab.tenant)
        if left is not None and max(0, left) < micros(tab.rate, rounded_up(tab.rate, GOODBYE_S * 1000)):
            raise ClientError("insufficient_quota", "This tenant has reached its monthly spending limit.", 429)
        ledger.beat(connection, [tab])
        if self._settings.store.keep_days:
            contents.begin(connection, tab, setup, parent)

    def _beat(self, connection: Connection, snapshots: Sequence[_Snapshot]) -> dict[str, int]:
        going = [snapshot.tab for snapshot in snapshots if not snapshot.ended]
        ledger.beat(connection, going)
        seats.keep(connection, [snapshot.seat for snapshot in snapshots if not snapshot.ended])
        # In one order on every node, since settling locks the tenant's totals.
        for snapshot in sorted(snapshots, key=lambda one: (one.tab.tenant, one.tab.agent)):
            if snapshot.starts:
                outbox.post(connection, self._settings.webhooks, snapshot.tab)
            if snapshot.ended:
                ledger.take_tab(connection, snapshot.tab.id)
                seats.free(connection, snapshot.tab.id)
                if snapshot.tab.spans:
                    self._settle(connection, snapshot.tab, snapshot.ended)
                else:  # it never connected
                    contents.remove_some(connection, snapshot.tab.id)
        return self._left(connection, going)

    def _recover(self, connection: Connection, call_id: str, beat: int | None) -> None:
        if tab := ledger.take_tab(connection, call_id, beat):
            seats.free(connection, call_id)
            self._settle(connection, tab, "server_lost")
            log.warning("Call %s was closed at its last heartbeat, %d ms in", tab.id, tab.occupied_ms)

    def _settle(self, connection: Connection, tab: Tab, ended: str) -> None:
        if charges := ledger.owed(connection, tab):
            ledger.append(connection, charges)
            outbox.post(connection, self._settings.webhooks, tab, ended, charges[0]["number"])

    def _left(self, connection: Connection, tabs: Sequence[Tab]) -> dict[str, int]:
        """Of this month's limit, in millionths, for the tenants that have one."""
        return {
            tenant: int(limit.scaleb(6)) - reports.spent(connection, tenant, currency)
            for tenant, currency in {tab.tenant: tab.rate.currency for tab in tabs}.items()
            if (limit := self._settings.tenant(tenant).monthly_spend) is not None
        }


def _sit(seat: Row, quotas: Sequence[Quota], counted: Sequence[str], connection: Connection) -> None:
    """The quotas know only of the calls in `counted`. One that came here later may have been seated first."""
    for quota in quotas:
        seats.take_turns(connection, str(quota.scope))
        if quota.taken_here + seats.taken(connection, counted, **quota.scope) >= quota.most:
            raise quota.refusal
    seats.keep(connection, [seat])


async def _repeated(write: Callable[[], Awaitable[None]], due: asyncio.Event) -> None:
    while True:
        due.clear()
        with contextlib.suppress(StoreDown):
            await write()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HEARTBEAT_S):
                await due.wait()
