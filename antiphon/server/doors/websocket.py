"""Carries any dialect over a WebSocket."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from antiphon.errors import ClientError
from antiphon.server.doors.dialect import Dialect, Outgoing, answer
from antiphon.server.exchange import Slot

POLICY_VIOLATION, TRY_AGAIN_LATER = 1008, 1013
FAREWELL_S = 2  # to send the last events to a client that may have stopped reading


class WatchedSocket(WebSocketsSansIOProtocol):
    """Reports every sign of the peer. ASGI hides pongs, which are all that a silent caller sends."""

    def data_received(self, data: bytes) -> None:
        scope: Any = getattr(self, "scope", {})
        if alive := scope.get("state", {}).get("alive"):
            alive()
        super().data_received(data)


async def converse(socket: WebSocket, slot: Slot, dialect: Dialect) -> None:
    """Until either side ends the call."""
    socket.state.alive = slot.connect().alive
    sending = asyncio.create_task(_send_events(socket, slot, dialect))
    receiving = asyncio.create_task(_receive(socket, dialect))
    ending = asyncio.create_task(slot.ended.wait())
    try:
        await asyncio.wait([sending, receiving, ending], return_when=asyncio.FIRST_COMPLETED)
        if receiving.done():
            receiving.result()
        else:
            await asyncio.wait([sending], timeout=FAREWELL_S)
    finally:
        slot.session.close("remote_hangup")
        for task in (sending, receiving, ending):
            task.cancel()


async def refuse(socket: WebSocket, message: Outgoing, error: ClientError) -> None:
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):
        await _send(socket, [message])
        await socket.close(TRY_AGAIN_LATER if error.status == 503 else POLICY_VIOLATION, error.code)


async def _receive(socket: WebSocket, dialect: Dialect) -> None:
    with contextlib.suppress(WebSocketDisconnect):
        while (message := await socket.receive())["type"] == "websocket.receive":
            text = message.get("text")
            await _send(socket, answer(dialect, message["bytes"] if text is None else text))
            await asyncio.sleep(0)  # a backlog of messages must not keep other calls waiting


async def _send_events(socket: WebSocket, slot: Slot, dialect: Dialect) -> None:
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):
        await _send(socket, dialect.opening())
        async for event in slot.session.stream():
            await _send(socket, dialect.translate(event))
        await socket.close()


async def _send(socket: WebSocket, messages: Iterable[Outgoing]) -> None:
    for message in messages:
        await (socket.send_bytes(message) if isinstance(message, bytes) else socket.send_json(message))
