"""Realtime's events, over a WebSocket or a data channel."""

import asyncio
import time

from antiphon.conversation import events
from antiphon.conversation.history import Message, new_id
from antiphon.errors import ClientError
from antiphon.server.doors.dialect import Dialect, Json, Send
from antiphon.server.doors.openai_common import AudioAppend, StableWords, Update, client_event, error_body, event
from antiphon.server.doors.realtime import shapes
from antiphon.server.doors.realtime.config import Config
from antiphon.server.doors.realtime.items import Items
from antiphon.server.doors.realtime.response import Response
from antiphon.server.doors.shapes import parse, unsupported
from antiphon.server.slot import Slot

TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Realtime(Dialect):
    def __init__(self, slot: Slot, config: Config) -> None:
        super().__init__(slot)
        self._config = config
        self._items = Items(self.session, self.send, lambda: self._config)
        self._stable = StableWords()
        self._response: Response | None = None
        self._unprompted = False  # the open response is neither an answer nor one that was asked for
        self._asked: tuple[Config, Json | None] | None = None  # the next response's own settings and metadata
        self._why_cut: str | None = None
        self._committed_at = 0  # samples into the client's audio

    def open(self) -> None:
        self.primary(event("session.created", session=self._resource))

    def joined(self, sideband: Send) -> None:
        super().joined(sideband)
        sideband(event("session.created", session=self._resource))

    async def receive(self, message: str | bytes, sideband: bool) -> None:
        with client_event(message) as (envelope, fields):
            await self._act(envelope.type, fields)

    async def _act(self, kind: str, fields: Json) -> None:
        match kind:
            case "input_audio_buffer.append":
                audio = self._config.input_format
                self.session.hear(audio.decode(parse(AudioAppend, fields).audio), audio.rate)
            case "input_audio_buffer.commit":
                await self._commit()
            case "input_audio_buffer.clear":
                self.session.drop_turn()
                self._committed_at = self.session.ears.received
                self.send(event("input_audio_buffer.cleared"))
            case "session.update":
                self._config = await self._config.changed(parse(Update, fields).session)
                self._configure()
                self.send(event("session.updated", session=self._resource))
            case "conversation.item.create":
                await self._items.create(parse(shapes.ItemCreate, fields))
            case "conversation.item.retrieve":
                self._items.retrieve(parse(shapes.ItemReference, fields).item_id)
            case "conversation.item.delete":
                item_id = parse(shapes.ItemReference, fields).item_id
                self._stop_if_speaking(item_id)
                self._items.delete(item_id)
            case "conversation.item.truncate":
                given = parse(shapes.Truncate, fields)
                self._stop_if_speaking(given.item_id)
                self._items.truncate(given)
            case "response.create":
                await self._respond(parse(shapes.ResponseCreate, fields).response or shapes.ResponseParams())
            case "response.cancel":
                wanted = parse(shapes.ResponseCancel, fields).response_id
                if not self._response or wanted not in (None, self._response.id):
                    raise ClientError("response_cancel_not_active", "Cancellation failed: no active response found.")
                self._cancel()
            case "output_audio_buffer.clear" if self.has_track:
                self._cancel()
            case _:
                raise unsupported(f"'{kind}' events here", "type")

    async def _commit(self) -> None:
        if self.session.ears.received == self._committed_at:
            raise ClientError("input_audio_buffer_commit_empty", "There is no audio to commit.")
        self._committed_at, before = self.session.ears.received, self._items.last_id
        self._cancel()
        await self.session.end_turn()
        if self._items.last_id == before:  # it held no words, but the client awaits its item
            self.session.inbox.add(message := Message("user", "", id=new_id("item")))
            self._heard(message.id, "", 0)

    async def _respond(self, params: shapes.ResponseParams) -> None:
        if self._config.parsed.type == "transcription":
            raise ClientError("unsupported_event", "A transcription session makes no responses.")
        if params.conversation not in (None, "auto") or params.input is not None:
            raise unsupported("responses outside the conversation", "response.conversation")
        if params.instructions:
            self._config.allow_instructions()
        config = await self._config.changed(params.session_changes) if params.session_changes else self._config
        # The client cannot know when we will say how its task is going, so that is never in its way.
        if self._response and not (self._unprompted or self.session.desk.board.on_request):
            problem = f"Conversation already has an active response in progress: {self._response.id}."
            raise ClientError("conversation_already_has_active_response", problem)
        if self._unprompted:
            self._cancel()
        self._asked = (config, params.metadata)
        self._open_response()
        self.session.inbox.respond(params.instructions or "")

    def _stop_if_speaking(self, item_id: str) -> None:
        if self._response and self._response.reply and self._response.reply["id"] == item_id:
            self._cancel()

    def _cancel(self) -> None:
        if response := self._response:
            self._why_cut = "client_cancelled"
            self.session.interrupt()
            if not response.reply:
                self._close_response("cancelled")

    def translate(self, happened: events.Event) -> None:
        response = self._response
        match happened:
            case events.SpeechStarted() if not self.session.turns.push_to_talk:
                start_ms, item_id = happened.audio_ms, happened.turn_id
                self.send(event("input_audio_buffer.speech_started", audio_start_ms=start_ms, item_id=item_id))
                self._why_cut = "turn_detected"
                if response and not response.reply:
                    self._close_response("cancelled")
            case events.Partial() if self._config.parsed.type == "transcription":
                self._transcribed(happened.turn_id, happened.stable)
            case events.TurnDiscarded():
                self._speech_stopped(happened)
            case events.Transcript():
                self._speech_stopped(happened)
                self._committed_at = self.session.ears.position
                self._heard(happened.turn_id, happened.text, happened.end_ms - happened.start_ms)
                if self.session.options.answers:
                    self._open_response()
            case events.KeyPressed(key=key):
                self.send(event("input_audio_buffer.dtmf_event_received", event=key, received_at=int(time.time())))
            case events.ReplyStarted(kind=kind):
                self._open_response(unprompted=kind == "remark").start_reply(happened.reply_id)
            case events.WordSpoken() if response:
                response.word(happened.text)
            case events.Audio() if response and response.reply:
                response.audio(happened)
            case events.ReplyEnded() if response:
                response.end_reply(happened)
                if happened.interrupted or response.has_calls or not self.session.desk.jobs.planning:
                    self._close_response("cancelled" if happened.interrupted else "completed")
            case events.ToolsRequested(tasks=tasks):
                response = self._open_response()
                for task in tasks:
                    response.call(task)
                if not response.reply:
                    self._close_response("completed")
            case events.StatusChanged(status="idle"):
                self._close_response("completed")
            case events.Failure():
                self.send(self.refusal(ClientError(happened.code, happened.message, 500)))
            case events.Closed(reason="expired"):
                self.send(self.refusal(ClientError("session_expired", happened.message)))

    @staticmethod
    def refusal(error: ClientError) -> Json:
        return event("error", error=error_body(error, event_id=error.event_id))

    @property
    def _resource(self) -> Json:
        return self._config.resource(self.session.call.id)

    def _configure(self) -> None:
        self.session.configure(self._config.options)

    def _speech_stopped(self, turn: events.Transcript | events.TurnDiscarded) -> None:
        if not self.session.turns.push_to_talk:
            self.send(event("input_audio_buffer.speech_stopped", audio_end_ms=turn.audio_ms, item_id=turn.turn_id))

    def _heard(self, item_id: str, text: str, length_ms: int) -> None:
        self.send(event("input_audio_buffer.committed", item_id=item_id) | {"previous_item_id": self._items.last_id})
        part: Json = {"type": "input_audio", "transcript": None}
        item = {"id": item_id, "type": "message", "role": "user", "status": "completed", "content": [part]}
        self._items.add(item)
        self._items.done(item)
        if self._config.transcribes:
            part["transcript"], usage = text, {"type": "duration", "seconds": max(0, length_ms) / 1000}
            self._transcribed(item_id, text)
            self.send(
                event(f"{TRANSCRIPTION}.completed", item_id=item_id, content_index=0, transcript=text, usage=usage)
            )

    def _transcribed(self, item_id: str, text: str) -> None:
        if words := self._stable.new(item_id, text):
            self.send(event(f"{TRANSCRIPTION}.delta", item_id=item_id, content_index=0, delta=words))

    def _open_response(self, unprompted: bool = False) -> Response:
        if not self._response:
            (config, metadata), self._asked = self._asked or (self._config, None), None
            if config is not self._config:
                self.session.configure(config.options)
            self._response = Response(self.send, self._items, config, metadata, self.has_track)
            self._unprompted, self._why_cut = unprompted, None
        return self._response

    def _close_response(self, status: str) -> None:
        response, self._response, self._unprompted = self._response, None, False
        if response:
            response.done(self.session.tokens.take(), status, self._why_cut)
            if self.session.options is not self._config.options:
                asyncio.get_running_loop().call_soon(self._configure)  # not from inside the session's own step
