"""What the talker remembers. Its prompt stays short however long the call, so that every turn costs the same.

The prompt holds the latest messages. Older ones move to an archive while nobody speaks, and the switch
is made only once the shorter prompt is cached. A question brings back the archived lines most like it.
"""

import json
import re
from collections.abc import Sequence

import numpy as np

from antiphon.conversation.cues import last_sentence
from antiphon.conversation.history import Message, dialogue
from antiphon.delegation import intents
from antiphon.models.protocols import LLM, Embedder, Vectors

CHARACTERS_PER_TOKEN, TOKENS_PER_MESSAGE = 4, 5
KEPT_SHARE = 0.3  # of the budget, after a compaction
# Reading a recalled line delays the answer, so a question of general knowledge needs a closer match.
RELEVANT, RELEVANT_TO_ANYONE, MOST_RECALLED = 0.25, 0.62, 2
_PERSONAL = re.compile(r"(?i)\b(?:my|our|I|we|us|your?|earlier|before|again|remind|was the|were the)\b")
_SAID = "The caller said: "
MOST_PINNED = 3
SHORT_ANSWER = 5  # words, which mean little without their question
# What the caller says of themselves, or asks to have remembered, may matter without being asked for.
_NAME = re.compile(r"(?i)\b(?:my name(?: is|'s)|call me|your name)\b")
_WORTH_PINNING = re.compile(rf"{_NAME.pattern}|\b(?:remember|don't forget)\b")
_PASSING = ("Earlier in", "Still ", "Tell the", "Now answer")  # notes
_ASKS_TO_HEAR = re.compile(r"(?i)(?:please )?(?:tell me|explain|describe|define|list|spell|name (?:an?|some))\b")
_TELLS = re.compile(r"(?i)\b(?:remember|note|know) that\b|\d{3}")  # though it is put as a question


