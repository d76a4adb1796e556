"""Measures how long one call is occupied: while its caller is connected or one of its tasks runs."""

import asyncio
import logging
import time
from collections.abc import Callable

from sqlalchemy.exc import SQLAlchemyError

from antiphon.delegation.task import Call
from antiphon.server.store.ledger import Ledger
from antiphon.server.store.tables import SessionRow
from antiphon.settings import BillingSettings

HEARTBEAT_S = 1.0
log = logging.getLogger(__name__)


class Meter:
    def __init__(
        self, call: Call, ledger: Ledger, billing: BillingSettings, working_until: Callable[[], float]
    ) -> None:
        self._call, self._ledger, self._billing, self._working_until = call, ledger, billing, working_until
        self._loop = asyncio.get_running_loop()
        self._started_ms = time.time_ns() // 1_000_000
        self._started = self._last_sign = self._loop.time()
        self._connected = True
        self._stopped = asyncio.Event()
        self._writer = asyncio.create_task(self._write())

    @property
    def occupied_ms(self) -> int:
        return round((max(self._last_sign, self._working_until()) - self._started) * 1000)

    def alive(self, ago_s: float = 0) -> None:
        """A sign of the caller. One who vanishes is billed to their last."""
        if self._connected:
            self._last_sign = max(self._last_sign, self._loop.time() - ago_s)

    def disconnected(self, just_now: bool) -> None:
        if just_now and self.silent_s < 2 * HEARTBEAT_S:
            self.alive()
        self._connected = False

    @property
    def silent_s(self) -> float:
        return self._loop.time() - self._last_sign

    async def stop(self) -> None:
        self._stopped.set()
        await self._writer

    async def _write(self) -> None:
        stopping = asyncio.create_task(self._stopped.wait())
        while True:
            final = self._stopped.is_set()
            row = SessionRow(
                id=self._call.id,
                tenant=self._call.tenant,
                started_ms=self._started_ms,
                occupied_ms=self.occupied_ms,
                **self._billing.model_dump(),
            )
            try:
                await asyncio.to_thread(self._ledger.record, row)
            except SQLAlchemyError as error:
                log.error(
                    "Call %s: %d ms could not be recorded yet: %s",
                    row.id,
                    row.occupied_ms,
                    getattr(error, "orig", error),
                )
                await asyncio.sleep(HEARTBEAT_S)
                continue
            if final:
                return
            await asyncio.wait([stopping], timeout=HEARTBEAT_S)
