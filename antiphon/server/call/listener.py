"""Makes out what a turn says, and whether it was meant for the agent at all."""

import asyncio
import re
from collections import deque
from collections.abc import Callable

from antiphon.conversation.audio import frames
from antiphon.conversation.cues import Patience, overlap_words, plain
from antiphon.conversation.floor import Words
from antiphon.models.protocols import ASR, Transcription
from antiphon.server.call.ears import Frame
from antiphon.server.call.reply import Reply
from antiphon.server.call.utterance import Utterance
from antiphon.settings import Settings

PRE_ROLL = frames(0.5)
FINAL_WAIT_S, GIVE_UP_S = 2, 20  # after the first, the latest partial reading stands
MUMBLE = -1.3  # log probability per token, below which several words are not to be trusted
# Speech this much fainter than the caller's is someone else's. Before the caller's level is known,
# speech has to be both faint and unclear.
FAINTER, FAINT, UNCLEAR = 0.2, 0.025, -0.35
SWITCH_WORDS, SWITCH_CERTAINTY = 3, 0.8  # to change the call's language
_ASIDE = re.compile(
    r"^(?:(?:hey|sorry|not now|hang on|hold on) )?(?:honey|darling|sweetie|sweetheart|mum|mom|dad|kids)\b|"
    r"\bi'm on (?:the phone|a call)\b"
)


class Listener:
    def __init__(self, asr: ASR, settings: Settings, patience: Patience, language: Callable[[], str]) -> None:
        self.patience = patience
        self.pre_roll: deque[Frame] = deque(maxlen=PRE_ROLL)
        self._asr, self._settings, self._language = asr, settings, language
        self._caller_levels: deque[float] = deque(maxlen=5)

    def open(self) -> Utterance:
        utterance = Utterance(self._asr, self._settings.asr.languages, self.pre_roll)
        self.pre_roll.clear()
        return utterance

    async def final(self, utterance: Utterance) -> Transcription:
        try:
            async with asyncio.timeout(FINAL_WAIT_S if utterance.latest.text else GIVE_UP_S):
                heard = await utterance.transcribe()
                unsure = len(heard.text.split()) < SWITCH_WORDS or heard.language_certainty < SWITCH_CERTAINTY
                if heard.text and heard.language != self._language() and unsure:
                    heard = await utterance.transcribe([self._language()])
                return heard
        except TimeoutError:
            if not utterance.latest.text:
                raise
            utterance.unread = 0
            return utterance.latest

    def weigh(self, utterance: Utterance, over: Reply | None) -> Words:
        """What the words so far amount to, said into silence or `over` a reply."""
        heard = utterance.latest
        words = plain(heard.text)
        if (
            not words
            or (heard.log_probability < MUMBLE and len(words.split()) > 2)
            or self._for_someone_else(utterance)
        ):
            return Words.NOTHING
        if not over:
            return Words.TURN
        asked = over.nearly_heard and any(word.text.endswith("?") for word in over.playout.words[-1:])
        return overlap_words(heard.text, over.playout.heard(), asked)

    def was_the_caller(self, utterance: Utterance) -> None:
        self._caller_levels.append(utterance.level)

    def _for_someone_else(self, utterance: Utterance) -> bool:
        if not self._settings.turns.ignore_side_speech:
            return False
        if _ASIDE.search(plain(utterance.latest.text)):
            return True
        if self._caller_levels:
            return utterance.level < min(self._caller_levels) * FAINTER
        return (
            utterance.level < FAINT
            and utterance.latest.log_probability < UNCLEAR
            and len(utterance.latest.text.split()) > 3
        )
