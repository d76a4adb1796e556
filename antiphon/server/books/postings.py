"""The keeper's transactions. They run in the store's threads, so they take snapshots and touch no live call."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from antiphon.errors import ClientError
from antiphon.server.books.limits import GOODBYE_S, Quota
from antiphon.server.store import contents, ledger, outbox, reports, seats
from antiphon.server.store.ledger import Row
from antiphon.server.store.tab import Tab, micros, rounded_up
from antiphon.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    tab: Tab
    seat: Row
    starts: bool
    ended: str | None


@dataclass(frozen=True)
class Claim:
    """To a seat. Its quotas know only of the calls in `counted`. A later one may have been seated first."""

    seat: Row
    quotas: Sequence[Quota]
    counted: Sequence[str]


def sit(connection: Connection, claim: Claim) -> None:
    for quota in claim.quotas:
        seats.take_turns(connection, str(quota.scope))
        if quota.taken_here + seats.taken(connection, claim.counted, **quota.scope) >= quota.most:
            raise quota.refusal
    seats.keep(connection, [claim.seat])


def admit(
    connection: Connection, settings: Settings, tab: Tab, claim: Claim, setup: Row | None, parent: str | None
) -> None:
    sit(connection, claim)
    left = _left(connection, settings, [tab]).get(tab.tenant)
    if left is not None and max(0, left) < micros(tab.rate, rounded_up(tab.rate, GOODBYE_S * 1000)):
        raise ClientError("insufficient_quota", "This tenant has reached its monthly spending limit.", 429)
    ledger.beat(connection, [tab])
    if settings.store.keep_days:
        contents.begin(connection, tab, setup, parent)


def beat(connection: Connection, settings: Settings, snapshots: Sequence[Snapshot]) -> dict[str, int]:
    """Returns what each tenant with a limit has left to spend."""
    going = [snapshot.tab for snapshot in snapshots if not snapshot.ended]
    ledger.beat(connection, going)
    seats.keep(connection, [snapshot.seat for snapshot in snapshots if not snapshot.ended])
    # In one order on every node, since settling locks the tenant's totals.
    for snapshot in sorted(snapshots, key=lambda one: (one.tab.tenant, one.tab.agent)):
        if snapshot.starts:
            outbox.post(connection, settings.webhooks, snapshot.tab)
        if snapshot.ended:
            ledger.take_tab(connection, snapshot.tab.id)
            seats.free(connection, snapshot.tab.id)
            if snapshot.tab.spans:
                _settle(connection, settings, snapshot.tab, snapshot.ended)
            else:  # it never connected
                contents.remove_some(connection, snapshot.tab.id)
    return _left(connection, settings, going)


def recover(connection: Connection, settings: Settings, call_id: str, last_beat: int | None = None) -> None:
    """Settles another server's call, unless it has had a heartbeat since that one."""
    if tab := ledger.take_tab(connection, call_id, last_beat):
        seats.free(connection, call_id)
        _settle(connection, settings, tab, "server_lost")
        log.warning("Call %s was closed at its last heartbeat, %d ms in", tab.id, tab.occupied_ms)


def _settle(connection: Connection, settings: Settings, tab: Tab, ended: str) -> None:
    if charges := ledger.owed(connection, tab):
        ledger.append(connection, charges)
        outbox.post(connection, settings.webhooks, tab, ended, charges[0]["number"])


def _left(connection: Connection, settings: Settings, tabs: Sequence[Tab]) -> dict[str, int]:
    """Of this month's limit, in millionths, for the tenants that have one."""
    return {
        tenant: int(limit.scaleb(6)) - reports.spent(connection, tenant, currency)
        for tenant, currency in {tab.tenant: tab.rate.currency for tab in tabs}.items()
        if (limit := settings.tenant(tenant).monthly_spend) is not None
    }
