"""SQLite or PostgreSQL, brought up to this version's format, and used from threads so that it never stalls audio."""

import asyncio
import contextlib
import hashlib
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text, true
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from antiphon.errors import ClientError, SetupError
from antiphon.server.store.tables import FORMAT, Base
from antiphon.settings import Settings

FILE = "antiphon.db"
LOCK_S, PATIENCE_S = 2, 10  # for another's lock, and for a whole transaction
THREADS = 8
log = logging.getLogger(__name__)


class StoreDown(ClientError):
    def __init__(self) -> None:
        super().__init__("store_unavailable", "The server cannot use its database just now. Try again shortly.", 503)


class Database:
    def __init__(self, settings: Settings, upgrade: bool = True) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "store")
        self._exports = ThreadPoolExecutor(1, "export")  # however many are asked for, heartbeats go on
        self._problem = ""
        url, name = settings.store.url, location(settings)
        try:
            self.engine = _postgresql(url.get_secret_value()) if url else _sqlite(settings)
            if self.format != FORMAT and upgrade:
                self._upgrade(name)
        except (OSError, SQLAlchemyError, sqlite3.Error) as error:
            raise SetupError(f"Cannot open {name}: {cause(error)}") from error

    @property
    def format(self) -> str | None:
        with self.reading() as connection:
            versioned = inspect(connection).has_table("alembic_version")
            return connection.scalar(text("SELECT version_num FROM alembic_version")) if versioned else None

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """One snapshot, so that a call being settled is seen once."""
        with self.engine.connect() as connection:
            connection.exec_driver_sql(
                "BEGIN" if self._is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            )
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            # A server that vanishes in the middle of a transaction must not keep its locks.
            bounded = f"SET LOCAL idle_in_transaction_session_timeout = '{2 * PATIENCE_S}s'"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self._is_sqlite else bounded)
            yield connection

    async def read[**P, T](
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._run(self.reading, lambda connection: query(connection, *args, **kwargs), PATIENCE_S)

    async def write[**P, T](
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        result = await self._run(self.writing, lambda connection: change(connection, *args, **kwargs), PATIENCE_S)
        if self._problem:
            self._problem = ""
            log.info("The database can be written again")
        return result

    async def export[T](self, query: Callable[[Connection], T]) -> T:
        """A read that may take as long as it needs."""
        return await self._run(self.reading, query, None)

    async def scrub(self) -> None:
        """Leave nothing of what was deleted in SQLite's log. While a report is being read, this does nothing."""

        def checkpoint(connection: Connection) -> None:
            try:
                connection.exec_driver_sql("PRAGMA busy_timeout=100")  # writers wait for as long as this does
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={LOCK_S * 1000}")

        if self._is_sqlite:
            await self._run(self.engine.connect, checkpoint, PATIENCE_S)

    def close(self) -> None:
        for threads in (self._threads, self._exports):
            threads.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()

    @property
    def _is_sqlite(self) -> bool:
        return self.engine.dialect.name == "sqlite"

    async def _run[T](self, transaction: Any, work: Callable[[Connection], T], timeout_s: float | None) -> T:
        def run() -> T:
            with transaction() as connection:
                return work(connection)

        threads = self._threads if timeout_s else self._exports
        try:
            return await asyncio.wait_for(asyncio.wrap_future(threads.submit(run)), timeout_s)
        except (SQLAlchemyError, TimeoutError) as error:
            if self._problem != (problem := cause(error)):
                self._problem = problem
                log.error("The database cannot be used: %s", problem)
            raise StoreDown from error

    def _upgrade(self, name: str) -> None:
        from alembic import command, config, util  # slow to import, and seldom needed

        try:
            with self.writing() as connection:
                if not self._is_sqlite:
                    connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                    connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('antiphon'))")
                migration = config.Config(attributes={"connection": connection})
                migration.set_main_option("script_location", "antiphon.server.store:migrations")
                command.upgrade(migration, "head")
        except util.CommandError as error:
            raise SetupError(
                f"{name} was written by a newer version of Antiphon, and has been left as it is."
            ) from error
        if self._is_sqlite:
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # reports then never block a call


def _sqlite(settings: Settings) -> Engine:
    settings.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    if not (path := settings.data_dir / FILE).exists():
        path.touch(0o600)
    options = {"timeout": LOCK_S, "isolation_level": None}  # the driver's own transactions leave out reads and DDL
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args=options, pool_size=THREADS, hide_parameters=True)
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA secure_delete=ON"))
    return engine


def _postgresql(address: str) -> Engine:
    try:
        url = make_url(address)
    except ArgumentError, ValueError:
        url = None
    if not url or url.get_backend_name() not in ("postgres", "postgresql"):
        raise SetupError("store.url: expected postgresql://USER:PASSWORD@HOST/DATABASE")
    options = {"connect_timeout": LOCK_S, "tcp_user_timeout": PATIENCE_S * 1000}
    try:
        engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args=options,
            pool_size=THREADS,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError as error:
        raise SetupError("store.url: PostgreSQL needs Antiphon's 'postgres' extra.") from error

    @event.listens_for(engine, "connect")
    def limit_waits(connection: Any, _: Any) -> None:
        connection.execute(f"SET lock_timeout = '{LOCK_S}s'")
        connection.commit()

    return engine


def upsert(connection: Connection, table: type[Base]) -> Any:
    """An INSERT that takes an ON CONFLICT clause."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)


def of_tenant(column: Any, tenant: str | None) -> Any:
    """A condition, which None leaves open to every tenant."""
    return true() if tenant is None else column == tenant


def location(settings: Settings) -> str:
    """For messages. A URL may hold a password."""
    return "store.url" if settings.store.url else str(settings.data_dir / FILE)


def cause(error: BaseException) -> str:
    """Only the first line, since PostgreSQL's next ones can quote a row."""
    return str(getattr(error, "orig", error)).partition("\n")[0] or "it did not answer"


def digest(secret: str) -> str:
    """Our secrets are long and random, so a plain hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def now_ms() -> int:
    return time.time_ns() // 1_000_000
