"""The ledger, calls' seats and content, keys, the audit log and the outbox."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TEXT, NUMBER = sa.Text, sa.BigInteger


def upgrade() -> None:
    _table("open_calls", "id", id=TEXT, tenant=TEXT, beat=NUMBER, tab=sa.JSON)
    _table(
        "seats",
        "call_id",
        indexed="tenant",
        optional="node handle",
        **dict.fromkeys(("call_id", "tenant", "machine", "node", "handle"), TEXT),
        taken=sa.Boolean,
    )
    _table(
        "charges",
        "call_id number",
        indexed="started_ms day",
        **dict.fromkeys(("call_id", "tenant", "agent", "price_per_minute", "currency"), TEXT),
        **dict.fromkeys(("number", "started_ms", "occupied_ms", "billed_ms", "micros"), NUMBER),
        day=sa.Date,
    )
    op.create_index("ix_charges_tenant", "charges", ["tenant", "started_ms"])
    _table(
        "totals",
        "day tenant agent currency",
        day=sa.Date,
        **dict.fromkeys(("tenant", "agent", "currency"), TEXT),
        **dict.fromkeys(("calls", "occupied_ms", "billed_ms", "micros"), NUMBER),
    )
    _table(
        "contents",
        "call_id",
        indexed="written_ms handle parent",
        optional="handle parent setup",
        **dict.fromkeys(("call_id", "tenant", "agent", "handle", "parent"), TEXT),
        written_ms=NUMBER,
        setup=sa.JSON,
    )
    _table(
        "entries",
        "call_id number",
        optional="audio",
        call_id=TEXT,
        number=NUMBER,
        at_ms=NUMBER,
        kind=TEXT,
        data=sa.JSON,
        audio=sa.LargeBinary,
    )
    _table(
        "keys",
        "id",
        optional="tenant revoked_ms",
        **dict.fromkeys(("id", "digest", "tenant", "scopes"), TEXT),
        created_ms=NUMBER,
        revoked_ms=NUMBER,
    )
    op.create_index("ix_keys_digest", "keys", ["digest"], unique=True)
    _table(
        "short_keys",
        "digest",
        indexed="tenant expires_ms",
        optional="uses_left",
        **dict.fromkeys(("digest", "tenant", "maker", "handles"), TEXT),
        **dict.fromkeys(("expires_ms", "starts_by_ms", "uses_left"), NUMBER),
        settings=sa.JSON,
    )
    _table(
        "changes",
        "id",
        indexed="at_ms",
        optional="tenant",
        **dict.fromkeys(("id", "actor", "action", "tenant", "subject"), TEXT),
        at_ms=NUMBER,
    )
    _table("outbox", "id target", indexed="due_ms", id=TEXT, target=TEXT, body=TEXT, attempts=NUMBER, due_ms=NUMBER)
    _append_only("charges", "changes")


def _table(name: str, key: str, *, indexed: Any = "", optional: Any = "", **types: Any) -> None:
    columns = [
        sa.Column(column, kind, nullable=column in optional.split(), index=column in indexed.split())
        for column, kind in types.items()
    ]
    op.create_table(name, *columns, sa.PrimaryKeyConstraint(*key.split()))


def _append_only(*tables: str) -> None:
    if op.get_bind().dialect.name == "sqlite":
        refusal = "BEGIN SELECT RAISE(ABORT, 'append-only'); END"
    else:
        refusal = "EXECUTE FUNCTION refuse()"
        op.execute("CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'append-only'; END $$")
    for table in tables:
        for verb in ("UPDATE", "DELETE"):
            op.execute(f"CREATE TRIGGER {table}_no_{verb} BEFORE {verb} ON {table} FOR EACH ROW {refusal}")
