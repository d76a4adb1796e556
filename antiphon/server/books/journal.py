"""Gathers what is to be kept of one call, until it has been written."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from pydantic.alias_generators import to_snake

from antiphon.conversation import events
from antiphon.conversation.audio import RATE, Resampler, Samples, to_pcm16
from antiphon.server.call.session import Session
from antiphon.server.store.ledger import Row

KEPT = (
    events.Transcript,
    events.ReplyStarted,
    events.ReplyEnded,
    events.Waited,
    events.TaskChanged,
    events.Reasoned,
    events.Failure,
    events.Closed,
)
CALLER, AGENT = 0, 1  # channels
JITTER = RATE // 4  # samples by which audio may be late and still follow on without a gap
MOST_UNWRITTEN_AUDIO = 64 << 20  # bytes: at least a quarter of an hour
log = logging.getLogger(__name__)


class Journal:
    def __init__(self, session: Session, records_audio: bool) -> None:
        self._session = session
        self._unwritten: list[Row] = []
        self._count = self._audio_bytes = 0
        self._messages: dict[str, str] = {}  # as last noted
        self._untold: Row = {"results": [], "keys": {}}
        self._sound = {CALLER: bytearray(), AGENT: bytearray()}
        self._reached = {CALLER: 0, AGENT: 0}  # samples into the call
        self._resampler = Resampler() if records_audio else None
        session.listeners.append(self._note)
        if records_audio:
            session.ears.record = partial(self._record, CALLER)

    def unwritten(self) -> list[Row]:
        """The history is compared, not followed, because clients edit it."""
        messages = self._session.memory.messages
        for message in messages:
            if self._messages.get(message.id) != message.text:
                self._add("message", {name: getattr(message, name) for name in ("id", "role", "text", "interrupted")})
        noted, self._messages = self._messages, {message.id: message.text for message in messages}
        for removed in noted.keys() - self._messages.keys():
            self._add("message", {"id": removed, "text": ""})
        board = self._session.desk.board
        results = [{"text": str(one.text), "cue": one.cue} for one in board.untold]
        untold = {"results": results, "keys": board.unfinished_keys}
        if untold != self._untold:
            self._untold = untold
            self._add("untold", untold)
        for channel in self._sound:
            self._cut(channel)
        return list(self._unwritten)

    def written(self, entries: Sequence[Row]) -> None:
        del self._unwritten[: len(entries)]
        self._audio_bytes -= sum(len(entry["audio"] or b"") for entry in entries)

    def _note(self, event: events.Event) -> None:
        if isinstance(event, KEPT):
            self._add(to_snake(type(event).__name__), asdict(event))
        elif isinstance(event, events.Audio) and self._resampler:
            self._record(AGENT, self._resampler(event.samples, event.rate))

    def _record(self, channel: int, samples: Samples) -> None:
        start = self._session.now_ms() * RATE // 1000 - len(samples) * (channel == CALLER)
        if start > self._reached[channel] + JITTER:
            self._cut(channel)
            self._reached[channel] = start
        self._sound[channel] += to_pcm16(samples)
        self._reached[channel] += len(samples)

    def _cut(self, channel: int) -> None:
        sound, self._sound[channel] = bytes(self._sound[channel]), bytearray()
        if self._audio_bytes + len(sound) > MOST_UNWRITTEN_AUDIO:
            log.error("Call %s: audio is being left out of its recording", self._session.call.id)
        elif count := len(sound) // 2:
            self._audio_bytes += len(sound)
            self._add("audio", {"channel": channel, "start": self._reached[channel] - count, "samples": count}, sound)

    def _add(self, kind: str, data: Row, audio: bytes | None = None) -> None:
        self._count += 1
        data = json.loads(json.dumps(data), parse_constant=str)  # a model can write NaN, which PostgreSQL refuses
        entry = {"number": self._count, "at_ms": self._session.now_ms(), "kind": kind, "data": data, "audio": audio}
        self._unwritten.append(entry)
