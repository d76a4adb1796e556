"""Functions, HTTP endpoints, MCP servers and remote models, against real local servers."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from datetime import date
from enum import Enum
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx2
import psutil
import pytest
from pydantic import BaseModel

from antiphon import Agent
from antiphon.conversation.history import Message
from antiphon.delegation.board import Board, Line
from antiphon.delegation.http import http_tool
from antiphon.delegation.mcp import McpConnection
from antiphon.delegation.task import Call
from antiphon.models.protocols import Tokens
from antiphon.models.remote.llm import RemoteLLM
from antiphon.server.agent_file import load_agent
from antiphon.settings import HttpTool, LlmEndpoint, McpServer
from tests.serving import eventually

EXAMPLES = Path(__file__).parents[1] / "examples"


async def run(tool, **arguments):
    entry = Board(Line(Call("call"), lambda event: None, lambda note: None, lambda: None), 8).start(tool, arguments)
    await entry.runner
    return entry.task.state, entry.task.detail


@pytest.fixture
def web():
    """Records each request, and answers with `web.reply`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append((self.path, self.headers, json.loads(body or "null")))
            status, kind, content = server.reply
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(content.encode())

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.reply, server.url = (
            [],
            (200, "text/plain", "fine"),
            f"http://127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def completion(**message):
    return 200, "application/json", json.dumps({"choices": [{"index": 0, "message": {"role": "assistant", **message}}]})


class Room(Enum):
    TERRACE = "terrace"
    BAR = "bar"


class Guest(BaseModel):
    name: str
    age: int | None = None


async def test_a_schema_reaches_the_model_unsimplified_and_arguments_arrive_typed(web):
    agent, received = Agent(), []

    @agent.tool
    def book(day: date, room: Room, guests: list[Guest], extras: dict[str, Any] | None = None) -> None:
        """Book a room."""
        received.append((day, room, guests, extras))

    arguments = {"day": "2027-01-08", "room": "bar", "guests": [{"name": "A"}], "extras": {"cake": {"candles": 3}}}
    web.reply = completion(
        tool_calls=[{"id": "1", "type": "function", "function": {"name": "book", "arguments": json.dumps(arguments)}}]
    )
    [call] = await RemoteLLM(LlmEndpoint(base_url=web.url), "m").call_tools(
        [Message("user", "x")], [agent.tools[0].spec], False, Tokens()
    )

    assert web.requests[0][2]["tools"][0]["function"] == {
        "name": "book",
        "description": "Book a room.",
        "parameters": {
            "type": "object",
            "additionalProperties": False,
            "required": ["day", "room", "guests"],
            "properties": {
                "day": {"type": "string", "format": "date"},
                "room": {"$ref": "#/$defs/Room"},
                "guests": {"type": "array", "items": {"$ref": "#/$defs/Guest"}},
                "extras": {
                    "anyOf": [{"type": "object", "additionalProperties": True}, {"type": "null"}],
                    "default": None,
                },
            },
            "$defs": {
                "Room": {"title": "Room", "type": "string", "enum": ["terrace", "bar"]},
                "Guest": {
                    "title": "Guest",
                    "type": "object",
                    "required": ["name"],
                    "properties": {
                        "name": {"type": "string"},
                        "age": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
                    },
                },
            },
        },
    }
    assert await run(agent.tools[0], **call.arguments) == ("completed", "")
    assert await run(agent.tools[0], **arguments | {"day": "2027-02-30"}) == ("failed", "")
    assert received == [(date(2027, 1, 8), Room.BAR, [Guest(name="A")], {"cake": {"candles": 3}})]


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_a_tool_that_blocks_its_thread_times_out_while_the_loop_runs_on(kind):
    agent, release = Agent(), threading.Event()

    def plain() -> None:
        """Block."""
        release.wait()

    async def coroutine() -> None:
        """Block."""
        release.wait()

    agent.tool(timeout_s=0.1)(plain if kind == "plain" else coroutine)
    try:
        assert await run(agent.tools[0]) == ("failed", "It took too long.")
    finally:
        release.set()


async def test_arguments_stay_text_in_a_url(web):
    schema = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
    declared = HttpTool(
        name="order", description="d", url=web.url + "/orders/{order}?shop=1", parameters=schema, headers={"X-Key": "k"}
    )
    async with httpx2.AsyncClient() as client:
        tool = http_tool(declared, client)
        assert await run(tool, order="../admin?x=1#", note="a&b=c\r\n", shop="2") == ("completed", "fine")
        assert await run(tool, order="..") == ("failed", "")
        web.reply = (500, "text/plain", "secret")
        assert await run(tool, order="1") == ("failed", "")

    path, headers, _ = web.requests[0]
    assert path == "/orders/..%2Fadmin%3Fx%3D1%23?shop=1&note=a%26b%3Dc%0D%0A"
    assert headers["X-Key"] == "k" and len(web.requests) == 2


async def test_a_remote_talker_streams_and_never_sends_the_shells_openai_key(web, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "personal")
    chunks = [
        {"choices": [{"index": 0, "delta": delta}]}
        for delta in ({"role": "assistant"}, {"content": "Hi"}, {"content": "."})
    ]
    web.reply = (
        200,
        "text/event-stream",
        "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in [*chunks, {"choices": []}]),
    )

    assert [
        text async for text in RemoteLLM(LlmEndpoint(base_url=web.url), "m").stream([Message("user", "x")], 9, Tokens())
    ] == [
        "Hi",
        ".",
    ]
    assert "personal" not in str(web.requests[0][1])


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ((429, "application/json", "{}"), "refused.*429"),
        ((400, "application/json", '{"input": "x"}'), "400[^x]*$"),
        (completion(), "nothing"),
    ],
)
async def test_a_remote_model_that_refuses_or_says_nothing_is_an_error(web, reply, error):
    web.reply = reply
    with pytest.raises((RuntimeError, ValueError), match=error):
        await RemoteLLM(LlmEndpoint(base_url=web.url), "m").call_tools([Message("user", "x")], [], False, Tokens())


