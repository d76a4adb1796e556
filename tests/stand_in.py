"""The real server in a process of its own, with the models stood in for: python -m tests.stand_in --port N."""

import asyncio
import sys

from antiphon import Agent, Task
from antiphon.server.ops.logs import start_logging
from antiphon.server.serving import Server
from antiphon.settings import load_settings
from tests.fakes import fake_models

agent = Agent()


@agent.tool(side_effects=True)
async def order_pizza(task: Task) -> str:
    """Order a pizza."""
    with (settings.data_dir / "orders").open("a") as orders:
        print(task.idempotency_key, file=orders)
    while not (settings.data_dir / "baked").exists():
        await asyncio.sleep(0.02)
    return "Your pizza is on its way."


if __name__ == "__main__":
    start_logging(settings := load_settings(port=sys.argv[-1]))
    Server(settings, {"default": agent}).start(lambda: asyncio.sleep(0, fake_models()))
