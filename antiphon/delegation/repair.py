"""Tidies a spoken English request before a model reads it: a small one takes the first value that it sees."""

import re
from datetime import date, timedelta

from text_to_num import alpha2digit

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = rf"(?i:\b(?:{'|'.join(WEEKDAYS)}|today|tonight|tomorrow)\b)"
_NUMBER = r"\$?\d(?:[\d:.,]*\d)?(?:st|nd|rd|th)?"
_NAME = r"(?<=\s)(?!I\b)[A-Z]\w+(?: [A-Z]\w+)*"
_FILLER = re.compile(r"(?i),? ?\b(?:um+|uh+m?|erm?|hmm+)\b,?|, like,")
_SCALES = {"hundred": 1e2, "thousand": 1e3, "million": 1e6, "billion": 1e9}
_SCALED = re.compile(rf"(\d+(?:\.\d+)?) ({'|'.join(_SCALES)})\b")
_STUTTER = re.compile(r"(?i)\b([a-z']+(?: [a-z']+){0,2}), \1\b")
_CORRECTION = re.compile(
    r"(?i)(?<=\w)(?P<pause>[,.?!-]*) "
    r"(?:(?:no|oh|wait|sorry|I mean|I meant|actually|rather|scratch that|make (?:that|it))\b"
    r"(?P<after>[,.]?) )+(?:it's )?(?P<link>(?:(?:on|for|to|in|at|the|my|a) )*)"
)


def with_digits(text: str, from_value: int = 2) -> str:
    """Numbers as digits. By default a lone "one" stays a word, since it is so often a pronoun."""
    text = _SCALED.sub(lambda found: f"{float(found[1]) * _SCALES[found[2]]:.0f}", text)
    return str(alpha2digit(text, "en", threshold=from_value))


def tidy(text: str) -> str:
    """Without fillers, stutters or the values that the caller took back, and with numbers as digits."""
    text = _STUTTER.sub(r"\1", with_digits(_FILLER.sub("", text).strip(" ,")))
    start = 0
    while marker := _CORRECTION.search(text, start):
        corrected = _corrected(text[: marker.start()], marker, text[marker.end() :])
        text, start = (corrected, 0) if corrected else (text, marker.end())
    return text


def amended(request: str, value: str) -> str:
    """The request with a new value in place of the one like it or, failing that, as a correction at its end."""
    return tidy(f"{request.rstrip('.?!')}, no, {value}.")


def _corrected(before: str, marker: re.Match[str], after: str) -> str | None:
    for kind in (_DAY, _NUMBER, _NAME):
        new, olds = re.compile(kind).match(f" {after}", 1), list(re.finditer(kind, before))
        # In "3 bags, no 4 wheel drive" the "no" is a plain one.
        if new and olds and (olds[-1].end() == len(before) or marker[0].strip(", ").lower() != "no" or marker["after"]):
            old, rest = olds[-1], after[len(new[0]) :]
            unit = before[old.end() :]
            restated = (
                kind == _NUMBER and len(unit.split()) == 1 and re.match(r" (?!(?:on|for|to|at|and|please)\b)\w", rest)
            )
            return before[: old.start()] + new[0] + ("" if restated else unit) + rest
    # Nothing says what an ordinary word replaces, but a word set off by pauses follows straight after it.
    lone_word = re.match(r"(?!thank|please|never|yes)\w+(?:[,.?!]|$)", after)
    if marker["pause"] and marker["after"] and (marker["link"] or lone_word):
        head = before.rpartition(" ")[0]
        if head and f" {head} ".endswith(f" {marker['link']}"):
            return f"{head} {after}"
    return None


def with_dates(text: str, today: date) -> str:
    """Each named day followed by its date, since a small model cannot count days."""

    def dated(day: re.Match[str]) -> str:
        name = day[0].lower()
        ahead = (WEEKDAYS.index(name) - today.weekday() - 1) % 7 + 1 if name in WEEKDAYS else int(name == "tomorrow")
        if text[: day.start()].lower().endswith("last "):
            ahead -= 14 if ahead == 7 else 7
        if re.match(r",? (?:the )?(?:\d+(?:st|nd|rd|th)|[A-Z][a-z]+ \d)", text[day.end() :]):
            return day[0]  # the caller gave the date
        return f"{day[0]} ({today + timedelta(ahead)})"

    return re.sub(_DAY, dated, text)
