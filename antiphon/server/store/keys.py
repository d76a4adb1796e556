"""Keys, stored only as digests, and what each may do."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection, insert, select, update

from antiphon.errors import ClientError
from antiphon.server.store import audit
from antiphon.server.store.database import digest, now_ms, of_tenant
from antiphon.server.store.ledger import Row
from antiphon.server.store.tables import Key
from antiphon.settings import DEFAULT, Name

Scope = Literal["call", "read", "admin"]


@dataclass(frozen=True)
class Holder:
    """Whoever presents a key."""

    id: str
    sees: str | None  # the one tenant, or None for all
    scopes: Collection[str]

    @property
    def tenant(self) -> str:
        """Whose calls theirs are."""
        return self.sees or DEFAULT

    def may(self, scope: Scope) -> bool:
        return scope in self.scopes or "admin" in self.scopes

    def within(self, tenant: str | None) -> str | None:
        """The tenant that they ask about, if they may."""
        if self.sees and tenant not in (None, self.sees):
            raise ClientError("forbidden_tenant", "This key is for another tenant.", 403)
        return self.sees or tenant


class NewKey(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tenant: Name | None = None  # None for every tenant
    scopes: set[Scope] = Field(default={"call"}, min_length=1)


def create(connection: Connection, wanted: NewKey, actor: str) -> Row:
    key_id, secret = f"key_{secrets.token_hex(6)}", f"ak_{secrets.token_hex(24)}"
    scopes = " ".join(sorted(wanted.scopes))
    row = {"id": key_id, "digest": digest(secret), "tenant": wanted.tenant, "scopes": scopes, "created_ms": now_ms()}
    connection.execute(insert(Key).values(row))
    audit.record(connection, actor, "key.created", wanted.tenant, f"{key_id} ({scopes})")
    return {"id": key_id, "key": secret}


def revoke(connection: Connection, key_id: str, tenant: str | None, actor: str) -> None:
    this = (Key.id == key_id, Key.revoked_ms.is_(None), of_tenant(Key.tenant, tenant))
    statement = update(Key).where(*this).values(revoked_ms=now_ms())
    if not (revoked := key_id.isprintable() and connection.execute(statement.returning(Key.tenant)).first()):
        raise ClientError("key_not_found", "There is no such key in force.", 404)
    audit.record(connection, actor, "key.revoked", revoked.tenant, key_id)


def listed(connection: Connection, tenant: str | None) -> list[Row]:
    query = select(Key.id, Key.tenant, Key.scopes, Key.created_ms, Key.revoked_ms)
    rows = connection.execute(query.where(of_tenant(Key.tenant, tenant)).order_by(Key.created_ms)).mappings()
    return [dict(row) | {"scopes": row["scopes"].split()} for row in rows]


def holder_of(connection: Connection, secret: str) -> Holder | None:
    row = connection.execute(select(Key).where(Key.digest == digest(secret), Key.revoked_ms.is_(None))).first()
    return Holder(row.id, row.tenant, row.scopes.split()) if row else None


def is_revoked(connection: Connection, key_id: str) -> bool:
    return connection.scalar(select(Key.revoked_ms).where(Key.id == key_id)) is not None


def any_exist(connection: Connection) -> bool:
    """Revoked ones count, so that revoking the last does not open the server."""
    return connection.scalar(select(Key.id).limit(1)) is not None
