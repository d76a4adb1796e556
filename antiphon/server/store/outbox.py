"""Webhooks wait here until they are accepted. Each is added in the transaction that it reports."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, delete, select, update

from antiphon.server.store.database import digest, now_ms, upsert
from antiphon.server.store.tab import Tab, amount, micros
from antiphon.server.store.tables import Letter
from antiphon.settings import Webhook, WebhookEvent

CLAIM_S = 30  # after which a letter whose sender has died is sent again
LONGEST_WAIT_S = 3600
AT_ONCE = 16


def target(hook: Webhook) -> str:
    return digest(f"{hook.url} {hook.tenant}")


def post(connection: Connection, hooks: Sequence[Webhook], tab: Tab, ended: str | None = None, number: int = 0) -> None:
    """A call's start or, given how it `ended`, its end."""
    data: dict[str, Any] = {"id": tab.id, "tenant": tab.tenant, "agent": tab.agent, "started_ms": tab.started_ms}
    if ended:
        data |= {"reason": ended, "occupied_ms": tab.occupied_ms, "billed_ms": tab.billed_ms}
        data |= {"amount": amount(micros(tab.rate, tab.billed_ms)), "currency": tab.rate.currency}
    kind: WebhookEvent = "call.ended" if ended else "call.started"
    tell(connection, hooks, tab.tenant, kind, data, f"{tab.id} {kind} {number}")


def tell(
    connection: Connection, hooks: Sequence[Webhook], tenant: str, kind: WebhookEvent, data: dict[str, Any], name: str
) -> None:
    """An event of the same `name` is sent only once."""
    event = {"id": f"evt_{digest(name)[:24]}", "type": kind, "created_at": now_ms() // 1000}
    letter = {"id": event["id"], "body": to_json(event | {"data": data}).decode(), "attempts": 0, "due_ms": now_ms()}
    if rows := [letter | {"target": target(hook)} for hook in hooks if hook.wants(kind, tenant)]:
        connection.execute(upsert(connection, Letter).on_conflict_do_nothing(), rows)


def due(connection: Connection, hook: Webhook) -> Sequence[str]:
    query = select(Letter.id).where(Letter.target == target(hook), Letter.due_ms <= now_ms())
    return connection.scalars(query.order_by(Letter.due_ms).limit(AT_ONCE)).all()


def claim(connection: Connection, hook: Webhook, ids: Sequence[str]) -> Sequence[Any]:
    """Those that no other server has just taken."""
    statement = update(Letter).where(Letter.target == target(hook), Letter.id.in_(ids), Letter.due_ms <= now_ms())
    statement = statement.values(due_ms=now_ms() + CLAIM_S * 1000)
    return connection.execute(statement.returning(Letter.id, Letter.body, Letter.attempts)).all()


def conclude(connection: Connection, hook: Webhook, letter: Any, accepted: bool) -> None:
    this = (Letter.id == letter.id, Letter.target == target(hook))
    wait_s = min(2**letter.attempts, LONGEST_WAIT_S)
    again = update(Letter).values(attempts=letter.attempts + 1, due_ms=now_ms() + wait_s * 1000)
    connection.execute((delete(Letter) if accepted else again).where(*this))
