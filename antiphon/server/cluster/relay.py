"""Passes a request or a WebSocket to the node that has its call. That node checks the key again."""

import asyncio
import contextlib

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from antiphon.errors import ClientError
from antiphon.server.cluster.node import ANSWER_S, RELAYED, Elsewhere, Node

SIGN_EVERY_S = 0.1
SERVICE_RESTART = 1012


async def pass_request(node: Node, url: str, request: Request, answer_s: float = ANSWER_S) -> Response:
    body = getattr(request.state, "body", b"")
    answer = await node.request(request.method, _at(url, request), answer_s, headers=_headers(request), content=body)
    if not answer:
        raise _unreachable()
    kept = {name: value for name, value in answer.headers.items() if name in ("content-type", "retry-after")}
    return Response(answer.content, answer.status_code, kept)


async def pass_socket(node: Node, where: Elsewhere, socket: WebSocket) -> tuple[int, str]:
    """Returns the close code and reason."""
    try:
        other = await connect(
            _at(where.url, socket).replace("http", "ws", 1),
            additional_headers=_headers(socket),
            subprotocols=socket.scope["subprotocols"] or None,
            ssl=node.trust if where.url.startswith("https") else None,
            proxy=None,
            compression=None,
            ping_interval=None,
            max_size=None,
            open_timeout=3,
            close_timeout=1,
        )
    except (OSError, WebSocketException) as error:
        raise _unreachable() from error
    async with other:
        work = (_up(socket, other, where.opening), _down(other, socket), _signs_of_life(socket, other))
        tasks = list(map(asyncio.create_task, work))
        try:
            await asyncio.wait(tasks[:2], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
    lost = other.close_code in (None, 1005, 1006)  # codes that may not be sent
    return (SERVICE_RESTART, "") if lost else (other.close_code or 0, other.close_reason or "")


async def _up(socket: WebSocket, other: ClientConnection, opening: str | bytes | None) -> None:
    with contextlib.suppress(WebSocketException):
        if opening is not None:
            await other.send(opening)
        while (message := await socket.receive())["type"] == "websocket.receive":
            await other.send(message["bytes"] if message.get("text") is None else message["text"])
        return
    await asyncio.Future()  # the node has closed, and its last words are still to be passed on


async def _down(other: ClientConnection, socket: WebSocket) -> None:
    with contextlib.suppress(WebSocketException, WebSocketDisconnect, RuntimeError):
        async for message in other:
            await socket.send({"type": "websocket.send", "text" if isinstance(message, str) else "bytes": message})


async def _signs_of_life(socket: WebSocket, other: ClientConnection) -> None:
    """The other node does not ping a relay, so it bills only for as long as the client shows itself."""
    seen = asyncio.Event()
    socket.state.alive = seen.set
    with contextlib.suppress(WebSocketException):
        while await seen.wait():
            seen.clear()
            await other.pong()
            await asyncio.sleep(SIGN_EVERY_S)


def _at(url: str, connection: HTTPConnection) -> str:
    target: bytes = connection.scope["raw_path"] + b"?" + connection.scope["query_string"]
    return url + target.decode("latin-1").removesuffix("?")


def _headers(connection: HTTPConnection) -> dict[str, str]:
    """Host and Origin were checked here."""
    names = ("authorization", "x-goog-api-key", "content-type")
    kept = {name: value for name, value in connection.headers.items() if name in names and value.isascii()}
    return kept | {RELAYED: "1"}


def _unreachable() -> ClientError:
    return ClientError("node_unavailable", "The node that has this call does not answer. Try again shortly.", 503)
