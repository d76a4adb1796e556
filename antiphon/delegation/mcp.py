"""Makes tools of an MCP server's, over stdio or streamable HTTP."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CONNECTION_CLOSED, TextContent

from antiphon.delegation.task import Task
from antiphon.delegation.tool import Tool
from antiphon.errors import SetupError
from antiphon.models.protocols import ToolSpec
from antiphon.settings import McpServer, ToolOptions

CONNECT_S = 30
log = logging.getLogger(__name__)


class McpConnection:
    """One connection for all calls. After a failure, the next task opens a new one."""

    def __init__(self, server: McpServer) -> None:
        if bool(server.command) == bool(server.url):
            raise SetupError("mcp_servers: expected either a command or a url")
        self._server = server
        self._holder: asyncio.Task[None] | None = None

    async def tools(self) -> list[Tool]:
        try:
            client = await self._client()
            page = await client.list_tools()
            listed = page.tools
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                listed += page.tools
        except Exception as error:
            where = self._server.url.host if self._server.url else " ".join(self._server.command)
            raise SetupError(f"Cannot list the tools of the MCP server '{where}': {error!r}") from error
        if unknown := set(self._server.tools) - {tool.name for tool in listed}:
            raise SetupError(f"mcp_servers.tools: the server has no tool named {', '.join(sorted(unknown))}")
        tools = []
        for tool in listed:
            # MCP's default is that a tool may change something.
            changes = not (tool.annotations and tool.annotations.read_only_hint)
            chosen = self._server.tools.get(tool.name, ToolOptions()).model_dump(exclude_unset=True)
            spec = ToolSpec(tool.name, tool.description or tool.name, tool.input_schema)
            tools.append(Tool(spec, self._call, ToolOptions(**{"side_effects": changes, **chosen})))
        return tools

    async def close(self) -> None:
        holder, self._holder = self._holder, None
        if holder:
            holder.cancel()
            await asyncio.wait([holder])

    async def _call(self, task: Task) -> Any:
        client = await self._client()
        try:
            result = await client.call_tool(
                task.name,
                task.arguments,
                progress_callback=partial(_report, task),
                meta={"antiphon/idempotency_key": task.idempotency_key},  # type: ignore[arg-type]
            )
        except Exception as error:
            if not isinstance(error, MCPError) or error.code == CONNECTION_CLOSED or self._server.url:
                await self.close()
            raise
        text = "\n".join(part.text for part in result.content if isinstance(part, TextContent))
        if result.is_error:
            raise RuntimeError(text)
        return text or result.structured_content

    async def _client(self) -> Client:
        if not self._holder or self._holder.done():
            self._connected: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(self._connected))
        return await asyncio.wait_for(asyncio.shield(self._connected), CONNECT_S)

    async def _hold(self, connected: asyncio.Future[Client]) -> None:
        """The SDK's client must be entered and left by one task."""
        server = self._server
        try:
            async with AsyncExitStack() as stack:
                if server.url:
                    headers = {name: value.get_secret_value() for name, value in server.headers.items()}
                    http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
                    transport: Any = streamable_http_client(str(server.url), http_client=http)
                else:
                    env = {name: value.get_secret_value() for name, value in server.env.items()}
                    transport = StdioServerParameters(command=server.command[0], args=server.command[1:], env=env)
                connected.set_result(await stack.enter_async_context(Client(transport)))
                await asyncio.Future()
        except Exception as error:
            if connected.done():
                log.warning("An MCP connection ended: %r", error)
            else:
                connected.set_exception(error)


async def _report(task: Task, progress: float, total: float | None, message: str | None) -> None:
    if message:
        task.progress(message)
