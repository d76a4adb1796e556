"""Writes every call's time and content twice a second. While the database is down, they wait in memory."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import batched

from antiphon.server.books import postings
from antiphon.server.books.journal import Journal
from antiphon.server.books.limits import Limits, Quota, affordable_s
from antiphon.server.books.meter import Meter
from antiphon.server.cluster.node import Node
from antiphon.server.store import contents, ledger, passes
from antiphon.server.store.database import Database, StoreDown, digest
from antiphon.server.store.ledger import Row
from antiphon.server.store.tab import Tab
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
        claim = postings.Claim(self._seat(account, tab), quotas, list(self.accounts))
        try:
            await self._database.write(postings.admit, self._settings, tab, claim, setup, parent)
        finally:
            account.opening = False

    async def seat_again(self, account: Account, quotas: Sequence[Quota]) -> None:
        seat = self._seat(account, account.meter.tab) | {"taken": True}
        await self._database.write(postings.sit, postings.Claim(seat, quotas, list(self.accounts)))

    async def saved(self, account: Account) -> None:
        """Returns once another node could resume the call as it stands, or the database has had its chance."""
        if account.handle and account.journal and account in self.accounts.values():
            account.saves.append(done := asyncio.Event())
            self.hurry()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), SAVE_S)

    async def take_over(self, call_id: str) -> None:
        """Settles a call whose node does not answer, so that its seat is free for its successor."""
        await self._database.write(postings.recover, self._settings, call_id)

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
                        await database.write(postings.recover, self._settings, call_id, beat)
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
            snapshots.append(postings.Snapshot(tab, self._seat(account, tab), starts, account.ended))
        self.on_heartbeat()
        if snapshots:
            self._allot(await self._database.write(postings.beat, self._settings, snapshots))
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
                for some in batched(account.journal.unwritten(), contents.AT_ONCE, strict=False):
                    await self._database.write(contents.append, call_id, some)
                    account.journal.written(some)
                if account.handle and account.retired is not account.written_retired:  # once it leads to a history
                    retired = account.retired
                    await self._database.write(contents.set_handle, call_id, account.handle, retired)
                    account.written_retired = retired
            if settled:
                saves += account.saves  # there will be no next round
                del self.accounts[call_id]
            for done in saves:
                done.set()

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


async def _repeated(write: Callable[[], Awaitable[None]], due: asyncio.Event) -> None:
    while True:
        due.clear()
        with contextlib.suppress(StoreDown):
            await write()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(due.wait(), HEARTBEAT_S)
