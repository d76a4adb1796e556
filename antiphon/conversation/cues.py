"""What the caller's words say about the floor: whether they take it, and how long to wait for more.

The word lists are English. Other languages are judged by punctuation and by the talker's sense of
whether the sentence is complete.
"""

import re
from collections import deque
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Literal

from antiphon.conversation.floor import Words

Eagerness = Literal["low", "medium", "high"]

# Seconds of silence that end a turn, by how sure its words make us.
SURE, LIKELY, OPEN, DOUBTFUL, UNFINISHED = 0.26, 0.42, 0.82, 1.1, 1.6
STRETCH: dict[Eagerness, float] = {"low": 1.6, "medium": 1.0, "high": 0.6}
# The talker's probability that the sentence ends here.
INCOMPLETE, COMPLETE = 0.005, 0.08

_MURMUR = re.compile(
    r"(?:(?:m+h*m*|h+m+|u+h*|um+|huh|a+h+a?|o+h+|ok(?:ay)?|kay|right|all right|alright|yeah|yep|yup|yes|sure|i see"
    r"|got it|great|good|cool|nice|wow|wonderful|certainly|exactly|true|perfect|of course|go on|thanks"
    r"|thank you(?: very much| so much)?) ?)+"
)
_OBJECTION = re.compile(
    r"\b(?:stop|wait|no|now|not|nope|hang|hold|sorry|excuse|pardon|but|actually|what|why|how|who|when|where|which|hello"
    r"|hey|cancel|enough|quiet|repeat|again|wrong|slower|louder|never)\b"
)
_HESITATION = re.compile(r"(?:(?:u+h+|um+|erm?|hm+) ?)+")
_DANGLING = re.compile(
    r"\b(?:and|but|or|because|if|um+|uh+|erm?|the|a|an|my|your|our|their|i|i'm|i'd|it's|that's|than)$"
)
# These can end a question ("who is it for?") but hardly a statement.
_DANGLING_IN_STATEMENT = re.compile(r"\b(?:is|are|was|to|of|for|with|at|from|about|like|some|want|need)$")
_REQUEST = re.compile(
    r"(?:(?:okay|ok|now|so|and|well|please|yes|no|hi) )*(?:i'd like|i would like|i want|i need|please|tell|give|get|"
    r"make|show|find|book|set|play|send|check|call|cancel|read|explain|help|stop|count|say|repeat|put|add|order|bring)\b"
)
_CLOSING = re.compile(r"\b(?:please|thanks|thank you(?: (?:very|so) much)?|bye|goodbye|(?:good|great|nice) day)$")
_INTRODUCTION = re.compile(r"\b(?:my name is|this is) \w+(?: \w+)?$")
_GREETING = re.compile(
    r"(?:hi|hello|hey|so|well|actually|okay|oh|yeah|right|good (?:morning|afternoon|evening))(?: there)?"
)
_YES_NO_QUESTION = re.compile(r"(?:is|are|do|does|did|can|could|would|will|shall|should|have|has|may)\b")
_YES_OR_NO = re.compile(r"(?:yes|yeah|yep|no|nope|sure|okay|ok|correct)\b")
_DICTATION = re.compile(r"\b(?:address|number|code|zip|postcode|spell|email|digits|reference)\b")
_DIGIT = r"(?:\d|zero|oh|one|two|three|four|five|six|seven|eight|nine)"
_SPELT_OUT = re.compile(rf"\b(?:{_DIGIT} ){{2,}}{_DIGIT}$")


def plain(text: str) -> str:
    return " ".join(re.findall(r"[\w']+", text.lower().replace("’", "'")))


def last_sentence(text: str) -> str:
    return re.split(r"(?<=[.?!])\s+(?=\w)", text.strip())[-1]


def overlap_words(text: str, agent_said: str, agent_asked: bool, clear: bool) -> Words:
    """What speech over the agent amounts to. A recogniser spells a murmur in many ways, but seldom `clear`ly."""
    words = plain(text)
    if not words or _HESITATION.fullmatch(words) or echoes(words, plain(agent_said)):
        return Words.NOTHING
    unclear = not clear and len(words.split()) <= 2 and not _OBJECTION.search(words)
    return Words.MURMUR if (unclear or _MURMUR.fullmatch(words)) and not agent_asked else Words.TURN


def echoes(words: str, agent_words: str) -> bool:
    """Whether three or more words are, near enough, a stretch of what the agent has just said."""
    said = words.split()
    matcher = SequenceMatcher(None, said, agent_words.split()[-len(said) - 6 :], autojunk=False)
    return len(said) > 2 and sum(block.size for block in matcher.get_matching_blocks()) >= 0.8 * len(said)


@dataclass
class Patience:
    """How long to wait for one caller, whose own pauses stretch the wait where the words leave it open."""

    eagerness: Eagerness = "medium"
    fixed_s: float | None = None  # the same wait, whatever the words
    pauses: deque[float] = field(default_factory=lambda: deque(maxlen=8))

    def paused_for(self, seconds: float) -> None:
        """The caller went on after this long."""
        if seconds >= 0.2:
            self.pauses.append(seconds)

    def seconds(self, text: str, agent_said: str, completeness: float | None = None) -> float:
        if self.fixed_s is not None:
            return self.fixed_s
        wait = _wait(text, agent_said, COMPLETE if completeness is None else completeness)
        if wait >= OPEN and len(self.pauses) >= 2:
            usual = sorted(self.pauses)[len(self.pauses) // 2]
            wait = max(wait, min(usual * 1.25, UNFINISHED))
        return wait * STRETCH[self.eagerness]


def _wait(text: str, agent_said: str, completeness: float) -> float:
    words, sentence = plain(text), plain(last_sentence(text))
    question = plain(last_sentence(agent_said)) if agent_said.endswith("?") else ""
    asks = text.endswith("?")
    clock_time = re.search(r"\b[ap] m$", words)
    if text.endswith(("...", "…", "-")) or (_DANGLING.search(words) and not clock_time and len(words) > 1):
        return UNFINISHED
    if not asks and _DANGLING_IN_STATEMENT.search(words) and completeness < COMPLETE:
        return UNFINISHED
    if not asks and (_DICTATION.search(f"{question} {words}") or _SPELT_OUT.search(words)):
        if len(re.findall(rf"\d|\b{_DIGIT}\b", sentence)) >= 10:  # a whole phone number
            return OPEN
        if re.search(rf"\d|\b{_DIGIT}$|\b\w$", words):
            return UNFINISHED
    if question and len(words.split()) <= 3:
        return SURE if _YES_NO_QUESTION.match(question) and _YES_OR_NO.match(words) else LIKELY
    if _GREETING.fullmatch(words):
        return OPEN
    if _CLOSING.search(words) or (len(words.split()) <= 2 and not question and completeness >= INCOMPLETE):
        return LIKELY
    if asks or _REQUEST.match(sentence):
        return OPEN if completeness < INCOMPLETE else SURE if completeness >= COMPLETE else LIKELY
    # A lone digit after "is" is more often the start of a number than the whole of it.
    if len(words.split()) > 2 and (completeness < INCOMPLETE or re.search(rf"(?:\bis|'s) {_DIGIT}$", words)):
        return DOUBTFUL
    return DOUBTFUL if _INTRODUCTION.search(words) and not question else OPEN
