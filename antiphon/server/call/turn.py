"""One caller turn, from its first sound to the first sound of its answer."""

import asyncio
from dataclasses import dataclass, field

from antiphon.conversation.floor import DRAFT_WAIT, Words
from antiphon.conversation.history import Message
from antiphon.server.call.utterance import Utterance


@dataclass(eq=False)
class Turn:
    utterance: Utterance | None  # None for typed text
    start_ms: int
    end_ms: int = 0  # of its last voiced frame
    audio_ms: int = 0  # its start in the client's audio
    message: Message = field(default_factory=lambda: Message("user", ""))
    language: str = ""
    words: Words = Words.UNKNOWN
    patience: int = DRAFT_WAIT
    drafted: bool = False
    announced: bool = False
    wants_answer: bool = True  # or only its words, until the client asks
    for_a_tool: bool = False  # it answers one that is collecting a number, and goes nowhere else
    earlier: str = ""  # the first part of this turn, which was taken for the whole of it
    floor_won: asyncio.Event = field(default_factory=asyncio.Event)
    committed: asyncio.Event = field(default_factory=asyncio.Event)
    closed: asyncio.Event = field(default_factory=asyncio.Event)  # committed or discarded
    marks: dict[str, int] = field(default_factory=dict)  # when each stage of the answer ended

    def stages(self) -> dict[str, int]:
        times = sorted(self.marks.items(), key=lambda mark: mark[1])
        starts = [self.end_ms, *(at for _, at in times)]
        return {stage: max(0, at - start) for (stage, at), start in zip(times, starts, strict=False)}
