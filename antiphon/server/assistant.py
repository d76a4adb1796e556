"""The agent that is served when no file is given."""

import asyncio
import os
import shutil
import time
from pathlib import Path

from antiphon.delegation.agent import Agent
from antiphon.delegation.task import Task, ToolError

WATCH_S = 15

agent = Agent(instructions="You are Antiphon, a friendly and helpful assistant.")


@agent.tool(status="Counting down your timer", scheduling="interrupt", timeout_s=3700, update_every_s=60)
async def set_timer(seconds: int = 0, minutes: int = 0) -> str:
    """Set a countdown timer."""
    total = 60 * minutes + seconds
    if not 0 < total <= 3600:
        raise ToolError("Tell me a time between one second and one hour.")
    await asyncio.sleep(total)
    return "The timer has finished. Time is up."


@agent.tool(status="Watching this machine for 15 seconds", examples=("Run a health check.", "How is the server doing?"))
async def check_server_health(task: Task) -> str:
    """Run a health check on this server's processor and disk."""
    started = time.process_time()
    await asyncio.sleep(WATCH_S / 2)
    free_gb = shutil.disk_usage(Path.home()).free / 1e9
    task.progress(f"The disk has {free_gb:.0f} gigabytes free. I'm still measuring the processor")
    await asyncio.sleep(WATCH_S / 2)
    share = (time.process_time() - started) / WATCH_S / (os.cpu_count() or 1)
    return f"The voice server used {share:.0%} of the processor, and the disk has {free_gb:.0f} gigabytes free."
