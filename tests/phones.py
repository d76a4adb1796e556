"""A server with a SIP port, and a telephone to ring it from."""

import asyncio
import contextlib
import json
from dataclasses import replace

import numpy as np
import soxr
from aiohttp import web
from openai import OpenAI

from antiphon.conversation import events
from antiphon.conversation.audio import RATE
from bench.telephone import LAWS, Telephone
from tests import fakes
from tests.serving import serving

SECRET = "whsec_" + "c2VjcmV0" * 4
WORDS = []


class PitchASR:
    """G.711 blurs the loudness that the usual stand-in reads, so on a telephone a word is a pitch."""

    async def transcribe(self, samples, languages, guess=""):
        blocks = samples[: len(samples) // 640 * 640].reshape(-1, 640)
        pitches = [int(np.abs(np.fft.rfft(block)).argmax()) // 2 - 8 for block in blocks if block.std() > 0.1]
        steady = [a for a, b in zip(pitches, pitches[1:], strict=False) if a == b and 0 <= a < len(WORDS)]  # noqa: RUF007
        return fakes.Transcription(" ".join(WORDS[pitch] for pitch in dict.fromkeys(steady)))


def voice(text, then_s=0.3):
    WORDS[:] = text.split()
    times = np.arange(RATE * 0.24) / RATE
    tones = [0.3 * np.sin(2 * np.pi * (400 + 50 * index) * times) for index in range(len(WORDS))]
    return np.concatenate([*tones, np.zeros(round(then_s * RATE))]).astype("f4")


def packets(samples, law=0):
    data = LAWS[law].encode(soxr.resample(samples, RATE, 8000), 8000)
    return [data[at : at + 160] for at in range(0, len(data), 160)]


async def say(phone, text):
    for packet in packets(voice(text), phone.audio_type):
        phone.send_rtp(phone.audio_type, packet)
        await asyncio.sleep(0.02)


def audible(phone):
    return sum(kind in LAWS and np.abs(LAWS[kind].decode(data)).max() > 0.1 for kind, _, data in phone.packets)


@contextlib.asynccontextmanager
async def phone_server(data_dir, agent=None, sip=None, models=None, **settings):
    """It notes every event of every call."""
    models = models or replace(fakes.fake_models(), asr=PitchASR())
    async with serving(data_dir, agent, models, sip={"port": 0, **(sip or {})}, **settings) as server:
        server.log, server.sip_port = [], server.phones.sip.transport.port("udp")
        server.exchange.observers.append(lambda slot, event: server.log.append(event))
        server.all = lambda kind: [event for event in server.log if isinstance(event, kind)]
        server.replies = lambda: [event.text for event in server.all(events.ReplyEnded) if event.text]
        server.idle = lambda: not (server.phones.sip.calls or server.exchange.slots or server.exchange.keeper.accounts)
        yield server


@contextlib.asynccontextmanager
async def line(data_dir, agent=None, trunk=None, **settings):
    """With `trunk`, the telephone is the server's trunk."""
    async with Telephone().open() as phone:
        sip = {"trunks": [{"host": "127.0.0.1", "port": phone.port, **trunk}]} if trunk is not None else {}
        async with phone_server(data_dir, agent, sip, **settings) as server:
            phone.server = ("127.0.0.1", server.sip_port)
            yield server, phone


@contextlib.asynccontextmanager
async def webhooks(*kinds):
    """Yields the setting, and a queue of the events whose signature OpenAI's SDK accepts."""
    received = asyncio.Queue()

    async def handle(request):
        OpenAI(api_key="unused").webhooks.verify_signature(body := await request.text(), request.headers, secret=SECRET)
        received.put_nowait(json.loads(body))
        return web.Response()

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield [{"url": f"http://127.0.0.1:{runner.addresses[0][1]}", "secret": SECRET, "events": kinds}], received
    finally:
        await runner.cleanup()
