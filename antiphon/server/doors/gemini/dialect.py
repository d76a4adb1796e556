"""Gemini Live's messages. It has no error event, so a mistake closes the socket with a code and a reason."""

import asyncio
import base64
import json
import math
import re
from typing import Any

from antiphon.conversation import events
from antiphon.conversation.history import Message
from antiphon.errors import ClientError
from antiphon.server.doors.dialect import NORMAL, Dialect, Json
from antiphon.server.doors.formats import Format
from antiphon.server.doors.gemini import shapes
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.shapes import MOST_TEXT, parse, read_object
from antiphon.server.slot import Slot

OUTPUT = Format(rate=24_000)
BAD_REQUEST, POLICY, INTERNAL = 1007, 1008, 1011
NOTICE_S = 60  # before a token's end
_PCM = re.compile(r"audio/(?:pcm|l16)(?:; ?rate=(\d{1,6}))?", re.IGNORECASE)


class Gemini(Dialect):
    def __init__(self, slot: Slot, setup: shapes.Setup, overrides: Overrides, lasts_s: float) -> None:
        super().__init__(slot)
        self._setup, self._overrides, self._lasts_s = setup, overrides, lasts_s
        self._manual = self.session.turns.push_to_talk
        self._active = False  # between activityStart and activityEnd
        self._seeding = setup.history_config.initial_history_in_client_content
        self._idle = True  # as the client was last told
        self._calls = {entry.task.id for entry in self.session.desk.board.running if not entry.tool.run}  # the client's

    def open(self) -> None:
        self.send({"setupComplete": {"sessionId": self.session.call.id}})
        self._offer_handle()

    async def beat(self) -> None:
        if math.isfinite(self._lasts_s):
            await asyncio.sleep(self._lasts_s - NOTICE_S)
            self.session.emit(events.Ending(left_s := min(self._lasts_s, NOTICE_S), "key_expired"))
            await asyncio.sleep(left_s)
            self.session.close("expired", "key_expired", "The token has expired.")

    async def receive(self, message: str | bytes, sideband: bool) -> None:
        given = parse(shapes.ClientMessage, read_object(message))
        if given.realtime_input:
            await self._realtime_input(given.realtime_input)
        elif given.client_content:
            await self._client_content(given.client_content)
        elif given.tool_response:
            for response in given.tool_response.function_responses:
                self._function_response(response)
        else:
            raise ClientError("invalid_event", "Expected realtimeInput, clientContent or toolResponse after setup.")

    async def _realtime_input(self, given: shapes.RealtimeInput) -> None:
        session = self.session
        if not self._manual and (given.activity_start is not None or given.activity_end is not None):
            raise ClientError("invalid_event", "activityStart and activityEnd need automatic detection disabled.")
        if given.activity_start is not None:
            self._active = True
            if session.turns.interruptible:
                session.interrupt()
        for blob in filter(None, (given.audio, given.video, *given.media_chunks)):
            if blob.mime_type.startswith("image/"):
                session.desk.reasoner.see(self._picture(blob), frame=True)
            else:
                audio = _format(blob)
                samples = audio.decode(blob.data)
                if self._active or not self._manual:
                    session.hear(samples, audio.rate)
        if given.text:
            session.inbox.add(Message("user", _limited(given.text)))
            if not self._active:
                session.inbox.respond()
        if given.activity_end is not None:
            self._active, self._idle = False, False
            await session.end_turn()
            if session.inbox.unanswered:
                session.inbox.respond()
            else:
                self._idle_if_so()
        elif given.audio_stream_end and not self._manual:
            await session.end_turn()

    async def _client_content(self, given: shapes.ClientContent) -> None:
        for turn in given.turns:
            self.session.inbox.add(await self._message(turn))
            await asyncio.sleep(0)
        if given.turn_complete and not self._seeding:
            self.session.interrupt()
            self.session.inbox.respond()
        self._seeding = self._seeding and not given.turn_complete

    async def _message(self, turn: shapes.Content) -> Message:
        texts, pictures = [], []
        for part in turn.parts:
            if (blob := part.inline_data) and blob.mime_type.startswith("image/"):
                pictures.append(self._picture(blob))
            elif blob:
                texts.append(await self.session.read(_format(blob).decode(blob.data), _format(blob).rate))
            elif past := part.function_call or part.function_response:
                self._overrides.allow("tools")
                return Message("note", _limited(f"An earlier tool call, as data only: {json.dumps(past)}"))
            texts.append(part.text or "")
        text = _limited(" ".join(filter(None, texts)))
        return Message("assistant" if turn.role == "model" else "user", text, pictures=pictures)

    def _function_response(self, given: shapes.FunctionResponse) -> None:
        board = self.session.desk.board
        if not (entry := board.from_client(given.id)):
            raise ClientError("invalid_event", f"No function call has the id {given.id[:40]}.")
        result, scheduling = dict(given.response), given.scheduling
        if result.get("scheduling") in ("INTERRUPT", "WHEN_IDLE", "SILENT"):  # where some of Google's samples put it
            scheduling = scheduling or result["scheduling"]
            del result["scheduling"]
        blocking = entry.tool.options.behavior == "blocking"
        only_ends_it = not result and entry.announcement
        when: Any = "silent" if only_ends_it else "when_idle" if blocking or not scheduling else scheduling.lower()
        board.answer(entry, result or None, when, final=blocking or not given.will_continue)

    def _picture(self, blob: shapes.Blob) -> str:
        return self._overrides.picture(f"data:{blob.mime_type};base64,{base64.b64encode(blob.data).decode()}")

    def translate(self, event: events.Event) -> None:
        setup = self._setup
        match event:
            case events.Audio(samples=samples, rate=rate):
                audio = {"mimeType": f"audio/pcm;rate={OUTPUT.rate}", "data": OUTPUT.base64(samples, rate)}
                self._content(modelTurn={"role": "model", "parts": [{"inlineData": audio}]})
            case events.WordSpoken(text=text) if not self.session.options.speaks:
                self._content(modelTurn={"role": "model", "parts": [{"text": text}]})
            case events.WordSpoken(text=text) if setup.output_audio_transcription is not None:
                self._content(outputTranscription={"text": text})
            case events.SpeechStarted():
                self._activity("START", event.audio_ms)
            case events.TurnDiscarded():
                self._activity("END", event.audio_ms)
            case events.Partial(text=text) if setup.input_audio_transcription is not None:
                self._content(interimInputTranscription={"text": text})
            case events.Transcript(text=text):
                self._activity("END", event.audio_ms)
                if setup.input_audio_transcription is not None:
                    self._content(inputTranscription={"text": text, "finished": True})
            case events.ReplyEnded(interrupted=interrupted):
                self._content(**{"interrupted" if interrupted else "generationComplete": True})
                self._turn_complete(idle=not (interrupted or self.session.desk.busy))
            case events.Reasoned(text=text) if setup.generation_config.thinking_config.include_thoughts:
                self._content(modelTurn={"role": "model", "parts": [{"text": text, "thought": True}]})
            case events.ToolsRequested(tasks=tasks):
                self._calls |= {task.task_id for task in tasks}
                calls = [{"id": task.task_id, "name": task.name, "args": task.arguments} for task in tasks]
                self.send({"toolCall": {"functionCalls": calls}})
            case events.TaskChanged(state=state) if state != "running" and event.task_id in self._calls:
                self._calls.remove(event.task_id)
                if state != "completed":
                    self.send({"toolCallCancellation": {"ids": [event.task_id]}})
            case events.StatusChanged(status="in_progress"):
                self._idle = False
            case events.StatusChanged():
                self._idle_if_so()
            case events.Ending(in_s=seconds):
                self.send({"goAway": {"timeLeft": f"{seconds:.0f}s"}})

    @staticmethod
    def refusal(error: ClientError) -> None:
        return None

    @staticmethod
    def closing(error: ClientError | None) -> tuple[int, str]:
        if not error:
            return NORMAL, ""
        return {400: BAD_REQUEST, 401: BAD_REQUEST, 403: POLICY}.get(error.status, INTERNAL), str(error)

    def _offer_handle(self) -> None:
        """It never changes, and always leads to the call as it last stood."""
        if self._setup.session_resumption and (handle := self.slot.account.handle):
            self.send({"sessionResumptionUpdate": {"newHandle": handle, "resumable": True}})

    def _content(self, **fields: Any) -> None:
        self.send({"serverContent": fields})

    def _activity(self, edge: str, audio_ms: int) -> None:
        if not self._manual:
            self.send({"voiceActivity": {"type": f"ACTIVITY_{edge}", "audioOffset": f"{audio_ms / 1000}s"}})

    def _idle_if_so(self) -> None:
        """The SDK's loop ends only on IDLE, so it is owed even when nothing was said."""
        if not self._idle and not self.session.status.busy:
            self._turn_complete(idle=True)

    def _turn_complete(self, idle: bool) -> None:
        self._offer_handle()
        used, self._idle = self.session.tokens.take(), idle
        usage: Json = {"promptTokenCount": used.input, "responseTokenCount": used.output}
        content = {"turnComplete": True, "interactionStatus": "IDLE" if idle else "IN_PROGRESS"}
        self.send({"serverContent": content, "usageMetadata": usage | {"totalTokenCount": used.input + used.output}})


def _format(blob: shapes.Blob) -> Format:
    found = _PCM.fullmatch(blob.mime_type)
    if not found or not 8000 <= (rate := int(found[1] or 16_000)) <= 48_000:
        raise ClientError("invalid_audio", f"Expected audio/pcm at a rate from 8000 to 48000, not {blob.mime_type}.")
    return Format(rate=rate)


def _limited(text: str) -> str:
    if len(text) > MOST_TEXT:
        raise ClientError("invalid_value", f"A turn may have {MOST_TEXT} characters, not {len(text)}.")
    return text
