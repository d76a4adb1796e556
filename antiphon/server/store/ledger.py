"""Occupied time, and what it costs. Tokens never enter a price."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal

from sqlalchemy import Engine, select
from sqlalchemy.orm import Session

from antiphon.server.store.tables import SessionRow


@dataclass(frozen=True)
class Usage:
    id: str
    tenant: str
    started_at: datetime
    occupied_ms: int
    amount: Decimal
    currency: str


class Ledger:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def record(self, row: SessionRow) -> None:
        """A session's time so far. Writing it again replaces it, so no write can count twice."""
        with Session(self._engine) as session, session.begin():
            session.merge(row)

    def usage(self) -> list[Usage]:
        with Session(self._engine) as session:
            return [
                Usage(
                    row.id,
                    row.tenant,
                    datetime.fromtimestamp(row.started_ms / 1000, UTC),
                    row.occupied_ms,
                    (row.price_per_minute * row.occupied_ms / 60_000).quantize(Decimal("0.000001"), ROUND_HALF_UP),
                    row.currency,
                )
                for row in session.scalars(select(SessionRow).order_by(SessionRow.started_ms))
            ]
