"""Answers of any size. Each is written to a temporary file first, so that a slow client holds no transaction open."""

import tempfile
from collections.abc import Callable, Iterator
from typing import IO

from fastapi.responses import Response, StreamingResponse
from sqlalchemy import Connection

from antiphon.server.store import contents
from antiphon.server.store.database import Database


async def download(database: Database, fill: Callable[[Connection, IO[bytes]], None], media_type: str) -> Response:
    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(1 << 18), b"")

    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        await database.export(lambda connection: fill(connection, file))
    except BaseException:
        file.close()
        raise
    length = file.tell()
    file.seek(0)
    return StreamingResponse(chunks(), headers={"Content-Length": str(length)}, media_type=media_type)


async def recording(database: Database, call_id: str, tenant: str | None) -> Response:
    return await download(
        database, lambda connection, file: contents.write_recording(connection, call_id, tenant, file), "audio/wav"
    )
