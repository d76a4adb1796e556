"""Runs the server: binds its port, loads its models, and winds its calls up on the way out."""

import asyncio
import contextlib
import gc
import logging
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn
import uvloop

from antiphon.delegation.agent import Agent
from antiphon.errors import SetupError
from antiphon.models.protocols import Models
from antiphon.server import watchdog
from antiphon.server.access import Access
from antiphon.server.app import create_app
from antiphon.server.books import webhooks
from antiphon.server.cluster.node import Node
from antiphon.server.cluster.workers import supervise, this_worker
from antiphon.server.doors.dialect import MOST_BYTES
from antiphon.server.doors.websocket import WatchedSocket
from antiphon.server.exchange import Exchange
from antiphon.server.ports import listen
from antiphon.server.roster import equipped, follow_edits
from antiphon.server.store import audit, keys
from antiphon.server.store.database import Database, StoreDown
from antiphon.settings import Settings, is_loopback

if TYPE_CHECKING:
    from antiphon.server.phone.service import Phones

PING_S = 1.0
log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    def __init__(self, settings: Settings, agents: Mapping[str, Agent]) -> None:
        """Everything that can be refused at once is checked here, before any model is fetched."""
        self.database = database = Database(settings)
        with database.reading() as connection:
            if not is_loopback(settings.host) and not keys.any_exist(connection):
                log.warning("Calls to %s need a key, and there is none yet. Run 'antiphon keys create'.", settings.host)
        node, self._worker = Node(certificate=settings.tls_cert), this_worker()
        self.exchange = Exchange(settings, agents, database, node)
        access, self.phones = Access(settings, database), _phones(self.exchange)
        config = uvicorn.Config(
            create_app(self.exchange, access, self.phones.routers(access) if self.phones else []),
            ws=WatchedSocket,
            ws_max_size=2 * MOST_BYTES,  # so that a message just over the limit still gets the protocol's own error
            ws_ping_interval=PING_S,
            ws_ping_timeout=None,  # the meter notices a vanished peer, on every door
            ws_per_message_deflate=False,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            interface="asgi3",
            lifespan="off",
            log_config=None,
            log_level="warning",  # at info, uvicorn logs query strings, and keys travel in those
            timeout_graceful_shutdown=5,
        )
        if settings.tls_key and not settings.tls_cert:
            raise SetupError("--tls-key needs --tls-cert as well.")
        try:
            config.load()
        except (OSError, ssl.SSLError) as error:
            raise SetupError(
                f"Cannot use the certificate {settings.tls_cert} with the key {settings.tls_key}: {error}"
            ) from error
        super().__init__(config)
        self._listeners = [] if self._worker else [listen(settings.host, settings.port)]
        self.url = self._url_of(settings.host, settings.port or self._listeners[0].getsockname()[1])
        cluster, self._opened = settings.cluster, asyncio.Event()
        if cluster.address or self._worker:
            address, offset = str(cluster.address or "127.0.0.1"), self._worker.index if self._worker else 0
            self._listeners.append(listen(address, cluster.port and cluster.port + offset, setting="[cluster]"))
            node.url = self._url_of(address, self._listeners[-1].getsockname()[1])
        if self._worker:
            node.machine = self._worker.machine

    def start(self, load: Callable[[], Awaitable[Models]], edited: Mapping[str, Path] | None = None) -> None:
        """Serves until a signal, in this process or in its workers. The `edited` agent files are followed."""

        async def once_open() -> None:
            gc.freeze()  # a full collection of everything imported would stall audio for a tenth of a second
            log.info("Ready. Talk to it at %s", self.url)
            with watchdog.watching(lambda: self.should_exit):
                await (follow_edits(self.exchange, edited) if edited else asyncio.Future())

        if self._worker or (count := self.exchange.settings.workers) == 1:
            return uvloop.run(self._run(load, once_open))
        if not self.exchange.settings.port:
            raise SetupError("workers: they share one port, so expected a port other than 0")
        for listener in self._listeners:
            listener.close()
        self.database.close()
        sys.exit(asyncio.run(supervise(count)))

    @contextlib.asynccontextmanager
    async def running(self, models: Models) -> AsyncIterator[None]:
        """Serves inside another program's event loop, and leaves signals to that program."""
        self.capture_signals = contextlib.nullcontext  # type: ignore[method-assign,assignment]
        serving = asyncio.create_task(self._run(lambda: asyncio.sleep(0, models), asyncio.Event().wait))
        try:
            while not (serving.done() or (self.started and self.exchange.models)):
                await asyncio.sleep(0.01)
            if serving.done():
                serving.result()
            yield
        finally:
            self.should_exit = True
            await serving

    async def _run(self, load: Callable[[], Awaitable[Models]], once_open: Callable[[], Awaitable[object]]) -> None:
        """Health checks are answered while the models load."""
        serving = asyncio.create_task(self._accept())
        exchange, settings = self.exchange, self.exchange.settings
        chores = [exchange.keeper.keep_time, exchange.keeper.keep_content, exchange.keeper.sweep]
        chores += [partial(webhooks.deliver, self.database, hook) for hook in settings.webhooks]
        running = [asyncio.create_task(_kept_going(chore)) for chore in chores]
        try:
            phones = self.phones.open(self.config.ssl) if self.phones else contextlib.nullcontext()
            async with equipped(settings, exchange.agents) as exchange.agents, _traced(exchange), phones:
                with contextlib.suppress(StoreDown):
                    terms = settings.model_dump_json(include={"billing", "tenants"}, exclude_defaults=True)
                    await self.database.write(audit.record_settings, terms)
                await exchange.open_with(await load())
                self._opened.set()
                running.append(asyncio.create_task(_kept_going(once_open)))
                await asyncio.shield(serving)
        finally:
            self.should_exit = True
            self._opened.set()
            await serving
            for task in running:
                task.cancel()
            await asyncio.wait(running)
            self.database.close()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self.exchange.close(lambda: self.force_exit)
        await super().shutdown(sockets)

    async def _accept(self) -> None:
        if self._worker:
            asyncio.get_running_loop().add_reader(sys.stdin, self._orphaned)
            await self._opened.wait()  # until then, the other workers get every caller
            self._listeners.append(listen(self.exchange.settings.host, self.exchange.settings.port, shared=True))
        await self.serve(self._listeners)

    def _orphaned(self) -> None:
        asyncio.get_running_loop().remove_reader(sys.stdin)
        self.should_exit = True

    def _url_of(self, host: str, port: int) -> str:
        return f"http{'s' * self.config.is_ssl}://{f'[{host}]' if ':' in host else host}:{port}"


def _phones(exchange: Exchange) -> Phones | None:
    if exchange.settings.sip.port is None and not exchange.settings.twilio:
        return None
    try:
        from antiphon.server.phone.service import Phones
    except ImportError as error:
        raise SetupError("Telephone calls need Antiphon's 'phone' extra: pip install -e '.[phone]'") from error
    return Phones(exchange)


async def _kept_going(chore: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await chore()
        except Exception:
            log.exception("A background job failed, and is being started again")
            await asyncio.sleep(1)


@contextlib.asynccontextmanager
async def _traced(exchange: Exchange) -> AsyncIterator[None]:
    if not (url := exchange.settings.traces_url):
        yield
        return
    try:
        from antiphon.server.ops.tracing import Tracing
    except ImportError as error:
        raise SetupError("traces_url: OpenTelemetry needs Antiphon's 'otel' extra.") from error
    tracing = Tracing(str(url))
    exchange.observers.append(tracing.observe)
    try:
        yield
    finally:
        await asyncio.to_thread(tracing.close)
