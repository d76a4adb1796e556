"""What was said and done in each call. Unlike the ledger, this expires and can be deleted."""

import asyncio
import tempfile
import wave
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from sqlalchemy import Connection, delete, insert, select, update

from antiphon.conversation.announcement import Announcement
from antiphon.conversation.audio import RATE
from antiphon.conversation.history import Message
from antiphon.errors import ClientError
from antiphon.server.store import audit
from antiphon.server.store.database import Database, digest, now_ms, of_tenant, upsert
from antiphon.server.store.ledger import Row
from antiphon.server.store.tab import DAY_MS, Tab
from antiphon.server.store.tables import Content, Entry, OpenCall

AT_ONCE = 200  # entries written or deleted, so that no transaction keeps a heartbeat waiting
_KEPT = Content.written_ms > 0
MOST_FRAMES = 2**30 - 16  # that a stereo WAV file can hold: 18 hours


@dataclass(frozen=True)
class Past:
    """What a new call needs to carry a stored one on."""

    call_id: str
    agent: str
    setup: Row | None
    history: list[Message]
    untold: list[Announcement]
    unfinished_keys: dict[str, str]


def begin(connection: Connection, tab: Tab, setup: Row | None, parent: str | None) -> None:
    call = {"call_id": tab.id, "tenant": tab.tenant, "agent": tab.agent}
    connection.execute(insert(Content).values(**call, setup=setup, parent=parent, written_ms=now_ms()))


def set_handle(connection: Connection, call_id: str, handle: str, retired: bool) -> None:
    """It leads only to its latest call or, once retired, to none."""
    connection.execute(update(Content).where(Content.handle == digest(handle)).values(handle=None))
    if not retired:
        connection.execute(update(Content).where(Content.call_id == call_id, _KEPT).values(handle=digest(handle)))


def superseded(connection: Connection, handles: dict[str, str]) -> list[str]:
    """Those calls whose handle now leads to another."""
    query = select(Content.handle, Content.call_id).where(Content.handle.in_(list(map(digest, handles.values()))))
    leads_to = {row.handle: row.call_id for row in connection.execute(query)}
    return [call_id for call_id, handle in handles.items() if leads_to.get(digest(handle), call_id) != call_id]


def append(connection: Connection, call_id: str, entries: Sequence[Row]) -> None:
    touch = update(Content).where(Content.call_id == call_id, _KEPT).values(written_ms=now_ms())
    if connection.execute(touch).rowcount:
        rows = [one | {"call_id": call_id, "audio": one["audio"] and zlib.compress(one["audio"], 1)} for one in entries]
        connection.execute(upsert(connection, Entry).on_conflict_do_nothing(), rows)


async def erase(database: Database, call_id: str, tenant: str | None, actor: str) -> None:
    def forget(connection: Connection) -> None:
        audit.record(connection, actor, "content.deleted", _content(connection, call_id, tenant).tenant, call_id)
        remove_some(connection, call_id)

    await database.write(forget)
    await _remove(database, call_id)
    await database.scrub()


async def expire(database: Database, keep_days: float) -> None:
    """This also finishes any deletion that was cut short."""
    old = Content.written_ms < now_ms() - round(keep_days * DAY_MS)
    query = select(Content.call_id).where(old | ~_KEPT, Content.call_id.not_in(select(OpenCall.id))).limit(100)
    for call_id in await database.read(lambda connection: connection.scalars(query).all()):
        await _remove(database, call_id)
    await database.scrub()


def remove_some(connection: Connection, call_id: str) -> bool:
    """Returns whether more is left. From the first call on, none of it can be read or added to."""
    this = Content.call_id == call_id
    connection.execute(update(Content).where(this).values(written_ms=0, handle=None, setup=None))
    some = select(Entry.number).where(Entry.call_id == call_id).limit(AT_ONCE)
    more = connection.execute(delete(Entry).where(Entry.call_id == call_id, Entry.number.in_(some))).rowcount == AT_ONCE
    if not more:
        connection.execute(delete(Content).where(this))
    return more


