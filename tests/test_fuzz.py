"""Whatever a client sends, in whatever order, is acted on or refused in its own protocol."""

import asyncio
import contextlib
import json
import math

import looptime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon import Agent
from antiphon.errors import ClientError
from antiphon.server.call.options import Options
from antiphon.server.cluster.node import Node
from antiphon.server.doors.gemini import shapes as gemini
from antiphon.server.doors.gemini.dialect import Gemini
from antiphon.server.doors.live import shapes as live
from antiphon.server.doors.live.dialect import Live
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.pcm import Pcm
from antiphon.server.doors.realtime.config import Config
from antiphon.server.doors.realtime.dialect import Realtime
from antiphon.server.exchange import Exchange
from antiphon.settings import Settings
from tests import fakes
from tests.clients import FIND_TABLE, b64, check_gemini, check_live, check_realtime, pcm

SPEECH = "<speech>"
TYPED = {
    "type": "message",
    "role": "user",
    "id": "a",
    "content": [{"type": "input_text", "text": "Find a table Friday."}],
}
RESPONSES = {"type": "responses", "responses": {"model": "m", "tools": [{"type": "function", **FIND_TABLE}]}}
EVENTS = {
    "live": [
        {"type": "session.input_audio.append", "audio": SPEECH},
        {"type": "session.update", "session": {"delegation": RESPONSES}},
        {"type": "session.commentary.append", "content": "Hello.", "delegation_id": None},
        {"type": "session.instructions.append", "content": "Say hello.", "delegation_id": None},
        {"type": "response.item.create", "item": TYPED},
        {"type": "response.create"},
        {"type": "antiphon.end_turn"},
    ],
    "realtime": [
        {"type": "input_audio_buffer.append", "audio": SPEECH},
        *({"type": kind} for kind in ("input_audio_buffer.commit", "input_audio_buffer.clear", "response.cancel")),
        {"type": "session.update", "session": {"tools": [FIND_TABLE], "audio": {"output": {"voice": {"id": "v"}}}}},
        {"type": "session.update", "session": {"audio": {"input": {"turn_detection": None, "transcription": {}}}}},
        {"type": "conversation.item.create", "item": TYPED, "previous_item_id": "root"},
        {"type": "conversation.item.delete", "item_id": "a"},
        {"type": "conversation.item.truncate", "item_id": "a", "content_index": 0, "audio_end_ms": 1},
        {"type": "response.create", "response": {"output_modalities": ["text"], "metadata": {"a": "b"}}},
        {"type": "response.create"},
    ],
    "gemini": [
        {"realtimeInput": {"audio": {"data": SPEECH, "mimeType": "audio/pcm;rate=24000"}, "audioStreamEnd": True}},
        {"realtimeInput": {"mediaChunks": [{"data": SPEECH, "mimeType": "audio/pcm;rate=24000"}]}},
        {"realtimeInput": {"text": "Find a table Friday."}},
        {"clientContent": {"turns": [{"role": "model", "parts": [{"text": "Hi"}]}], "turnComplete": True}},
        {"toolResponse": {"functionResponses": [{"id": "x", "response": {"scheduling": "SILENT"}}]}},
        {"setup": {"tools": [{"functionDeclarations": [FIND_TABLE]}], "systemInstruction": "Hi"}},
    ],
    "pcm": [{}],
}
CHECKS = {"live": check_live, "realtime": check_realtime, "gemini": check_gemini, "pcm": lambda event: None}
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
JUNK = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner), max_leaves=4)


def spoilt(value):
    """The value with one part of it, at any depth, replaced."""
    if not isinstance(value, dict | list) or not value:
        return JUNK
    keys = list(value) if isinstance(value, dict) else range(len(value))

    def within(key):
        if isinstance(value, dict):
            return spoilt(value[key]).map(lambda new: value | {key: new})
        return spoilt(value[key]).map(lambda new: [*value[:key], new, *value[key + 1 :]])

    return st.one_of(*map(within, keys), *map(within, keys), JUNK)


async def dialect_for(door, exchange):
    overrides = Overrides(exchange.settings)
    if door == "live":
        config = live.SessionConfig.model_validate({"model": "m", "delegation": RESPONSES})
        return Live(await exchange.admit("t", None, await config.options(overrides)), config, overrides, None)
    if door == "realtime":
        config = await Config.initial({}, overrides)
        return Realtime(await exchange.admit("t", None, config.options), config)
    if door == "gemini":
        setup = gemini.Setup.model_validate(EVENTS[door][-1]["setup"])
        return Gemini(await exchange.admit("t", None, await setup.options(overrides)), setup, overrides, math.inf)
    return Pcm(await exchange.admit("t", None, Options()))


async def play(door, script):
    exchange, sent = Exchange(Settings(), {"default": Agent()}, None, Node()), []
    exchange.keeper.open = lambda *_: asyncio.sleep(0)  # nothing is stored
    exchange.models = fakes.fake_models()
    exchange.models.talker.calls = {"Friday": [("find_table", {"day": "Friday"})]}
    dialect = await dialect_for(door, exchange)
    dialect.primary = lambda message: sent.append(json.loads(json.dumps(message, default=repr)))
    dialect.session.start()
    for message, pause_s in script:
        if not isinstance(message, bytes):
            message = json.dumps(message).replace(SPEECH, b64(pcm("Find a table Friday.", 24_000)))
        with contextlib.suppress(ClientError):
            await asyncio.wait_for(dialect.take(message), 30)
        await asyncio.sleep(pause_s)
    await asyncio.sleep(6)
    assert not dialect.session.closed
    dialect.session.close()
    await exchange.close()
    return sent


@pytest.mark.parametrize("door", EVENTS)
@settings(max_examples=60)
@given(st.data())
def test_any_messages_get_well_formed_events_and_never_break_the_call(door, data):
    sound = st.sampled_from(EVENTS[door])
    messages = st.one_of(sound, sound, sound, sound.flatmap(spoilt), st.binary(max_size=9))
    script = data.draw(st.lists(st.tuples(messages, st.sampled_from([0, 0, 0.3, 1.5])), min_size=4, max_size=12))
    fakes.VOCABULARY.clear()
    with (
        pytest.MonkeyPatch.context() as patch,
        asyncio.Runner() as runner,
    ):
        patch.setattr(asyncio, "to_thread", lambda work: asyncio.sleep(0, work()))  # stays on the virtual clock
        looptime.patch_event_loop(runner.get_loop())
        sent = runner.run(play(door, script))

    for event in sent:
        CHECKS[door](event)
    assert "server_error" not in str(sent)
    chain = [
        event["type"]
        for event in sent
        if isinstance(event, dict) and event.get("type") in ("response.created", "response.done")
    ]
    assert chain == (["response.created", "response.done"] * len(chain))[: len(chain)]
