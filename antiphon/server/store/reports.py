"""Reads the ledger, by call or summed. Calls in progress count up to their latest heartbeat."""

import calendar
import csv
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from operator import itemgetter
from typing import Annotated, Any, Literal, Self, TextIO

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import to_json, to_jsonable_python
from sqlalchemy import Connection, func, select, tuple_

from antiphon.server.store import ledger
from antiphon.server.store.database import of_tenant
from antiphon.server.store.ledger import SUMMED, Row
from antiphon.server.store.tab import amount
from antiphon.server.store.tables import Charge, Total
from antiphon.settings import Name

Grouping = Literal["tenant", "agent", "day", "month"]
_MONEY = ("occupied_ms", "billed_ms", "amount", "currency")
_IN_ORDER = itemgetter("started_ms", "call_id")


def _listed(value: Any) -> Any:
    parts = [value] if isinstance(value, str) else value
    return list(dict.fromkeys(name.strip() for part in parts for name in part.split(",") if name.strip()))


class Selection(BaseModel):
    """Days are UTC's, and both ends are included."""

    model_config = ConfigDict(extra="forbid")

    by: Annotated[list[Grouping], BeforeValidator(_listed)] = []  # with none, a row for each call
    tenant: Name | None = None
    agent: Name | None = None
    month: str | None = Field(default=None, pattern=r"^[12][0-9]{3}-(0[1-9]|1[0-2])$")
    since: date = date.min
    until: date = date.max

    @model_validator(mode="after")
    def _period(self) -> Self:
        if self.month:
            year, month = map(int, self.month.split("-"))
            self.since = max(self.since, date(year, month, 1))
            self.until = min(self.until, date(year, month, calendar.monthrange(year, month)[1]))
        if self.since > self.until:
            raise ValueError("expected a period that starts before it ends")
        return self

    @property
    def columns(self) -> list[str]:
        if self.by:
            return [*self.by, "calls", *_MONEY]
        return ["id", "tenant", "agent", "started_at", "in_progress", "price_per_minute", *_MONEY]

    def where(self, table: type[Charge | Total]) -> list[Any]:
        named = [getattr(table, name) == getattr(self, name) for name in ("tenant", "agent") if getattr(self, name)]
        bounded = (self.since, self.until) != (date.min, date.max)
        return [*named, *[table.day.between(self.since, self.until)] * bounded]


def report(connection: Connection, selection: Selection) -> Iterable[Row]:
    if selection.by:
        return _summed(connection, selection)
    query = select(Charge).where(*selection.where(Charge)).order_by(Charge.started_ms, _bytewise(connection))
    settled: Any = connection.execute(query.execution_options(yield_per=2000)).mappings()
    return _by_call(heapq.merge(settled, sorted(_unsettled(connection, selection), key=_IN_ORDER), key=_IN_ORDER))


def latest(connection: Connection, tenant: str | None, limit: int, before: str | None) -> list[Row]:
    """Calls that have ended, newest first, from after the call named `before`."""
    order = (Charge.started_ms, Charge.call_id)
    where = [Charge.number == 0, of_tenant(Charge.tenant, tenant)]
    if before:
        started_ms = select(func.min(Charge.started_ms)).where(Charge.call_id == before, *where).correlate(None)
        where.append(tuple_(*order) < tuple_(connection.scalar(started_ms), before))
    newest_first = [column.desc() for column in order]
    ids = select(Charge.call_id).where(*where).order_by(*newest_first).limit(limit)
    query = select(Charge).where(Charge.call_id.in_(ids)).order_by(*newest_first)
    charges: Any = connection.execute(query).mappings()
    return list(_by_call(charges))


def spent(connection: Connection, tenant: str, currency: str) -> int:
    """This month, in millionths."""
    rows = _summed(connection, Selection(by=["tenant"], tenant=tenant, month=f"{datetime.now(UTC):%Y-%m}"))
    return sum(int(row["amount"].scaleb(6)) for row in rows if row["currency"] == currency)


def write_json(rows: Iterable[Row], file: TextIO) -> None:
    file.write("[")
    for index, row in enumerate(rows):
        file.write(f"{',' * bool(index)}\n{to_json(row).decode()}")
    file.write("\n]\n")


def write_csv(rows: Iterable[Row], columns: list[str], file: TextIO) -> None:
    writer = csv.DictWriter(file, columns)
    writer.writeheader()
    for row in rows:
        # A spreadsheet would run "=1+1" and turn "007" into a number.
        names = {name: f"'{row[name]}" for name in ("tenant", "agent") if not row.get(name, "a")[0].isalpha()}
        writer.writerow(to_jsonable_python(row) | names)


def _bytewise(connection: Connection) -> Any:
    """As Python sorts, whatever the database's locale."""
    return Charge.call_id if connection.dialect.name == "sqlite" else Charge.call_id.collate("C")


def _unsettled(connection: Connection, selection: Selection) -> list[Row]:
    tabs = [tab for tab in ledger.open_tabs(connection, selection.tenant) if selection.agent in (None, tab.agent)]
    charges = [charge for tab in tabs if tab.spans for charge in ledger.owed(connection, tab)]
    return [charge | {"open": True} for charge in charges if selection.since <= charge["day"] <= selection.until]


def _summed(connection: Connection, selection: Selection) -> list[Row]:
    kept = dict.fromkeys(["day" if name == "month" else name for name in (*selection.by, "currency")])
    keys = [getattr(Total, name) for name in kept]
    sums = [func.sum(getattr(Total, name)).label(name) for name in ("calls", *SUMMED)]
    settled = connection.execute(select(*keys, *sums).where(*selection.where(Total)).group_by(*keys)).mappings()
    groups: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for row in (*settled, *ledger.totals(_unsettled(connection, selection))):
        key = (*(f"{row['day']:%Y-%m}" if name == "month" else row[name] for name in selection.by), row["currency"])
        groups[key].update({name: int(row[name]) for name in ("calls", *SUMMED)})
    return [
        dict(zip(selection.by, key, strict=False)) | {"calls": groups[key]["calls"]} | _money([groups[key]], key[-1])
        for key in sorted(groups)
    ]


def _by_call(charges: Iterable[Row]) -> Iterator[Row]:
    for call_id, group in itertools.groupby(charges, itemgetter("call_id")):
        rows = list(group)
        yield {
            "id": call_id,
            "tenant": rows[0]["tenant"],
            "agent": rows[0]["agent"],
            "started_at": datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=rows[0]["started_ms"]),
            "in_progress": any("open" in row for row in rows),
            "price_per_minute": rows[0]["price_per_minute"],
            **_money(rows, rows[0]["currency"]),
        }


def _money(rows: list[Any], currency: str) -> Row:
    occupied_ms, billed_ms, micros = (sum(row[name] for row in rows) for name in SUMMED)
    return {"occupied_ms": occupied_ms, "billed_ms": billed_ms, "amount": amount(micros), "currency": currency}
