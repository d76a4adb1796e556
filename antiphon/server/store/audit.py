"""Who changed what."""

from sqlalchemy import Connection, insert, select

from antiphon.conversation.history import new_id
from antiphon.server.store.database import now_ms, of_tenant
from antiphon.server.store.ledger import Row
from antiphon.server.store.tables import Change


def record(connection: Connection, actor: str, action: str, tenant: str | None, subject: str) -> None:
    change = {"actor": actor, "action": action, "tenant": tenant, "subject": subject}
    connection.execute(insert(Change).values(id=new_id("change"), at_ms=now_ms(), **change))


def record_settings(connection: Connection, settings: str) -> None:
    """If they differ from the last start's."""
    query = select(Change.subject).where(Change.action == "settings.changed").order_by(Change.at_ms.desc()).limit(1)
    if connection.scalar(query) != settings:
        record(connection, "configuration", "settings.changed", None, settings)


def changes(connection: Connection, tenant: str | None, limit: int | None = None) -> list[Row]:
    """Newest first."""
    query = select(Change).where(of_tenant(Change.tenant, tenant))
    return [dict(row) for row in connection.execute(query.order_by(Change.at_ms.desc()).limit(limit)).mappings()]
