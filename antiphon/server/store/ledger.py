"""Writes the ledger. A call in progress is one row that each heartbeat replaces. Settling it appends charges.

A settlement appends only what is owed beyond the call's earlier charges. So it can be repeated, by the call's own
server or by one that took it for dead, and nothing is counted twice.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, delete, insert, select

from antiphon.server.store.database import of_tenant, upsert
from antiphon.server.store.tab import Share, Tab
from antiphon.server.store.tables import Charge, OpenCall, Total

Row = dict[str, Any]
SUMMED = ("occupied_ms", "billed_ms", "micros")
TOTAL_KEY = ("day", "tenant", "agent", "currency")
_TAB = TypeAdapter(Tab)


def beat(connection: Connection, tabs: Sequence[Tab]) -> None:
    if tabs:
        statement = upsert(connection, OpenCall)
        changes = {"tab": statement.excluded.tab, "beat": OpenCall.beat + 1}
        rows = [
            {"id": tab.id, "tenant": tab.tenant, "beat": 0, "tab": _TAB.dump_python(tab, mode="json")} for tab in tabs
        ]
        connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=changes), rows)


def beats(connection: Connection) -> dict[str, int]:
    return {row.id: row.beat for row in connection.execute(select(OpenCall.id, OpenCall.beat))}


def open_tabs(connection: Connection, tenant: str | None = None) -> list[Tab]:
    query = select(OpenCall.tab).where(of_tenant(OpenCall.tenant, tenant))
    return list(map(_TAB.validate_python, connection.scalars(query)))


def take_tab(connection: Connection, call_id: str, beat: int | None = None) -> Tab | None:
    """Removes an open call, unless it has had a heartbeat since `beat`."""
    unchanged = [OpenCall.beat == beat] if beat is not None else []
    found = connection.scalar(delete(OpenCall).where(OpenCall.id == call_id, *unchanged).returning(OpenCall.tab))
    return _TAB.validate_python(found) if found else None


def owed(connection: Connection, tab: Tab) -> list[Row]:
    """The charges that would settle it."""
    earlier = connection.execute(select(Charge).where(Charge.call_id == tab.id)).mappings().all()
    return new_charges(tab, [dict(row) for row in earlier])


def new_charges(tab: Tab, earlier: Sequence[Row] = ()) -> list[Row]:
    if earlier and sum(row["occupied_ms"] for row in earlier) >= tab.occupied_ms:
        return []
    call = {"call_id": tab.id, "tenant": tab.tenant, "agent": tab.agent, "started_ms": tab.started_ms}
    call |= {"price_per_minute": str(tab.rate.price_per_minute), "currency": tab.rate.currency}
    shares, charges = tab.by_day(), []
    for day in sorted({*shares, *(row["day"] for row in earlier)}):
        due = asdict(shares.get(day, Share(0, 0, 0)))
        due = {name: due[name] - sum(row[name] for row in earlier if row["day"] == day) for name in SUMMED}
        if any(due.values()) or not earlier:
            charges.append(call | due | {"day": day})
    return [charge | {"number": number} for number, charge in enumerate(charges, len(earlier))]


def append(connection: Connection, charges: Sequence[Row]) -> None:
    if charges:
        connection.execute(insert(Charge), charges)
        statement = upsert(connection, Total)
        added = {name: getattr(Total, name) + statement.excluded[name] for name in ("calls", *SUMMED)}
        connection.execute(statement.on_conflict_do_update(index_elements=TOTAL_KEY, set_=added), totals(charges))


def totals(charges: Iterable[Row]) -> list[Row]:
    """A call is counted on the day that it began."""
    sums: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for charge in charges:
        key = tuple(charge[name] for name in TOTAL_KEY)
        sums[key].update({name: charge[name] for name in SUMMED}, calls=int(charge["number"] == 0))
    return [dict(zip(TOTAL_KEY, key, strict=True)) | sums[key] for key in sorted(sums)]
