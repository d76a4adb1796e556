"""A real server on loopback, inside the test's own event loop."""

import asyncio
import contextlib
from types import SimpleNamespace

from antiphon import Agent
from antiphon.server.serving import Server
from antiphon.server.store import keys, reports
from antiphon.server.store.database import Database
from antiphon.settings import Settings
from tests.fakes import fake_models


@contextlib.asynccontextmanager
async def serving(data_dir, agent=None, models=None, named=None, **settings):
    settings.setdefault("port", 0)
    settings.setdefault("shutdown_notice_s", 0)
    settings.setdefault("webrtc", {"addresses": ["127.0.0.1"]})
    server = Server(Settings(data_dir=data_dir, **settings), {"default": agent or Agent()} | (named or {}))
    server.models = models or fake_models()
    async with server.running(server.models):
        yield server


@contextlib.contextmanager
def writing(data_dir, **settings):
    with (
        contextlib.closing(Database(Settings(data_dir=data_dir, **settings))) as database,
        database.writing() as connection,
    ):
        yield connection


def new_key(data_dir, tenant="acme", scope="call", **settings):
    with writing(data_dir, **settings) as connection:
        return keys.create(connection, keys.NewKey(tenant=tenant, scopes={scope}), "test")["key"]


def usage_of(server, **selection):
    with contextlib.closing(Database(server.exchange.settings)) as database, database.reading() as connection:
        return [SimpleNamespace(**row) for row in reports.report(connection, reports.Selection(**selection))]


async def eventually(condition, timeout_s=15):
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.02)
