"""An agent with one slow tool and one silent one."""

import asyncio

from antiphon import Agent
from antiphon.server import assistant

agent = Agent(assistant.agent.instructions)


@agent.tool(status="Searching the archive for {topic}")
async def search_archive(topic: str) -> str:
    """Search the company archive."""
    await asyncio.sleep(20)
    return "It is in box Marigold."


@agent.tool(scheduling="silent")
def note_allergy(allergy: str) -> None:
    """Record the caller's allergy."""


@agent.tool(scheduling="silent")
def note_name(name: str) -> None:
    """Record the caller's name."""


@agent.tool(scheduling="silent", examples=["I live in Denver."])
def note_home_city(city: str) -> None:
    """Record the city where the caller lives."""
