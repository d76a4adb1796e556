"""A reply's audio, read out piece by piece, knowing which words have been heard."""

from collections import deque
from dataclasses import dataclass, field

from antiphon.conversation.audio import Samples


@dataclass(frozen=True)
class Word:
    text: str
    start: int  # in samples, from the start of the reply
    end: int

    @property
    def middle(self) -> int:
        """Where it counts as heard."""
        return (self.start + self.end) // 2


@dataclass(frozen=True)
class Piece:
    samples: Samples
    phrase: str  # the phrase that starts here, if one does
    words: list[Word]  # those that now count as heard


@dataclass
class Playout:
    words: list[Word] = field(default_factory=list)
    length: int = 0
    position: int = 0
    _heard: int = 0
    _phrases: deque[tuple[str, Samples]] = field(default_factory=deque)

    def add(self, words: list[str], samples: Samples, word_ends: list[int]) -> None:
        start = self.length
        for text, offset in zip(words, word_ends, strict=True):
            end = self.length + min(offset, len(samples))
            self.words.append(Word(f" {text}" if self.words else text, start, end))
            start = end
        self.length += len(samples)
        self._phrases.append((" ".join(words), samples))

    def read(self, most: int) -> Piece | None:
        if not self._phrases:
            return None
        phrase, samples = self._phrases.popleft()
        if len(samples) > most:
            self._phrases.appendleft(("", samples[most:]))
        self.position += min(most, len(samples))
        first = self._heard
        while self._heard < len(self.words) and self.words[self._heard].middle <= self.position:
            self._heard += 1
        return Piece(samples[:most], phrase, self.words[first : self._heard])

    def heard(self) -> str:
        return "".join(word.text for word in self.words[: self._heard])

    def heard_at_ms(self, rate: int) -> list[int]:
        return [word.middle * 1000 // rate for word in self.words[: self._heard]]

    @property
    def unheard(self) -> str:
        return "".join(word.text for word in self.words[self._heard :])
