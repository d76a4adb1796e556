"""One response: the chain of events around the replies and function calls in it."""

import json
import time

from antiphon.conversation import events
from antiphon.conversation.history import new_id
from antiphon.models.protocols import Tokens
from antiphon.server.doors.dialect import Json, Send
from antiphon.server.doors.openai_common import event
from antiphon.server.doors.realtime.config import Config
from antiphon.server.doors.realtime.items import Items

CLOCK_SLACK_MS = 1000


class Response:
    def __init__(self, send: Send, items: Items, config: Config, metadata: Json | None, has_track: bool) -> None:
        self.id = new_id("resp")
        self.reply: Json | None = None  # the item being spoken
        self._send, self._items, self._has_track = send, items, has_track
        self._format, self._speaks = config.output_format, config.options.speaks
        self._text_field = "transcript" if self._speaks else "text"
        self._text_event = "response.output_audio_transcript" if self._speaks else "response.output_text"
        self._output: list[Json] = []
        self._resource: Json = {"id": self.id, "object": "realtime.response", "metadata": metadata}
        self._resource |= {"output_modalities": ["audio" if self._speaks else "text"]}
        self._send(event("response.created", response=self._resource | {"status": "in_progress", "output": []}))

    @property
    def has_calls(self) -> bool:
        return any(item["type"] == "function_call" for item in self._output)

    def start_reply(self, reply_id: str) -> None:
        self.reply = {"id": reply_id, "type": "message", "role": "assistant", "content": []}
        self._place = self._add(self.reply) | {"content_index": 0}
        self._began, self._audio_ms = time.monotonic(), 0.0
        self._send(event("response.content_part.added", part=self._part(""), **self._place))
        self._playout("started")

    def word(self, text: str) -> None:
        self._send(event(f"{self._text_event}.delta", delta=text, **self._place))

    def audio(self, audio: events.Audio) -> None:
        self._audio_ms += len(audio.samples) * 1000 / audio.rate
        if not self._has_track:
            delta = self._format.base64(audio.samples, audio.rate)
            self._send(event("response.output_audio.delta", delta=delta, **self._place))

    def end_reply(self, ended: events.ReplyEnded) -> None:
        assert self.reply
        item, self.reply = self.reply, None
        if self._speaks:
            # A client that times its playback by the clock counts the pause before an interruption too.
            by_clock = (time.monotonic() - self._began) * 1000 + CLOCK_SLACK_MS
            self._items.audio_ms[item["id"]] = max(self._audio_ms, by_clock * ended.interrupted)
            self._send(event("response.output_audio.done", **self._place))
        self._send(event(f"{self._text_event}.done", **{self._text_field: ended.text}, **self._place))
        self._send(event("response.content_part.done", part=self._part(ended.text), **self._place))
        item["content"] = [self._part(ended.text) | {"type": "output_audio" if self._speaks else "output_text"}]
        self._finish(item, "incomplete" if ended.interrupted else "completed")
        self._playout("cleared" if ended.interrupted else "stopped")

    def call(self, task: events.TaskChanged) -> None:
        item = {"id": new_id("item"), "type": "function_call", "name": task.name, "call_id": task.task_id}
        item["arguments"], arguments = "", json.dumps(task.arguments)
        place = self._add(item) | {"call_id": task.task_id}
        self._send(event("response.function_call_arguments.delta", delta=arguments, **place))
        self._send(event("response.function_call_arguments.done", arguments=arguments, name=task.name, **place))
        item["arguments"] = arguments
        self._finish(item, "completed")

    def done(self, used: Tokens, status: str, reason: str | None) -> None:
        usage = {
            "total_tokens": used.input + used.output,
            "input_tokens": used.input,
            "output_tokens": used.output,
            "input_token_details": {"text_tokens": used.input, "audio_tokens": 0},
            "output_token_details": {"text_tokens": used.output, "audio_tokens": 0},
        }
        details = None if status == "completed" else {"type": status, "reason": reason}
        ending = {"status": status, "status_details": details, "output": self._output, "usage": usage}
        self._send(event("response.done", response=self._resource | ending))

    def _add(self, item: Json) -> Json:
        item |= {"object": "realtime.item", "status": "in_progress"}
        place = {"response_id": self.id, "output_index": len(self._output)}
        self._output.append(item)
        self._send(event("response.output_item.added", item=item, **place))
        self._items.add(item)
        return place | {"item_id": item["id"]}

    def _finish(self, item: Json, status: str) -> None:
        item["status"] = status
        self._items.done(item)
        index = self._output.index(item)
        self._send(event("response.output_item.done", item=item, response_id=self.id, output_index=index))

    def _part(self, text: str) -> Json:
        return {"type": "audio" if self._speaks else "text", self._text_field: text}

    def _playout(self, what: str) -> None:
        if self._has_track and self._speaks:
            self._send(event(f"output_audio_buffer.{what}", response_id=self.id))
