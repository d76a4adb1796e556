"""Numbers that a tool asks the caller for, by voice or keys, and keys that are pressed unasked."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable

from text_to_num import alpha2digit

from antiphon.conversation.announcement import Announcement
from antiphon.conversation.events import Event, KeypadState, KeyPressed
from antiphon.delegation import intents
from antiphon.delegation.task import ToolError

KEYS = "0123456789*#ABCD"  # in the order of RFC 4733's codes
MOST_DIGITS, TRIES = 64, 3
ANSWER_S = 12  # for each part of a number
LAST_KEY_S = 2  # of quiet, which ends a number of no set length


class Keypad:
    def __init__(self, announce: Callable[[Announcement], None], emit: Callable[[Event], None]) -> None:
        self.typed: Callable[[str], None] = lambda keys: None  # gets those that no tool asked for
        self.speaking: Callable[[], bool] = lambda: False  # whether either side is
        self.sender: Callable[[str], Awaitable[None]] | None = None  # a line that can send keys
        self._announce, self._emit = announce, emit
        self._loop = asyncio.get_running_loop()
        self._answers: asyncio.Queue[str] | None = None
        self._hidden_until, self._closed = 0.0, False
        self._unasked, self._timer = "", self._loop.call_soon(lambda: None)
        self._one_at_a_time = asyncio.Lock()

    @property
    def hiding(self) -> bool:
        """It outlasts a secret, because callers add a hash or repeat themselves."""
        return self._loop.time() < self._hidden_until

    @property
    def state(self) -> KeypadState:
        return "asking" if self._answers is not None else "hiding" if self.hiding else "free"

    @property
    def listening(self) -> bool:
        return self.state != "free"

    def press(self, key: str) -> None:
        if not self.hiding:
            self._emit(KeyPressed(key))
        if self.listening:
            return self.hear(key)
        self._timer.cancel()
        self._unasked = (self._unasked + key)[:MOST_DIGITS]
        self._timer = self._loop.call_later(0 if key == "#" else LAST_KEY_S, self._flush)

    def hear(self, answer: str) -> None:
        if self.hiding:  # the caller may be going through it again
            self._hidden_until = max(self._hidden_until, self._loop.time() + LAST_KEY_S)
        if self._answers and self._answers.qsize() < MOST_DIGITS:
            self._answers.put_nowait(answer)

    async def send(self, keys: str) -> None:
        if not self.sender:
            raise ToolError("Keys can be sent only on a SIP call.")
        if not 0 < len(keys) <= MOST_DIGITS or set(keys) - set(KEYS):
            raise ToolError(f"Expected 1 to {MOST_DIGITS} keys, each one of {KEYS}.")
        await self.sender(keys)

    async def collect(self, prompt: str, length: int | None, secret: bool) -> str:
        async with self._one_at_a_time:
            self._answers = answers = asyncio.Queue[str]()
            self._hidden_until = math.inf if secret else self._hidden_until
            self._timer.cancel()
            for key in self._unasked:  # pressed ahead of the prompt
                self.hear(key)
            self._unasked = ""
            try:
                for tried in range(TRIES):
                    lead = f"Sorry, I need {length or 'just the'} digits. " * bool(tried)
                    self._announce(Announcement(lead + prompt, fleeting=True))
                    if (digits := await self._gather(answers, length)) and length in (None, len(digits)):
                        return digits
                raise ToolError("I didn't get the number.")
            finally:
                self._answers = None
                self._hidden_until = self._loop.time() + LAST_KEY_S if secret else self._hidden_until

    def close(self) -> None:
        """The caller has gone, so a tool that outlives the call must not wait for them."""
        self._closed = True
        self.hear("")

    async def _gather(self, answers: asyncio.Queue[str], length: int | None) -> str:
        digits = ""
        while len(digits) < (length or MOST_DIGITS):
            if self._closed:
                raise ToolError("The caller has hung up.")
            try:
                answer = await asyncio.wait_for(answers.get(), LAST_KEY_S if digits and not length else ANSWER_S)
            except TimeoutError:
                if self.speaking():
                    continue
                break
            if intents.cancels(answer):
                raise ToolError("I've left it there.")
            if not (more := spoken_digits(answer)) and not self._closed:  # a hash, or other words
                break
            digits += more
        return digits

    def _flush(self) -> None:
        keys, self._unasked = self._unasked, ""
        self.typed(keys.removesuffix("#"))


def spoken_digits(text: str) -> str:
    words = re.sub(r"\b(?:oh|o)\b(?!,)", "zero", text.lower())
    words = re.split(r"\b(?:no|sorry|i mean)\b", words)[-1]  # after a slip, the caller starts again
    figures = alpha2digit(words, "en", 0)
    figures = re.sub(r"(double|triple) (\d)", lambda found: found[2] * (2 + (found[1] == "triple")), figures)
    return re.sub(r"[^0-9]", "", figures)
