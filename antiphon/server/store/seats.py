"""Which process has each call in progress. The database is all that nodes know of each other."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, func, select

from antiphon.server.store.database import digest, of_tenant, upsert
from antiphon.server.store.ledger import Row
from antiphon.server.store.tables import Seat


def keep(connection: Connection, seats: Sequence[Row]) -> None:
    if seats:
        statement = upsert(connection, Seat)
        changes = {name: statement.excluded[name] for name in ("handle", "taken")}
        connection.execute(statement.on_conflict_do_update(index_elements=["call_id"], set_=changes), seats)


def free(connection: Connection, call_id: str) -> None:
    connection.execute(delete(Seat).where(Seat.call_id == call_id))


def taken(connection: Connection, /, apart_from: Sequence[str], **where: str) -> int:
    query = select(func.count(Seat.call_id)).filter_by(**where).where(Seat.taken, Seat.call_id.not_in(apart_from))
    return connection.scalar(query) or 0


def take_turns(connection: Connection, name: str) -> None:
    """Until this transaction ends, no other passes this point with that name. SQLite's writers always take turns."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(name))))


def with_handle(connection: Connection, handle: str, tenant: str) -> Sequence[Any]:
    return connection.execute(select(Seat).filter_by(handle=digest(handle), tenant=tenant)).all()


def nodes(connection: Connection, tenant: str | None, call_id: str | None = None) -> set[str]:
    """Those with calls of that tenant's, or with that one."""
    if call_id and not call_id.isprintable():
        return set()
    query = select(Seat.node).where(of_tenant(Seat.tenant, tenant)).distinct()
    return set(filter(None, connection.scalars(query if call_id is None else query.where(Seat.call_id == call_id))))
