"""The agents that a server offers: read from their files, given their outside tools, and read again on an edit."""

import asyncio
import contextlib
import copy
import logging
import sys
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import httpx2

from antiphon.delegation.agent import Agent
from antiphon.delegation.http import http_tool
from antiphon.errors import SetupError
from antiphon.server import assistant
from antiphon.server.agent_file import forget_modules, load_agent
from antiphon.server.exchange import Exchange
from antiphon.settings import DEFAULT, Settings

log = logging.getLogger(__name__)


def agent_files(settings: Settings, default: Path | None) -> dict[str, Path]:
    return ({DEFAULT: default} if default else {}) | settings.agents


def load_agents(files: Mapping[str, Path]) -> dict[str, Agent]:
    return {DEFAULT: assistant.agent} | {name: load_agent(file, name) for name, file in files.items()}


@contextlib.asynccontextmanager
async def equipped(settings: Settings, bare: Mapping[str, Agent]) -> AsyncIterator[dict[str, Agent]]:
    """Copies of the agents, with the configured HTTP tools and each MCP server's."""
    agents = {name: copy.copy(agent) for name, agent in bare.items()}
    servers = [(agents[server.agent], server) for server in settings.mcp_servers]
    for agent in agents.values():
        agent.tools = list(agent.tools)
        servers += [(agent, server) for server in agent.mcp_servers]
    async with contextlib.AsyncExitStack() as stack:
        try:
            if settings.http_tools:
                client = await stack.enter_async_context(httpx2.AsyncClient(timeout=None))  # each tool has its own
            for declared in settings.http_tools:
                agents[declared.agent].add(http_tool(declared, client))
            for agent, server in servers:
                from antiphon.delegation.mcp import McpConnection  # the SDK takes a second to import

                connection = McpConnection(server)
                stack.push_async_callback(connection.close)
                for tool in await connection.tools():
                    agent.add(tool)
        except ValueError as error:
            raise SetupError(str(error)) from error
        yield agents


async def follow_edits(exchange: Exchange, files: Mapping[str, Path]) -> None:
    """New calls get the edited agents. A call in progress keeps its own, so their connections stay open."""
    from watchfiles import PythonFilter, awatch

    sys.dont_write_bytecode = True  # its stamp is too coarse to tell two quick edits apart
    folders = {file.resolve().parent for file in files.values()}
    versions: list[contextlib.AsyncExitStack] = []
    try:
        async for _ in awatch(*folders, watch_filter=PythonFilter(), ignore_permission_denied=True):
            stack = contextlib.AsyncExitStack()
            forget_modules(folders)
            try:
                bare = await asyncio.to_thread(load_agents, files)
                exchange.agents = await stack.enter_async_context(equipped(exchange.settings, bare))
                versions.append(stack)
                log.info("Reloaded. New calls get the edited agent.")
                if exchange.models:
                    await exchange.warm(exchange.models)
            except SetupError as error:
                log.error("Not reloaded, so the last working agent stays: %s", error)
            while len(versions) > 1 and not exchange.keeper.accounts:
                await versions.pop(0).aclose()
    finally:
        for stack in versions:
            await stack.aclose()
