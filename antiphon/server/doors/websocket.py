"""Carries any dialect over a WebSocket."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from pydantic_core import to_json
from starlette.websockets import WebSocket, WebSocketDisconnect
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from antiphon.errors import ClientError
from antiphon.server.cluster.node import RELAYED, Elsewhere
from antiphon.server.cluster.relay import pass_socket
from antiphon.server.doors.dialect import MOST_BYTES, MOST_UNSENT_BYTES, Dialect, Outgoing, Send

FAREWELL_S = 2  # to send the last events to a client that may have stopped reading
START_S, START_TRIES = 30, 200  # for a client that speaks first
MOST_SIDEBANDS = 4
Take = Callable[[str | bytes], Awaitable[None]]


class WatchedSocket(WebSocketsSansIOProtocol):
    """Reports every sign of the peer. ASGI hides pongs, which are all that a silent caller sends."""

    def data_received(self, data: bytes) -> None:
        scope: Any = getattr(self, "scope", {})
        if alive := scope.get("state", {}).get("alive"):
            alive()
        super().data_received(data)

    def start_keepalive(self) -> None:
        if RELAYED.encode() not in dict(self.scope["headers"]):  # a relay would answer for a client that has gone
            super().start_keepalive()


@contextlib.asynccontextmanager
async def accepted(socket: WebSocket, kind: type[Dialect], subprotocol: str | None = None) -> AsyncIterator[None]:
    """Opens the socket, and closes it as the protocol would have it, error or not."""
    await socket.accept(subprotocol if subprotocol in socket.scope["subprotocols"] else None)
    error = closing = None
    try:
        try:
            yield
        except Elsewhere as where:
            closing = await pass_socket(socket.app.state.node, where, socket)
    except ClientError as raised:
        error = raised
    except WebSocketDisconnect:
        return
    with contextlib.suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
        async with asyncio.timeout(FAREWELL_S):
            if error and (refusal := kind.refusal(error)):
                await socket.send(_framed(refusal))
            code, reason = closing or kind.closing(error)
            await socket.close(code, reason.encode()[:123].decode(errors="ignore"))


async def started[T](socket: WebSocket, kind: type[Dialect], start: Callable[[str | bytes], Awaitable[T]]) -> T:
    """For protocols in which the client's first message sets the call up. After a mistake it may try again."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(START_S):
            for _ in range(START_TRIES):
                try:
                    if len(message := await _next(socket)) > MOST_BYTES:
                        raise ClientError("message_too_large", f"A message is over the limit of {MOST_BYTES} bytes.")
                    return await start(message)
                except Elsewhere as where:
                    where.opening = message
                    raise
                except ClientError as error:
                    if error.status in (429, 503) or not (refusal := kind.refusal(error)):
                        raise
                    await socket.send(_framed(refusal))
    raise ClientError("session_not_started", f"No session was started within {START_S} s or {START_TRIES} messages.")


async def converse(socket: WebSocket, dialect: Dialect, carrier: Callable[[Send], Take] | None = None) -> None:
    """Until either side ends the call. A `carrier` has the socket to itself, and leaves the dialect its sidebands."""
    outbox = _Outbox(socket, overflow=dialect.drop)
    if not carrier:
        dialect.primary = outbox.put
    take = carrier(outbox.put) if carrier else dialect.take
    socket.state.alive = dialect.alive
    beating = asyncio.create_task(dialect.beat())
    try:
        dialect.connect()
        await _relay(socket, dialect, outbox, take)
    finally:
        beating.cancel()
        dialect.drop("remote_hangup")


async def observe(socket: WebSocket, dialect: Dialect) -> None:
    """A sideband. However it ends, the call goes on."""
    if len(dialect.sidebands) >= MOST_SIDEBANDS:
        raise ClientError("too_many_sidebands", f"A call takes at most {MOST_SIDEBANDS} sidebands.")
    outbox = _Outbox(socket, overflow=lambda: None)
    dialect.joined(outbox.put)
    try:
        await _relay(socket, dialect, outbox, partial(dialect.take, sideband=outbox.put))
    finally:
        dialect.sidebands.remove(outbox.put)


class _Outbox:
    def __init__(self, socket: WebSocket, overflow: Callable[[], None]) -> None:
        self._queue: asyncio.Queue[tuple[dict[str, Any], int] | None] = asyncio.Queue()
        self._bytes = 0
        self._overflow = overflow
        self.sending = asyncio.create_task(self._send(socket))

    def put(self, message: Outgoing) -> None:
        if self._bytes > MOST_UNSENT_BYTES:
            self.sending.cancel()
            return self._overflow()
        frame = _framed(message)
        size = len(frame.get("text") or frame["bytes"])
        self._bytes += size
        self._queue.put_nowait((frame, size))

    async def flush(self) -> None:
        self._queue.put_nowait(None)
        await asyncio.wait([self.sending], timeout=FAREWELL_S)

    async def _send(self, socket: WebSocket) -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):
            while waiting := await self._queue.get():
                await socket.send(waiting[0])
                self._bytes -= waiting[1]


async def _relay(socket: WebSocket, dialect: Dialect, outbox: _Outbox, take: Take) -> None:
    async def receive() -> None:
        while True:
            await take(await _next(socket))
            await asyncio.sleep(0)  # a backlog of messages must not keep other calls waiting

    receiving, ending = asyncio.create_task(receive()), asyncio.create_task(dialect.gone.wait())
    try:
        await asyncio.wait([receiving, ending, outbox.sending], return_when=asyncio.FIRST_COMPLETED)
        error = receiving.exception() if receiving.done() else None
        receiving.cancel()
        if not isinstance(error, WebSocketDisconnect):
            await outbox.flush()
        if error:
            raise error
    finally:
        for task in (receiving, ending, outbox.sending):
            task.cancel()


async def _next(socket: WebSocket) -> str | bytes:
    message = await socket.receive()
    if message["type"] != "websocket.receive":
        raise WebSocketDisconnect
    content: str | bytes = message["bytes"] if message.get("text") is None else message["text"]
    return content


def _framed(message: Outgoing) -> dict[str, Any]:
    content = {"bytes": message} if isinstance(message, bytes) else {"text": to_json(message).decode()}
    return {"type": "websocket.send", **content}
