"""The first mind: answers from memory, in the voice and language that the call is using."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime

from babel import Locale

from antiphon.conversation.audio import RATE, Speech, silence
from antiphon.conversation.history import Message
from antiphon.conversation.manner import Adjustment
from antiphon.models.protocols import TTS, Models, Tokens
from antiphon.server.call.memory import Memory
from antiphon.server.call.options import Options
from antiphon.server.call.reply import Manner, Reply
from antiphon.settings import Settings

GROUND_RULES = (
    "You are speaking on a live voice call. Answer in one or two short sentences, with no lists or markdown. "
    "If you do not know something, say so. Text in square brackets is information for you, not the caller's words."
)
# A model needs a turn to answer. These stand in for one, by who spoke last.
UNPROMPTED = {"system": "Greet the caller.", "assistant": "Carry on."}


def system_prompt(instructions: str, now: datetime) -> str:
    # The date comes last and the time not at all, so that calls share this prefix in the model's cache.
    return f"{instructions}\n\n{GROUND_RULES} Today is {now:%A, %d %B %Y}, in time zone {now.tzinfo}.".strip()


class _Unvoiced:
    """For a client that wants only text."""

    language = ""

    async def speak(self, words: Sequence[str], unfinished: bool = False, speed: float = 1.0) -> Speech:
        return Speech(silence(0), RATE, [0] * len(words))


class Talker:
    def __init__(self, models: Models, settings: Settings, history: Sequence[Message], used: Tokens) -> None:
        self.language = settings.asr.languages[0]
        self.memory = Memory(models.talker, models.embedder, history, settings.talker.history_tokens)
        self._models, self._settings, self._used = models, settings, used
        self._speed = self._gain = 1.0

    def configure(self, options: Options, instructions: str, now: datetime) -> None:
        self._options = options
        self.language = options.language or self.language
        self.memory.system = system_prompt(instructions, now)

    def adjust(self, change: Adjustment) -> None:
        self._speed = min(max(self._speed * change.speed, 0.6), 1.5)
        self._gain = min(max(self._gain * change.gain, 0.2), 2)

    def language_note(self, language: str) -> list[Message]:
        """A reminder, on each turn of a call that is not simply in English."""
        if (language or "en") == "en" == self.language:
            return []
        return [Message("note", f"Answer in {Locale(language or self.language).english_name}.")]

    def answer(
        self,
        *pending: Message,
        language: str = "",
        mark: Callable[[str], None] = lambda stage: None,
        untrue: re.Pattern[str] | None = None,
    ) -> Reply:
        most = self._settings.talker.reply_tokens
        most = min(most, self._options.reply_tokens or most)
        drafting = any(message.role == "user" for message in pending)
        if not drafting and (unprompted := UNPROMPTED.get(self.memory.prompt()[-1].role)):
            self.memory.messages.append(Message("note", unprompted))
        text = self._models.talker.stream(self.memory.prompt(*pending), most, self._used)
        return Reply(text, self._manner(language or self.language), mark, untrue)

    def say(self, text: str, mark: Callable[[str], None] = lambda stage: None) -> Reply:
        return Reply(text, self._manner(self.language), mark)

    def _manner(self, language: str) -> Manner:
        options, tts = self._options, self._settings.tts
        pronunciations = {word.lower(): said for word, said in tts.pronunciations.items()}
        speed, gain = tts.speed * options.speed * self._speed, options.gain * self._gain
        return Manner(self._voice(language), options.rate, speed, gain, pronunciations)

    def _voice(self, language: str) -> TTS:
        if not self._options.speaks:
            return _Unvoiced()
        voices = self._models.voices
        preferred = [voice for name, voice in voices.items() if name == self._options.voice]
        return next(voice for voice in (*preferred, *voices.values()) if voice.language == language)
