"""Uses an MCP server's tools: antiphon serve examples/mcp_agent.py"""

import sys
from pathlib import Path

from antiphon import Agent

agent = Agent(instructions="You look after a shopping list.", greeting="What do you need?")
agent.mcp([sys.executable, str(Path(__file__).with_name("shopping_server.py"))])
