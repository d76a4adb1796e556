"""A bare WebSocket client that checks every event against the vendor SDK's own types."""

import asyncio
import base64
import contextlib
import json

import numpy as np
import websockets
from google.genai import types
from openai.types.live import ServerEvent
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from antiphon.conversation.audio import RATE, to_pcm16
from bench.doors import GEMINI
from tests.fakes import sound_of

LIVE, REALTIME = "/v1/live/sessions", "/v1/realtime"
FIND_TABLE = {
    "name": "find_table",
    "description": "Find a table.",
    "parameters": {"type": "object", "properties": {"day": {"type": "string"}}, "required": ["day"]},
}
_LIVE_EVENT, _REALTIME_EVENT = TypeAdapter(ServerEvent), TypeAdapter(RealtimeServerEvent)


def check_live(event):
    if not event["type"].startswith("antiphon."):
        _LIVE_EVENT.validate_python(event)


def check_realtime(event):
    _REALTIME_EVENT.validate_python(event)


def check_gemini(message):
    """These types forbid unknown fields. The SDK renames one key before it reads them."""
    if activity := message.get("voiceActivity"):
        message = {"voiceActivity": {"voiceActivityType": activity["type"], "audioOffset": activity["audioOffset"]}}
    types.LiveServerMessage.model_validate_json(json.dumps(message))


def kind_of(event):
    """Gemini's messages have no type, so their key stands for one."""
    return event.get("type") or next(iter(event.get("serverContent", event)))


def pcm(text, rate=RATE, then_s=0.0):
    """Words that the stand-in recogniser can read at any rate."""
    samples = np.pad(sound_of(text, tone_period=64), (0, round(then_s * RATE)))
    return to_pcm16(samples[np.arange(len(samples) * rate // RATE) * RATE // rate])


def b64(data):
    return base64.b64encode(data).decode()


class Client:
    def __init__(self, socket, check):
        self.socket, self.events, self._check = socket, [], check

    async def send(self, kind=None, **fields):
        await self.socket.send(json.dumps({"type": kind, **fields} if kind else fields))

    async def until(self, kind, allow_errors=False):
        async with asyncio.timeout(15):
            while True:
                self.events.append(event := json.loads(await self.socket.recv()))
                self._check(event)
                if kind_of(event) == kind:
                    return event
                assert allow_errors or kind_of(event) != "error", event

    async def error(self, kind=None, **fields):
        await self.send(kind, **fields)
        return (await self.until("error"))["error"]

    def all(self, kind):
        return [event for event in self.events if kind_of(event) == kind]

    @property
    def kinds(self):
        """In order, with each run of one kind given once."""
        kinds = list(map(kind_of, self.events))
        return [kind for before, kind in zip([None, *kinds], kinds, strict=False) if kind != before]


@contextlib.asynccontextmanager
async def connected(server, path, key=None, **options):
    check = check_gemini if GEMINI[:10] in path else check_live if LIVE in path else check_realtime
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with websockets.connect(
        f"ws{server.url[4:]}{path}", additional_headers=headers, max_queue=None, **options
    ) as socket:
        yield Client(socket, check)


def session_of(server):
    [slot] = server.exchange.slots.values()
    return slot.session


def history(server):
    return [(message.role, message.text) for message in session_of(server).memory.messages if message.text]
