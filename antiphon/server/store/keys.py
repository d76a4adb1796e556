"""Keys, stored only as digests. They are long and random, so a plain hash is enough."""

import hashlib
import secrets
import time

from sqlalchemy import Engine, select
from sqlalchemy.orm import Session

from antiphon.server.store.tables import KeyRow


class Keys:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def create(self, tenant: str) -> str:
        key = f"ak_{secrets.token_hex(24)}"
        with Session(self._engine) as session, session.begin():
            session.add(KeyRow(digest=_digest(key), tenant=tenant, created_ms=time.time_ns() // 1_000_000))
        return key

    def tenant_of(self, key: str) -> str | None:
        with Session(self._engine) as session:
            return session.scalar(select(KeyRow.tenant).where(KeyRow.digest == _digest(key)))

    def any_exist(self) -> bool:
        with Session(self._engine) as session:
            return session.scalar(select(KeyRow.digest).limit(1)) is not None


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
