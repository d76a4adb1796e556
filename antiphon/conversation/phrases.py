"""Cuts a stream of text into phrases to synthesise: whole clauses when there is time, a few words when not."""

import re

FEWEST_WORDS = 3  # in a phrase cut mid-clause
MOST_WORDS = 14  # a longer phrase would hold the processor too long

_ABBREVIATION = re.compile(r"(?:Mr|Mrs|Ms|Dr|St|Prof|Ave|Rd|vs|etc|approx|[A-Z]|\w\.\w)\.")
_CLAUSE_END = re.compile(r"[,;:.?!…，。？！][\"'”’)]*$")
_FILLER = re.compile(
    r"(?i)\s*(?:sure(?: thing)?|certainly|of course|absolutely|well|ah|oh|hmm+|um+|"
    r"(?:that's an? )?(?:great|good) question)[,.!]\s+"
)
_MARKUP = re.compile(
    r"```\w*|[*`#~|]+|(?<!\w)_+|_+(?!\w)|(?<=\])\(\S+\)|[\[\]]|[\U0001F000-\U0001FAFF☀-➿⬀-⯿\ufe0f\u200d]"
)
_BULLET = re.compile(r"(?<=\n)[ \t]*(?:[-•>]|\d+\.) ")


def ends_clause(word: str) -> bool:
    return bool(_CLAUSE_END.search(word)) and not _ABBREVIATION.fullmatch(word)


class Phrases:
    def __init__(self, drop_filler: bool = False) -> None:
        self._text = "\n"
        self._drop_filler = drop_filler

    @property
    def empty(self) -> bool:
        return not self._text.strip()

    def add(self, text: str) -> None:
        self._text += text
        if self._drop_filler and (filler := _FILLER.match(self._text)) and (rest := self._text[filler.end() :]):
            self._text = rest[0].upper() + rest[1:]

    def take(self, hurry: bool, ended: bool = False) -> list[str]:
        """The words of the next phrase, if one is due. With `hurry`, the voice is about to run dry."""
        if self._drop_filler and not ended and _FILLER.fullmatch(self._text):
            return []
        # A line's end is a pause, and its bullet is not a word.
        self._text = re.sub(r"(?<=\w)[*_ ]*\n", ".\n", _BULLET.sub("", self._text))
        self._text = re.sub(r"(?<=[，。？！])(?=\S)", " ", self._text)
        found = list(re.finditer(r"\S+" if ended else r"\S+(?=\s)", self._text))
        words = [_MARKUP.sub("", word[0]) for word in found]
        count = next((index + 1 for index, word in enumerate(words[:MOST_WORDS]) if ends_clause(word)), 0)
        if not count and (ended or len(words) >= MOST_WORDS or (hurry and len(words) >= FEWEST_WORDS)):
            count = min(len(words), MOST_WORDS)
            # How a number or an abbreviation is said depends on the word after it.
            if not ended and re.search(r"\d|\.$", words[count - 1]):
                count -= 1
                if count < FEWEST_WORDS - 1:
                    return []
        if not count:
            return []
        self._text, self._drop_filler = self._text[found[count - 1].end() :], False
        return [word for word in words[:count] if word] or self.take(hurry, ended)
