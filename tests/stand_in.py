"""The real server in a process of its own, with the models stood in for: python -m tests.stand_in --port N."""

import asyncio
import sys

import uvloop

from antiphon import Agent
from antiphon.server.ops.logs import start_logging
from antiphon.server.serving import Server
from antiphon.settings import load_settings
from tests.fakes import fake_models

if __name__ == "__main__":
    start_logging(settings := load_settings(port=sys.argv[-1]))
    uvloop.run(Server(settings, {"default": Agent()}).run_with(lambda: asyncio.sleep(0, fake_models())))