async def test_an_mcp_server_over_stdio_is_started_again_after_it_dies():
    connection = McpConnection(load_agent(EXAMPLES / "mcp_agent.py").mcp_servers[0])
    add, read = await connection.tools()
    try:
        assert (add.options.side_effects, read.options.side_effects) == (True, False)
        await run(add, item="milk")
        assert await run(read) == ("completed", "milk")

        [child] = [child for child in psutil.Process().children() if "shopping_server.py" in str(child.cmdline())]
        child.kill()
        assert await run(read) == ("failed", "")
        assert await run(read) == ("completed", "The list is empty.")
    finally:
        await connection.close()


async def test_an_mcp_server_over_http():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    connection = McpConnection(McpServer(url=f"http://127.0.0.1:{port}/mcp", tools={"add_item": {"confirm": True}}))
    with subprocess.Popen([sys.executable, EXAMPLES / "shopping_server.py", str(port)]) as process:
        try:
            await eventually(lambda: psutil.Process(process.pid).net_connections())
            add, _ = await connection.tools()
            assert add.options.confirm and add.options.side_effects
            assert await run(add, item="tea") == ("completed", "Added tea.")
        finally:
            process.kill()
    assert await run(add, item="tea") == ("failed", "")
    await connection.close()


async def test_the_restaurant_never_overbooks(tmp_path, monkeypatch):
    monkeypatch.setenv("BOOKINGS_DB", str(tmp_path / "bookings.db"))
    tools = {tool.name: tool for tool in load_agent(EXAMPLES / "restaurant.py").tools}
    outcomes = await asyncio.gather(
        *(run(tools["book_table"], day="2027-01-08", guests=12, name=name) for name in "AB")
    )

    assert sorted(state for state, _ in outcomes) == ["completed", "failed"]
    assert await run(tools["find_table"], day="2027-01-08", guests=9) == ("completed", "Only 8 seats are left.")


async def test_the_support_desk_takes_search_operators_as_words():
    [search] = load_agent(EXAMPLES / "support_desk.py").tools

    assert "three years" in (await run(search, question='warranty" AND NEAR('))[1]