async def _remove(database: Database, call_id: str) -> None:
    while await database.write(remove_some, call_id):
        await asyncio.sleep(0.02)  # SQLite's lock is not fair


def record_of(connection: Connection, call_id: str, tenant: str | None) -> Row:
    content = _content(connection, call_id, tenant)
    entries = _entries(connection, call_id)
    recorded = connection.scalar(select(Entry.number).where(Entry.call_id == call_id, Entry.kind == "audio").limit(1))
    return {
        "id": call_id,
        "tenant": content.tenant,
        "agent": content.agent,
        "parent": content.parent,
        "continued_by": connection.scalars(select(Content.call_id).where(Content.parent == call_id, _KEPT)).all(),
        "recorded": recorded is not None,
        "transcript": _transcript(entries),
        "events": [entry for entry in entries if entry["type"] not in ("message", "untold")],
    }


def stored(connection: Connection, call_id: str, tenant: str) -> Past:
    """A call that its client asked to have stored."""
    content = _content(connection, call_id, tenant)
    if content.setup is None:
        raise ClientError("session_not_stored", "That session was not started with store: true.", 404)
    return _past(connection, content)


def resumable(connection: Connection, handle: str, tenant: str) -> Past:
    query = select(Content).filter_by(handle=digest(handle), tenant=tenant)
    if not (content := connection.execute(query).first()):
        raise unknown_handle()
    return _past(connection, content)


def unknown_handle() -> ClientError:
    return ClientError("session_not_found", "That resumption handle is unknown or has expired.", 404)


def write_recording(connection: Connection, call_id: str, tenant: str | None, file: IO[bytes]) -> None:
    """Stereo WAV, with the caller on the left."""
    _content(connection, call_id, tenant)
    query = select(Entry.data).where(Entry.call_id == call_id, Entry.kind == "audio")
    if not (length := max((data["start"] + data["samples"] for data in connection.scalars(query)), default=0)):
        raise ClientError("no_recording", "That call's audio was not recorded (store.record_audio).", 404)
    with tempfile.TemporaryFile() as scratch, wave.open(file, "wb") as out:
        frames = np.memmap(scratch, "<i2", "w+", shape=(length, 2))
        for data, audio in connection.execute(query.add_columns(Entry.audio).execution_options(yield_per=64)):
            samples = np.frombuffer(zlib.decompress(audio), "<i2")
            frames[data["start"] : data["start"] + len(samples), data["channel"]] = samples
        out.setparams((2, 2, RATE, 0, "NONE", ""))
        out.writeframes(frames[:MOST_FRAMES].data)


def _content(connection: Connection, call_id: str, tenant: str | None) -> Any:
    query = select(Content).where(Content.call_id == call_id, _KEPT, of_tenant(Content.tenant, tenant))
    if not (content := call_id.isprintable() and connection.execute(query).first()):
        raise ClientError("session_not_found", "Nothing is stored of such a call.", 404)
    return content


def _entries(connection: Connection, call_id: str) -> list[Row]:
    query = select(Entry.kind, Entry.at_ms, Entry.data).where(Entry.call_id == call_id, Entry.kind != "audio")
    return [
        {"type": row.kind, "at_ms": row.at_ms, **row.data} for row in connection.execute(query.order_by(Entry.number))
    ]


def _transcript(entries: Sequence[Row]) -> list[Row]:
    """Each message where it first appeared, as it last stood."""
    latest = {entry["id"]: entry for entry in entries if entry["type"] == "message"}
    return [
        {name: entry[name] for name in ("id", "role", "text", "interrupted")}
        for entry in latest.values()
        if entry["text"]
    ]


def _past(connection: Connection, content: Any) -> Past:
    entries = _entries(connection, content.call_id)
    latest: Row = next((entry for entry in reversed(entries) if entry["type"] == "untold"), {})
    untold = [Announcement(**one, kind="result") for one in latest.get("results", [])]
    history = [Message(**message) for message in _transcript(entries)]
    return Past(content.call_id, content.agent, content.setup, history, untold, latest.get("keys", {}))
