"""The MCP server that mcp_agent.py starts. Given a port, it serves streamable HTTP instead."""

import sys

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shopping", log_level="WARNING")
items: list[str] = []


@server.tool()
def add_item(item: str) -> str:
    """Add an item to the shopping list."""
    items.append(item)
    return f"Added {item}."


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def read_list() -> str:
    """Read out what is on the shopping list."""
    return ", ".join(items) or "The list is empty."


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
