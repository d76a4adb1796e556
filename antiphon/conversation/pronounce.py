"""Rewrites English words as a person would say them. espeak already reads plain numbers, ordinals and per cents."""

import re
from collections.abc import Mapping, Sequence
from datetime import date

from num2words import num2words

_CURRENCIES = {"$": ("dollar", "cent"), "£": ("pound", "penny"), "€": ("euro", "cent")}
_SCALES = {"k": "thousand", "m": "million", "bn": "billion"}
_UNITS = {
    "km": "kilometre",
    "cm": "centimetre",
    "mm": "millimetre",
    "mi": "mile",
    "ft": "foot",
    "kg": "kilogram",
    "mg": "milligram",
    "g": "gram",
    "lb": "pound",
    "lbs": "pound",
    "oz": "ounce",
    "ml": "millilitre",
    "mph": "mile per hour",
    "km/h": "kilometre per hour",
    "min": "minute",
    "hr": "hour",
    "hrs": "hour",
    "MB": "megabyte",
    "GB": "gigabyte",
    "°C": "degree Celsius",
    "°F": "degree Fahrenheit",
    "°": "degree",
}
_SHORT_FORMS = {"Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard", "Apt": "Apartment", "Prof": "Professor"}
_SHORT_FORMS |= {"e.g": "for example", "i.e": "that is", "vs": "versus", "approx": "about"}
_BEFORE_A_NAME = {"St": ("Saint", "Street"), "Dr": ("Doctor", "Drive")}
_MONTH = re.compile(r"(?:Jan|Febr)uary|March|April|May|June|July|August|(?:Septem|Octo|Novem|Decem)ber")
_CODE_CUE = re.compile(r"(?i)\b(?:code|number|zip|pin|order|reference|extension|account|phone|call)\b")
_AMOUNT = r"\d[\d,]*(?:\.\d+)?"
_PARTS = re.compile(r"([\"'“(]*)(.*?)([\"'”).,;:?!…]*)", re.DOTALL)


def pronounce(words: Sequence[str], overrides: Mapping[str, str], before: Sequence[str] = ()) -> list[str]:
    """One entry for each word. `overrides` has lower-case keys; `before` is what was said just before."""
    parts = [_PARTS.fullmatch(word).groups() for word in (*before, *words)]  # type: ignore[union-attr]
    bare = [core for _, core, _ in parts]
    spoken = []
    for index in range(len(before), len(parts)):
        _, core, closing = parts[index]
        following = "".join(bare[index + 1 : index + 2]) if closing in ("", ".", ")") else ""
        said = overrides.get(core.lower()) or _said(core, bare[max(0, index - 3) : index], following)
        if following and (core in _SHORT_FORMS or core in _BEFORE_A_NAME):
            closing = ""
        spoken.append(said + closing.replace(")", ","))
    return spoken


def _said(word: str, before: Sequence[str], after: str) -> str:
    previous = before[-1] if before else ""
    if money := re.fullmatch(rf"([$£€])({_AMOUNT})(k|m|bn)?", word, re.IGNORECASE):
        return _money(money[1], money[2], _SCALES.get((money[3] or "").lower()), after in _SCALES.values())
    if word in _SCALES.values() and previous[:1] in _CURRENCIES:
        return f"{word} {_plural(_CURRENCIES[previous[0]][0])}"
    if re.fullmatch(r"\d{4}-\d\d-\d\d", word):
        return _date(word)
    clock = re.fullmatch(r"(?i)([012]?\d)(?::([0-5]\d)(?::00)?)?([ap]\.?m)?", word)
    if clock and (clock[2] or clock[3]):
        return _time(int(clock[1]), int(clock[2] or 0), clock[3], bool(re.fullmatch(r"(?i)[ap]\.?m", after)))
    if re.fullmatch(r"(?i)[ap]\.?m", word) and previous[-1:].isdigit():
        return _half_of_day(word)
    measure = re.fullmatch(rf"(-?{_AMOUNT})?(.+)", word)
    if measure and measure[2] in _UNITS and re.fullmatch(rf"-?{_AMOUNT}", amount := measure[1] or previous):
        return f"{measure[1] or ''} {_UNITS[measure[2]] if amount == '1' else _plural(_UNITS[measure[2]])}".strip()
    if word in _BEFORE_A_NAME:
        return _BEFORE_A_NAME[word][any(map(str.isdigit, before)) or not after[:1].isupper()]
    if re.fullmatch(r"\S+@\S+\.\w+|(?:https?://|www\.)\S+", word):
        return re.sub(r"^https?://", "", word).replace("@", " at ").replace(".", " dot ").replace("/", " slash ")
    return _SHORT_FORMS.get(word) or _figures(word, before, after)


def _figures(word: str, before: Sequence[str], after: str) -> str:
    context = " ".join(before)
    if word.isdecimal() and len(word) <= 2 and before and _MONTH.fullmatch(before[-1]):
        return str(num2words(int(word), to="ordinal"))
    if re.fullmatch(r"19\d\d|20\d\d", word) and (_MONTH.search(context) or context.endswith(("in", "since", "year"))):
        return str(num2words(int(word), to="year"))
    if span := re.fullmatch(r"(\d{1,3})[-–](\d{1,3})", word):
        return f"{span[1]} to {span[2]}"
    phone = r"\+\d[\d-]*|\d+(?:-\d+)+"
    is_phone = re.fullmatch(phone, word) or (re.fullmatch(r"\d{3}", word) and re.fullmatch(phone, after))
    is_code = re.fullmatch(r"(?=.*\d)(?=.*[A-Z])[A-Z\d-]{4,}|0\d+|\d{5,}(?<!00)", word)
    if is_phone or is_code or (re.fullmatch(r"\d{3,}", word) and _CODE_CUE.search(context)):
        names = {"+": "plus", "A": "eigh"}  # espeak reads a lone A as the article
        return ", ".join(" ".join(names.get(sign, sign) for sign in group) for group in word.split("-"))
    return word


def _money(sign: str, amount: str, scale: str | None, scale_follows: bool) -> str:
    unit, part = _CURRENCIES[sign]
    if scale or scale_follows:
        return f"{amount} {scale} {_plural(unit)}" if scale else amount
    whole, _, fraction = amount.partition(".")
    if len(fraction) > 2:
        return f"{amount} {_plural(unit)}"
    counts = [(whole, unit), (str(int(fraction.ljust(2, "0"))), part)]
    said = [f"{count} {name if count == '1' else _plural(name)}" for count, name in counts if count != "0"]
    return " and ".join(said) or f"0 {_plural(unit)}"


def _date(word: str) -> str:
    try:
        day = date.fromisoformat(word)
    except ValueError:
        return word
    return f"{day:%B} {num2words(day.day, to='ordinal')}, {num2words(day.year, to='year')}"


def _time(hour: int, minute: int, half: str | None, half_follows: bool) -> str:
    if hour > 12 or hour == 0:
        hour, half = hour % 12 or 12, "pm" if 12 < hour < 24 else "am"
    minutes = f"oh {minute}" if 0 < minute < 10 else str(minute or "")
    ending = "" if half_follows else _half_of_day(half) if half else "" if minute else "o'clock"
    return " ".join(filter(None, (str(hour), minutes, ending)))


def _half_of_day(word: str) -> str:
    return "eigh em" if word[0] in "aA" else "pee em"


def _plural(unit: str) -> str:
    first, space, rest = unit.partition(" ")
    return {"foot": "feet", "penny": "pence"}.get(first, f"{first}s") + space + rest
