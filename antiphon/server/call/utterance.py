"""The audio of one caller turn, of any length, and its words so far."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os.path import commonprefix

import numpy as np

from antiphon.conversation.audio import FRAME_S, frames, silence
from antiphon.models.protocols import ASR, Transcription
from antiphon.server.call.ears import Frame

LONGEST_PAUSE = frames(0.8)  # kept of any silence
# Past the longer of these, the start is transcribed for good, so that the cost of a word stays level.
SHORTEST_SEGMENT, LONGEST_SEGMENT = frames(6), frames(15.5)
# Whisper can stop at a sentence's end and drop the rest. Speech has 13 to 25 letters for each voiced second.
FEWEST_LETTERS, DIGIT_LETTERS, CHECKED_FROM = 11, 5, frames(4)


class Utterance:
    def __init__(self, asr: ASR, languages: Sequence[str], pre_roll: Iterable[Frame]) -> None:
        self.latest = Transcription("")
        self.stable = ""
        self.unread = 0  # voiced frames that `latest` does not cover
        self.level = 0.0  # of the loudest voiced frame
        self._asr, self._languages = asr, languages
        self._frames = list(pre_roll)
        self._settled = self._rest = ""
        self._silence = 0

    def add(self, frame: Frame) -> None:
        self._silence = 0 if frame.voiced else self._silence + 1
        if len(frame.samples) and self._silence <= LONGEST_PAUSE:
            self._frames.append(frame)
        if frame.voiced:
            self.unread += 1
            self.level = max(self.level, frame.level)

    async def transcribe(self, languages: Sequence[str] = ()) -> Transcription:
        """Safe to cancel. With `languages`, read it again as one of those."""
        if not self.unread and not languages:
            return self.latest
        self._languages = languages or self._languages
        while len(self._frames) > LONGEST_SEGMENT:
            cut = _best_cut(self._frames, range(SHORTEST_SEGMENT, LONGEST_SEGMENT - frames(1)))
            head = await self._read(self._frames[:cut])
            self._settled = f"{self._settled} {head.text}".strip()
            self._rest, self._frames = " ".join(self._rest.split()[len(head.text.split()) :]), self._frames[cut:]
        covered = self.unread
        rest = await self._read(self._frames)
        # The last words that two readings agree on still change too often.
        agreed = commonprefix([self._rest.split(), rest.text.split()])[:-2]
        self.stable = " ".join([self._settled, *agreed]).strip()
        self._rest, self.unread = rest.text, self.unread - covered
        self.latest = replace(rest, text=f"{self._settled} {rest.text}".strip())
        return self.latest

    async def _read(self, part: Sequence[Frame]) -> Transcription:
        samples = np.concatenate([silence(0), *(frame.samples for frame in part)])
        offset = samples.mean() if len(samples) else 0  # of the whole: taken frame by frame, it costs accuracy
        length, voiced = len(part), sum(frame.voiced for frame in part)
        whole = await self._asr.transcribe(samples - offset, self._languages, self._rest)
        if voiced < CHECKED_FROM or not 0 < _letters(whole.text) < FEWEST_LETTERS * voiced * FRAME_S:
            return whole
        cut = _best_cut(part, range(length // 4, length * 3 // 4))
        text = " ".join([(await self._read(half)).text for half in (part[:cut], part[cut:length])]).strip()
        return replace(whole, text=text) if _letters(text) > 1.25 * _letters(whole.text) else whole


def _letters(text: str) -> int:
    """In bytes, since a character of Chinese takes about as long to say as three of English."""
    return len(text.encode()) + (DIGIT_LETTERS - 1) * sum(map(str.isdigit, text))


def _best_cut(part: Sequence[Frame], places: range) -> int:
    """The middle of the longest pause or, failing one, the quietest frame."""
    pauses = [list(run) for voiced, run in itertools.groupby(places, lambda at: part[at].voiced) if not voiced]
    longest = max(pauses, key=len, default=[min(places, key=lambda at: part[at].level)])
    return longest[len(longest) // 2]
