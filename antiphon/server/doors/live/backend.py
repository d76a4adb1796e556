"""Responses delegation: our reasoner's work, told as the Responses API would stream it."""

import itertools
import json
import time
from collections.abc import Callable

from antiphon.conversation import events
from antiphon.conversation.history import new_id
from antiphon.errors import ClientError
from antiphon.server.call.session import Session
from antiphon.server.doors.dialect import Json, Send
from antiphon.server.doors.openai_common import event


class Backend:
    def __init__(self, session: Session, send: Send, model: Callable[[], str]) -> None:
        self._session, self._send, self._model = session, send, model
        self._delegation_id: str | None = None
        self._response: Json | None = None  # the open one
        self._unanswered: set[str] = set()  # its calls
        self._awaited: events.ReplyKind = "result"
        self._reply_id = ""  # of the reply that holds its text
        self._sequence = itertools.count()

    def output(self, call_id: str, result: str) -> None:
        board = self._session.desk.board
        if not (entry := board.from_client(call_id)):
            raise ClientError("unknown_call_id", "No function call has that call_id.", param="item.call_id")
        self._unanswered.discard(call_id)
        board.answer(entry, result, "on_request")

    def run(self) -> None:
        """Carry on from the client's outputs, or from its typed message."""
        continuing = bool(self._session.desk.board.on_request)
        if continuing and self._unanswered:
            problem = f"Expected an output for every call first, and {', '.join(sorted(self._unanswered))} has none."
            raise ClientError("missing_function_call_output", problem)
        self._open(new=not continuing)
        self._awaited = "result" if continuing else "answer"
        self._session.inbox.respond()

    def translate(self, happened: events.Event) -> None:
        match happened:
            case events.ToolsRequested(tasks=tasks):
                self._open(new=True)
                self._unanswered = {task.task_id for task in tasks}
                self._complete([_function_call(task) for task in tasks])
            case events.TaskChanged(name="think", state="running", detail=""):
                self._open(new=True)
                self._awaited = "result"
            case events.TaskChanged(state="failed" | "cancelled"):
                self._unanswered.discard(happened.task_id)
            case events.ReplyStarted(kind=kind) if self._response and kind in (self._awaited, "result"):
                self._reply_id = happened.reply_id
            case events.ReplyEnded(text=text) if self._response and happened.reply_id == self._reply_id:
                self._complete([_message(text)])
            case events.StatusChanged(status="idle") if self._response:
                self._complete([])

    def _open(self, new: bool) -> None:
        if self._response:
            return
        self._sequence = itertools.count()
        self._response = {"id": new_id("resp"), "object": "response", "created_at": int(time.time())}
        self._response |= {"model": self._model(), "output": [], "tools": [], "tool_choice": "auto"}
        self._response |= {"parallel_tool_calls": True}
        if new or not self._delegation_id:
            self._delegation_id = new_id("delegation")
            fields = {"target": "responses", "response_id": self._response["id"]}
            self._send(delegation_created(self._session, self._delegation_id, **fields))
        self._wrap("created", response=self._response | {"status": "in_progress"})

    def _complete(self, items: list[Json]) -> None:
        for index, item in enumerate(items):
            self._wrap("output_item.added", output_index=index, item=item | {"status": "in_progress"})
            for part in item.get("content", ()):
                place = {"item_id": item["id"], "output_index": index, "content_index": 0, "logprobs": []}
                self._wrap("output_text.delta", delta=part["text"], **place)
                self._wrap("output_text.done", text=part["text"], **place)
            self._wrap("output_item.done", output_index=index, item=item | {"status": "completed"})
        used = self._session.tokens.take()
        usage = {
            "input_tokens": used.input,
            "output_tokens": used.output,
            "total_tokens": used.input + used.output,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        response, self._response = self._response or {}, None
        self._wrap("completed", response=response | {"status": "completed", "usage": usage})

    def _wrap(self, kind: str, **fields: object) -> None:
        inner = {"type": f"response.{kind}", "sequence_number": next(self._sequence), **fields}
        self._send(event("response.event", event=inner, delegation_id=self._delegation_id))


def delegation_created(session: Session, delegation_id: str, **fields: str) -> Json:
    delegation = {"id": delegation_id, "type": "delegation", **fields}
    return event("session.delegation.created", offset_ms=session.now_ms(), delegation=delegation)


def _function_call(task: events.TaskChanged) -> Json:
    call = {"call_id": task.task_id, "name": task.name, "arguments": json.dumps(task.arguments)}
    return {"type": "function_call", "id": new_id("fc"), **call}


def _message(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": new_id("msg"), "role": "assistant", "content": content}
