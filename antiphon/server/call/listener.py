"""Makes out what a turn says, and whether it was meant for the agent at all."""

import asyncio
import re
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from antiphon.conversation.audio import FRAME, FRAME_S, Samples, frames
from antiphon.conversation.cues import Patience, overlap_words, plain
from antiphon.conversation.floor import Words
from antiphon.models.protocols import ASR, Transcription
from antiphon.server.call.ears import Frame
from antiphon.server.call.reply import Reply
from antiphon.server.call.utterance import Utterance
from antiphon.settings import TurnSettings

PRE_ROLL = frames(0.5)
FINAL_WAIT_S, GIVE_UP_S = 2, 10  # after the first, a partial reading that lacks only a word stands
WORD_S, WAIT_PER_UNREAD_S = 0.5, 5  # one that lacks more would answer half a sentence
MUMBLE = -1.3  # log probability per token, below which several words are not to be trusted
CLEAR = -0.55  # and above which one or two are
# Speech this much fainter than the caller's is someone else's. Before the caller's level is known,
# speech has to be both faint and unclear.
FAINTER, FAINT, UNCLEAR, SHORT_UNCLEAR = 0.2, 0.025, -0.35, -1.0
SWITCH_WORDS, SWITCH_CERTAINTY = 3, 0.8  # to change the call's language
_ASIDE = re.compile(
    r"^(?:(?:hey|sorry|not now|hang on|hold on) )?(?:honey|darling|sweetie|sweetheart|mum|mom|dad|kids)\b|"
    r"\bi'm on (?:the phone|a call)\b"
)


class Listener:
    def __init__(self, asr: ASR, language: Callable[[], str]) -> None:
        self.patience = Patience()
        self.pre_roll: deque[Frame] = deque(maxlen=PRE_ROLL)
        self._asr, self._language = asr, language
        self._caller_levels: deque[float] = deque(maxlen=5)

    def configure(self, turns: TurnSettings, languages: Sequence[str]) -> None:
        self.patience.eagerness, self.patience.fixed_s = turns.eagerness, turns.silence_s
        self._languages, self._deliberate = languages, turns.push_to_talk
        self._ignores_side_speech = turns.ignore_side_speech and not turns.push_to_talk

    def open(self) -> Utterance:
        utterance = Utterance(self._asr, self._languages, self.pre_roll)
        self.pre_roll.clear()
        return utterance

    async def read(self, samples: Samples) -> str:
        """A recording that is no part of the live audio."""
        utterance = Utterance(self._asr, self._languages, ())
        for part in np.split(samples, range(FRAME, len(samples), FRAME)):
            utterance.add(Frame(part, True, float(np.abs(part).max(initial=0))))
        return (await utterance.transcribe()).text if utterance.level else ""

    async def final(self, utterance: Utterance) -> Transcription:
        unread_s = utterance.unread * FRAME_S
        wait_s = GIVE_UP_S + unread_s
        if utterance.latest.text:
            wait_s = min(wait_s, FINAL_WAIT_S + WAIT_PER_UNREAD_S * max(0, unread_s - WORD_S))
        try:
            async with asyncio.timeout(wait_s):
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

    def weigh(self, utterance: Utterance, over: Reply | None, finished: bool = True) -> Words:
        """What the words so far amount to, said into silence or `over` a reply."""
        heard = utterance.latest
        words = plain(heard.text)
        if (
            not words
            or (heard.log_probability < MUMBLE and len(words.split()) > 2)
            or self._for_someone_else(utterance)
        ):
            return Words.NOTHING
        if not over or self._deliberate:
            return Words.TURN
        asked = over.nearly_heard and any(word.text.endswith("?") for word in over.playout.words[-1:])
        if finished:
            going_on = not over.playout.position  # nobody murmurs along to a reply that they have yet to hear
            return overlap_words(heard.text, over.playout.heard(), asked, going_on or heard.log_probability > CLEAR)
        # The last word may be half of one, and a single word is too often a mishearing to stop the agent on.
        whole = heard.text.rpartition(" ")[0]
        return overlap_words(whole, over.playout.heard(), asked, False) if " " in whole else Words.UNKNOWN

    def was_the_caller(self, utterance: Utterance) -> None:
        self._caller_levels.append(utterance.level)

    def _for_someone_else(self, utterance: Utterance) -> bool:
        if not self._ignores_side_speech:
            return False
        if _ASIDE.search(plain(utterance.latest.text)):
            return True
        if self._caller_levels:
            return utterance.level < min(self._caller_levels) * FAINTER
        short = len(utterance.latest.text.split()) <= 3  # a lone word scores low even when it is clear
        return utterance.level < FAINT and utterance.latest.log_probability < (SHORT_UNCLEAR if short else UNCLEAR)