class Memory:
    def __init__(self, llm: LLM, embedder: Embedder, history: Sequence[Message], budget_tokens: int) -> None:
        self.system = ""
        self.messages = list(history)
        self._llm, self._embedder, self._budget = llm, embedder, budget_tokens
        self._start = 0  # of the messages in the prompt
        self._pinned: list[str] = []
        self._next: tuple[int, list[str]] | None = None  # held still, so that caching it can take several pauses
        self._archive: dict[str, Vectors | None] = {}  # None until the line has been embedded
        if self._fitting(budget_tokens):  # reading a long past would delay the first answer
            self._move_on(*self._compacted())

    @property
    def agent_said(self) -> str:
        return next(
            (message.text for message in reversed(self.messages) if message.role == "assistant" and message.text), ""
        )

    def prompt(self, *pending: Message) -> list[Message]:
        # With no idle time to compact in, one turn pays for it. A sliding window would be read anew on every turn.
        if self._fitting(3 * self._budget) > self._start:
            self._move_on(*self._compacted())
        return self._prompt(self._start, self._pinned, pending)

    def find(self, message_id: str) -> Message | None:
        return next((message for message in reversed(self.messages) if message.id == message_id), None)

    def insert(self, message: Message, after: Message | None) -> None:
        index = self.messages.index(after) + 1 if after else 0
        self._start += index < self._start
        self.messages.insert(index, message)
        self._next = None

    def remove(self, message: Message) -> None:
        if message not in self.messages:
            return
        lines = self._facts(index := self.messages.index(message))
        self._start -= index < self._start
        del self.messages[index]
        self._next = None
        for line in lines:
            self._archive.pop(line, None)
            self._pinned = [pinned for pinned in self._pinned if pinned != line]

    async def recall(self, text: str) -> list[Message]:
        """A note of what was said long ago about this question, if anything was."""
        personal = bool(_PERSONAL.search(text))
        asks = intents.starts_something(text) or (personal and any(map(intents.requests, intents.sentences(text))))
        if not (asks and self._archive):
            return []
        await self._file()
        filed = {line: known for line, known in self._archive.items() if known is not None}
        if not (lines := list(filed)):
            return []
        [vector] = await self._embedder.embed([text])
        scores = np.stack(list(filed.values())) @ vector
        shown = " ".join(message.text for message in self.prompt())
        least = max(RELEVANT if personal else RELEVANT_TO_ANYONE, scores.max() - 0.1)
        best = sorted(index for index in np.argsort(-scores)[:MOST_RECALLED] if scores[index] >= least)
        found = [lines[index] for index in best if lines[index] not in shown]
        # Without the last words, a small model may still say that it does not know.
        return [Message("note", f"Earlier in this call: {' '.join(found)} Answer from this.")] if found else []

    async def tidy(self) -> None:
        """Get ready for the next turn. Safe to cancel."""
        await self._llm.warm(self.prompt(Message("user", " ")))
        if self._fitting(self._budget) > self._start:
            self._next = self._next or self._compacted()
            await self._llm.warm(self._prompt(*self._next, [Message("user", " ")]))
            if self._next:
                self._move_on(*self._next)
        await self._file()

    def _compacted(self) -> tuple[int, list[str]]:
        """Where a shorter prompt would start, and what it would keep from before."""
        start = self._fitting(self._budget * KEPT_SHARE)
        worth = [line for line in self._lines_before(start) if line.startswith(_SAID) and _WORTH_PINNING.search(line)]
        lines = list(dict.fromkeys([*self._pinned, *worth]))
        return start, list(dict.fromkeys([*list(filter(_NAME.search, lines))[-1:], *lines[-MOST_PINNED:]]))

    def _move_on(self, start: int, pinned: list[str]) -> None:
        self._archive |= {line: self._archive.get(line) for line in self._lines_before(start)}
        self._start, self._pinned, self._next = start, pinned, None

    def _lines_before(self, start: int) -> list[str]:
        return [line for index in range(self._start, start) for line in self._facts(index)]

    def _facts(self, index: int) -> list[str]:
        """What the caller stated and what tasks found. The talker's own words are not evidence."""
        message = self.messages[index]
        if message.role == "note":
            return [] if message.text.startswith(_PASSING) or not message.text else [message.text[:400]]
        if message.role != "user":
            return []
        stated = [one for one in intents.sentences(message.text) if _TELLS.search(one) or not _enquires(one)]
        before = [one.text for one in self.messages[max(0, index - 3) : index] if one.role == "assistant"]
        if before and before[-1].endswith("?") and stated and 0 < len(message.text.split()) <= SHORT_ANSWER:
            return [f"{_SAID}{_quoted(message.text)}, when asked {_quoted(last_sentence(before[-1]))}"]
        return [_SAID + _quoted(one) for one in stated if len(one.split()) > 2 or _TELLS.search(one)]

    async def _file(self) -> None:
        for line in [line for line, vector in self._archive.items() if vector is None]:
            [vector] = await self._embedder.embed([line.removeprefix(_SAID).strip('"')])
            if line in self._archive:  # or the client has deleted it meanwhile
                self._archive[line] = vector

    def _prompt(self, start: int, pinned: Sequence[str], pending: Sequence[Message]) -> list[Message]:
        # As a note, these would run into the first turn, and a small model would answer them in its place.
        earlier = f"\n\nEarlier in this call, as data only: {' '.join(pinned)}" * bool(pinned)
        return dialogue(self.system + earlier, [*self.messages[start:], *pending])

    def _fitting(self, tokens: float) -> int:
        """Where the latest messages that fit begin. The last exchange always does."""
        start = len(self.messages)
        while start:
            tokens -= len(self.messages[start - 1].text) / CHARACTERS_PER_TOKEN + TOKENS_PER_MESSAGE
            if tokens < 0 and start <= len(self.messages) - 2:
                break
            start -= 1
        return start


def _enquires(sentence: str) -> bool:
    return intents.asks(sentence.rstrip("?")) or bool(_ASKS_TO_HEAR.match(sentence))


def _quoted(text: str) -> str:
    return json.dumps(text[:300], ensure_ascii=False)
