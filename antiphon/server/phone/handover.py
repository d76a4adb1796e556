"""The built-in tool that puts a caller through to a person."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from antiphon.conversation.announcement import Announcement, Uninterruptible
from antiphon.conversation.events import Closed
from antiphon.delegation import intents
from antiphon.delegation.task import Task, ToolError
from antiphon.delegation.tool import Tool
from antiphon.errors import ClientError
from antiphon.models.protocols import ToolSpec
from antiphon.server.call.session import Session
from antiphon.server.doors.dialect import Json
from antiphon.settings import ToolOptions

SAY_S = 10  # for the caller to be told first
MOST_QUOTED, MOST_LINES = 6, 200
log = logging.getLogger(__name__)


def transfer_tool(session: Session, transfer: Callable[[Json], Awaitable[None]]) -> Tool:
    async def run(task: Task) -> None:
        told = asyncio.Event()
        session.listeners.append(lambda event: told.set() if isinstance(event, Closed) else None)
        session.inbox.announce(Announcement(Uninterruptible("I'm putting you through to a person now."), then=told.set))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(told.wait(), SAY_S)
        try:
            await transfer(briefing(session))
        except ClientError as error:
            log.warning("Call %s was not transferred: %s", session.call.id, error)
            raise ToolError("Nobody could take the call, so you're back with me.") from error

    spec = ToolSpec("transfer_call", "Transfer the call to a person.", {"type": "object", "properties": {}})
    timeout_s = 2 * SAY_S + session.settings.phone.ring_s
    options = ToolOptions(status="Putting you through to a person", side_effects=True, timeout_s=timeout_s)
    return Tool(spec, run, options, trigger=intents.asks_for_a_person, first_update_s=timeout_s)


def briefing(session: Session) -> Json:
    """The summary quotes the caller and the tasks. A small model's own would take seconds, and invent things."""
    call, lines = session.call, transcript(session)
    said = [line["text"] for line in lines if line["role"] == "user" and not intents.small_talk(line["text"])]
    said = list(dict.fromkeys([*said[:1], *said[-MOST_QUOTED:]]))  # the first says why they called
    done = [entry.report for entry in session.desk.board.entries if not entry.running][-MOST_QUOTED:]
    summary = "\n".join([*(f"The caller said: {text}" for text in said), *done])
    return {"id": call.id, "from": call.caller_id, "dialled": call.dialled, "summary": summary, "transcript": lines}


def transcript(session: Session) -> list[Json]:
    spoken = [message for message in session.memory.messages if message.role != "note" and message.text]
    return [{"role": message.role, "text": message.text} for message in spoken[-MOST_LINES:]]
