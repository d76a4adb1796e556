"""GPT-Live's events. Those named antiphon.* go only to a client that subscribes."""

import asyncio
import time
from dataclasses import asdict, replace

from pydantic.alias_generators import to_snake

from antiphon.conversation import events
from antiphon.conversation.announcement import Announcement
from antiphon.conversation.audio import Samples, silence
from antiphon.conversation.history import Message
from antiphon.delegation.task import ToolError
from antiphon.errors import ClientError
from antiphon.server.doors.dialect import Dialect, Json, Outgoing
from antiphon.server.doors.formats import Format
from antiphon.server.doors.live import shapes
from antiphon.server.doors.live.backend import Backend, delegation_created
from antiphon.server.doors.openai_common import AudioAppend, StableWords, Update, client_event, error_body, event
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.shapes import merged, parse, unsupported
from antiphon.server.slot import Slot

YEAR_S = 365 * 24 * 3600  # calls have no length limit, but the protocol wants an expiry
USAGE_EVERY_S = 60
PAD_S = 0.02
MOST_RECAPPED = 20  # tasks
SIDEBAND_FORMAT = Format()
_NOT_MIRRORED = (events.Audio, events.Failure, events.Closed)


class Live(Dialect):
    def __init__(self, slot: Slot, config: shapes.SessionConfig, overrides: Overrides, started_by: str | None) -> None:
        super().__init__(slot)
        self._started_by = started_by  # the id of the client's session.start
        self._config, self._overrides, self._format = config, overrides, config.format.format
        self._limits = config.client.data_channel if config.client else shapes.DataChannel()
        self._expires_at = int(time.time()) + YEAR_S
        self._subscribed = False
        self._stable = StableWords()
        self._spoken = {"input": False, "output": False}
        self._sent_until = 0.0  # of the audio stream, on the event loop's clock
        self._backend = Backend(self.session, self.send, self._backend_model) if self._mode == "responses" else None
        self.session.ears.tap = self._reflect

    def open(self) -> None:
        self.send(event("session.started", session=self._resource, client_event_id=self._started_by))

    async def beat(self) -> None:
        """The audio is one unbroken stream, so silence fills whatever the agent leaves."""
        loop = asyncio.get_running_loop()
        self._sent_until, usage_due = loop.time(), loop.time() + USAGE_EVERY_S
        while True:
            await asyncio.sleep((usage_due if self.has_track else self._sent_until) - loop.time())
            if loop.time() >= usage_due - 0.01:
                usage_due += USAGE_EVERY_S
                self.send(event("session.usage.updated", usage={"seconds": self.slot.occupied_s}))
            if not self.has_track and loop.time() >= self._sent_until - 0.002:
                self._stream(silence(round(PAD_S * self._format.rate)), self._format.rate)

    async def receive(self, message: str | bytes, sideband: bool) -> None:
        with client_event(message) as (envelope, fields):
            allowed = self._limits.allowed_client_events
            if self.has_track and not sideband and isinstance(allowed, list) and envelope.type not in allowed:
                raise ClientError("event_not_allowed", f"This data channel may not send '{envelope.type}'.", 403)
            if answer := await self._act(envelope.type, fields, sideband):
                self.send(answer | ({"client_event_id": envelope.event_id} if envelope.event_id else {}))

    async def _act(self, kind: str, fields: Json, sideband: bool) -> Json | None:
        session = self.session
        match kind:
            case "session.input_audio.append" if not (sideband or self.has_track):
                session.hear(self._format.decode(parse(AudioAppend, fields).audio), self._format.rate)
            case "session.input_audio.mute" | "session.input_audio.unmute":
                session.ears.muted = kind.endswith(".mute")
                return event(f"{kind}d")
            case "session.commentary.append" | "session.thinking.append" | "session.instructions.append":
                self._append(kind.split(".")[1], parse(shapes.ContextAppend, fields))
                return event(f"{kind}ed", start_ms=session.now_ms(), end_ms=session.now_ms())
            case "session.update":
                await self._update(parse(Update, fields).session)
                return event("session.updated", session=self._resource)
            case "response.item.create" if self._backend:
                self._create_item(self._backend, parse(shapes.ItemCreate, fields).item)
            case "response.create" if self._backend:
                self._backend.run()
            case "transport.dtmf.send":
                try:
                    await session.keypad.send(key := parse(shapes.Key, fields).event)
                except ToolError as error:
                    raise ClientError("dtmf_failed", str(error), param="event") from error
                return event("transport.dtmf.sent", event=key)
            case "session.close":
                session.close("close_requested")
            case "antiphon.subscribe":
                self._subscribed = True
                for entry in session.desk.board.entries[-MOST_RECAPPED:]:  # for a client that has been away
                    self._mirror(entry.change)
                return event("antiphon.subscribed", push_to_talk=session.turns.push_to_talk)
            case "antiphon.resumable" if not sideband:
                within_s = session.settings.resume_within_s
                return event("antiphon.resumable", handle=self.slot.make_resumable(), within_s=within_s)
            case "antiphon.text":
                session.inbox.answer_text(parse(shapes.Typed, fields).text)
                return event("antiphon.text")
            case "antiphon.end_turn":
                await session.end_turn()
            case "session.start":
                raise ClientError("session_already_started", "This session has already started.")
            case "session.input_audio.append":
                raise ClientError("unsupported_event", "Audio is sent only on the primary WebSocket or media track.")
            case "response.item.create" | "response.create":
                raise ClientError("unsupported_event", f"'{kind}' needs Responses delegation.")
            case _:
                raise unsupported(f"'{kind}' events", "type")
        return None

    def _append(self, kind: str, given: shapes.ContextAppend) -> None:
        session, board = self.session, self.session.desk.board
        entry = board.from_client(given.delegation_id) if given.delegation_id and not self._backend else None
        if given.delegation_id and not entry:
            raise ClientError("unknown_delegation", "No client delegation has that id.", param="delegation_id")
        self._overrides.allow("tools" if entry and kind != "instructions" else "instructions")
        if kind == "instructions":
            instructions = self._overrides.instructions(f"{session.instructions}\n{given.content}")
            session.configure(replace(session.options, instructions=instructions))
            session.inbox.prompt(given.content)
        elif kind == "thinking":
            session.inbox.add(Message("note", given.content))
        else:
            session.inbox.announce(Announcement(given.content, kind="result"))
            if entry and entry.running:
                board.answer(entry, given.content, "silent")

    async def _update(self, update: Json) -> None:
        if fixed := [name for name in update if name not in ("delegation", "triggers")]:
            code = "immutable_field_update" if fixed[0] in shapes.SessionConfig.model_fields else "unknown_parameter"
            raise ClientError(code, f"Only delegation can change, not {fixed[0][:40]}.", param="session")
        changes = {name: value for name, value in update.items() if value is not None}
        config = parse(shapes.SessionConfig, merged(self._config.model_dump(exclude_none=True), changes))
        if config.delegation and config.delegation.type != self._mode:
            raise ClientError("immutable_field_update", "The delegation's type cannot change.", param="session")
        options = await config.options(self._overrides)
        self._config = config
        before = self.session.options
        self.session.configure(replace(options, instructions=before.instructions, speaks=before.speaks))

    def _create_item(self, backend: Backend, item: Json) -> None:
        if item.get("type") == "function_call_output":
            given = parse(shapes.FunctionOutput, item)
            text = given.output if isinstance(given.output, str) else " ".join(part.text for part in given.output)
            backend.output(given.call_id, text)
        else:
            self.session.inbox.add(parse(shapes.MessageItem, item).message(self._overrides))

    def translate(self, happened: events.Event) -> None:
        match happened:
            case events.Audio(samples=samples, rate=rate):
                self._speak(samples, rate)
            case events.Partial() | events.Transcript():
                text = happened.stable if isinstance(happened, events.Partial) else happened.text
                if words := self._stable.new(happened.turn_id, text):
                    self._delta("input", words, happened.start_ms, happened.end_ms)
            case events.KeyPressed(key=key):
                self.send(event("transport.dtmf.received", event=key))
            case events.WordSpoken():
                self._delta("output", happened.text, happened.start_ms, happened.end_ms)
            case events.ToolsRequested(tasks=tasks) if not self._backend:
                for task in tasks:
                    self.send(delegation_created(self.session, task.task_id, target="client"))
            case events.Failure():
                self.send(self.refusal(ClientError(happened.code, happened.message, 500)))
            case events.Closed(reason=reason):
                usage = {"seconds": self.slot.occupied_s}
                self.send(event("session.closed", reason=reason, session=self._resource, usage=usage))
        if self._backend:
            self._backend.translate(happened)
        if self._subscribed and not isinstance(happened, _NOT_MIRRORED):
            self._mirror(happened)

    def _mirror(self, happened: events.Event) -> None:
        self.send(event(f"antiphon.{to_snake(type(happened).__name__)}", **asdict(happened)))

    def send(self, message: Outgoing) -> None:
        assert isinstance(message, dict)
        allowed = self._limits.allowed_server_events
        if not self.has_track or not isinstance(allowed, list) or any(one.matches(message) for one in allowed):
            self.primary(message)
        self._to_sidebands(message)

    @staticmethod
    def refusal(error: ClientError) -> Json:
        return event("error", error=error_body(error, client_event_id=error.event_id))

    @property
    def _mode(self) -> str:
        return self._config.delegation.type if self._config.delegation else "client"

    @property
    def _resource(self) -> Json:
        defaults: Json = {"delegation": {"type": "client"}, "speech_eagerness": self.session.turns.eagerness}
        resource = defaults | self._config.model_dump(exclude_none=True, exclude={"input"})
        if not self.has_track:
            audio = {"format": {"type": self._format.encoding, "rate": self._format.rate}}
            resource = merged(resource, {"audio": audio})
        return resource | {"id": self.session.call.id, "status": "active", "expires_at": self._expires_at}

    def _backend_model(self) -> str:
        delegation = self._config.delegation
        return delegation.responses.model if delegation and delegation.responses else self._config.model

    def _speak(self, samples: Samples, rate: int) -> None:
        if not self.has_track:
            self._stream(samples, rate)
        if self.sidebands:
            start = self.session.now_ms()
            times = {"start_ms": start, "end_ms": start + len(samples) * 1000 // rate}
            delta = SIDEBAND_FORMAT.base64(samples, rate)
            self._to_sidebands({"type": "session.output_audio.delta", "delta": delta, **times})

    def _stream(self, samples: Samples, rate: int) -> None:
        self._sent_until += len(samples) / rate
        self.primary({"type": "session.output_audio.delta", "delta": self._format.base64(samples, rate)})

    def _reflect(self, samples: Samples, rate: int) -> None:
        if self.sidebands:
            self._to_sidebands({"type": "session.input_audio.append", "audio": SIDEBAND_FORMAT.base64(samples, rate)})

    def _to_sidebands(self, message: Json) -> None:
        for send in self.sidebands:
            send(message)

    def _delta(self, side: str, text: str, start_ms: int, end_ms: int) -> None:
        space, self._spoken[side] = " " * self._spoken[side], True
        delta = space + text.strip()
        self.send(event(f"session.{side}_transcript.delta", delta=delta, start_ms=start_ms, end_ms=end_ms))
