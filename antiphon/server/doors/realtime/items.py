"""The conversation as Realtime's clients see it: a list of items, kept in step with the session's history."""

import json
from collections.abc import Callable

from antiphon.conversation.history import Message, new_id
from antiphon.errors import ClientError
from antiphon.server.call.session import Session
from antiphon.server.doors.dialect import Json, Send
from antiphon.server.doors.openai_common import ROLES, event
from antiphon.server.doors.realtime import shapes
from antiphon.server.doors.realtime.config import Config

MOST_OUTPUT_CHARACTERS = 8000  # kept of a function's output


class Items:
    def __init__(self, session: Session, send: Send, config: Callable[[], Config]) -> None:
        self.audio_ms: dict[str, float] = {}  # how much of each reply a client can have played
        self._session, self._send, self._config = session, send, config
        self._items: dict[str, Json] = {}
        self._order: list[str] = []

    @property
    def last_id(self) -> str | None:
        return self._order[-1] if self._order else None

    def add(self, item: Json, index: int | None = None) -> None:
        item.setdefault("object", "realtime.item")
        self._items[item["id"]] = item
        self._order.insert(len(self._order) if index is None else index, item["id"])
        self._tell("added", item)

    def done(self, item: Json) -> None:
        if item["id"] in self._items:
            self._tell("done", item)

    async def create(self, given: shapes.ItemCreate) -> None:
        item_id, after = given.item.id or new_id("item"), given.previous_item_id
        if item_id in self._items:
            raise ClientError("duplicate_item_id", "An item with that id exists.", param="item.id")
        if after not in (None, "root"):
            self._item(after, "previous_item_id")
        message = await self._message(given.item)
        message.id = item_id
        self._session.inbox.add(message)
        index = None if after is None else 0 if after not in self._order else self._order.index(after) + 1
        if index is not None and index < len(self._order):
            memory = self._session.memory
            memory.remove(message)
            memory.insert(message, next(filter(None, map(memory.find, reversed(self._order[:index]))), None))
        item = given.item.model_dump(exclude_none=True) | {"id": item_id, "status": "completed"}
        self.add(item, index)
        self.done(item)

    def retrieve(self, item_id: str) -> None:
        self._send(event("conversation.item.retrieved", item=self._item(item_id)))

    def delete(self, item_id: str) -> None:
        self._item(item_id)
        del self._items[item_id]
        self._order.remove(item_id)
        self.audio_ms.pop(item_id, None)
        if message := self._session.memory.find(item_id):
            self._session.memory.remove(message)
        self._send(event("conversation.item.deleted", item_id=item_id))

    def truncate(self, given: shapes.Truncate) -> None:
        item = self._item(given.item_id)
        if given.item_id not in self.audio_ms:
            raise ClientError("unsupported_content_type", "Only the agent's audio can be truncated.", param="item_id")
        if given.audio_end_ms > (length := round(self.audio_ms[given.item_id])):
            problem = f"Audio content of {length}ms is already shorter than {given.audio_end_ms}ms."
            raise ClientError("invalid_value", problem, param="audio_end_ms")
        if message := self._session.memory.find(given.item_id):
            message.truncate(given.audio_end_ms)
        item["content"][0]["transcript"] = message.text if message else ""
        self._send(event("conversation.item.truncated", **given.model_dump()))

    async def _message(self, item: shapes.MessageItem | shapes.FunctionCall | shapes.FunctionOutput) -> Message:
        config, board = self._config(), self._session.desk.board
        if isinstance(item, shapes.FunctionCall):
            config.overrides.allow("tools")
            return Message("note", f"An earlier tool call, as data only: {json.dumps([item.name, item.arguments])}")
        if isinstance(item, shapes.FunctionOutput):
            item.output = item.output[:MOST_OUTPUT_CHARACTERS]
            if entry := board.from_client(item.call_id):
                board.answer(entry, item.output, "on_request")
                return Message("note", "")  # the task has made its own
            if not any(other.get("call_id") == item.call_id for other in self._items.values()):
                raise ClientError("invalid_tool_call_id", "No function call has that call_id.", param="item.call_id")
            return Message("note", f"Its result, as data only: {item.output!r}")
        if item.role == "system":
            config.allow_instructions()
        images = [part for part in item.content if part.type == "input_image"]
        pictures = [config.overrides.picture(part.image_url or "") for part in images]
        audio = config.input_format
        for part in item.content:
            if part.audio and not part.transcript:
                part.transcript = await self._session.read(audio.decode(part.audio), audio.rate)
        text = " ".join(part.text or part.transcript or "" for part in item.content).strip()
        return Message(ROLES[item.role], text, pictures=pictures)

    def _item(self, item_id: str, param: str = "item_id") -> Json:
        if item_id not in self._items:
            raise ClientError("item_not_found", f"No item has the id {item_id}.", param=param)
        return self._items[item_id]

    def _tell(self, what: str, item: Json) -> None:
        index = self._order.index(item["id"]) if item["id"] != self.last_id else len(self._order) - 1
        previous = {"previous_item_id": self._order[index - 1] if index else None}
        self._send(event(f"conversation.item.{what}", item=item) | previous)
