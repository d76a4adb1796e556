"""Short-lived keys for browsers and phones. Each opens one protocol, on any node."""

import contextlib
import math
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

from antiphon.errors import ClientError
from antiphon.server.store import keys
from antiphon.server.store.database import Database, digest, now_ms
from antiphon.server.store.keys import Holder
from antiphon.server.store.tables import ShortKey

CLIENT_SECRET, AUTH_TOKEN = "ek_", "auth_tokens/"  # how Realtime's and Gemini's begin
MOST_PER_TENANT = 2000


@dataclass(frozen=True)
class Pass:
    """What a key allows. An ordinary key's has only a tenant."""

    tenant: str
    digest: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    expires_ms: float = math.inf

    @property
    def left_s(self) -> float:
        return (self.expires_ms - now_ms()) / 1000

    @contextlib.asynccontextmanager
    async def used(self, database: Database, handle: str | None) -> AsyncIterator[None]:
        """A call that does not start here does not count."""
        counted = await database.write(_use, self.digest, handle) if self.digest else False
        try:
            yield
        except Exception:
            if counted:
                await self._change(database, uses_left=ShortKey.uses_left + 1)
            raise

    async def may_resume(self, database: Database, handle: str) -> None:
        if self.digest:
            known = func.replace(ShortKey.handles, f" {digest(handle)}", "")
            await self._change(database, handles=known.concat(f" {digest(handle)}"))

    async def _change(self, database: Database, **values: Any) -> None:
        statement = update(ShortKey).where(ShortKey.digest == self.digest).values(**values)
        await database.write(lambda connection: connection.execute(statement).rowcount)


def issue(
    connection: Connection,
    kind: str,
    maker: Holder,
    settings: dict[str, Any],
    lasts_s: float,
    starts_s: float | None = None,
    uses: int | None = None,
) -> str:
    now, key = now_ms(), kind + secrets.token_hex(24)
    in_force = select(func.count()).where(ShortKey.tenant == maker.tenant, _in_force())
    if (connection.scalar(in_force) or 0) >= MOST_PER_TENANT:
        raise ClientError("rate_limit_exceeded", f"{MOST_PER_TENANT} short-lived keys are already in force.", 429)
    row = {"digest": digest(key), "tenant": maker.tenant, "maker": maker.id, "settings": settings, "handles": ""}
    times = {"expires_ms": now + round(lasts_s * 1000), "starts_by_ms": now + round((starts_s or lasts_s) * 1000)}
    connection.execute(insert(ShortKey).values(**row, **times, uses_left=uses and min(uses, 2**31)))
    return key


def find(connection: Connection, key: str) -> Pass:
    if not (row := connection.execute(select(ShortKey).where(ShortKey.digest == digest(key), _in_force())).first()):
        raise _unusable()
    if keys.is_revoked(connection, row.maker):
        raise ClientError("invalid_api_key", "The key that made this short-lived one has been revoked.", 401)
    return Pass(row.tenant, row.digest, row.settings, row.expires_ms)


def expire(connection: Connection) -> None:
    connection.execute(delete(ShortKey).where(ShortKey.expires_ms <= now_ms()))


def _use(connection: Connection, key_digest: str, handle: str | None) -> bool:
    this = ShortKey.digest == key_digest
    if handle and digest(handle) in (connection.scalar(select(ShortKey.handles).where(this)) or ""):
        return False
    spend = update(ShortKey).where(this, _may_start()).values(uses_left=ShortKey.uses_left - 1)
    if not connection.execute(spend).rowcount:
        raise _unusable()
    return True


def _may_start() -> Any:
    return (ShortKey.starts_by_ms > now_ms()) & (func.coalesce(ShortKey.uses_left, 1) > 0)


def _in_force() -> Any:
    return (ShortKey.expires_ms > now_ms()) & ((ShortKey.handles != "") | _may_start())


def _unusable() -> ClientError:
    return ClientError("invalid_api_key", "That short-lived key is unknown, expired or used up.", 401)
