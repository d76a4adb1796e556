"""Checks a model's arguments against what was really said, since a small one fills any gap with an invention."""

import re
from dataclasses import dataclass
from typing import Any

from antiphon.conversation.cues import plain
from antiphon.delegation.repair import WEEKDAYS, with_digits
from antiphon.delegation.tool import Tool

_WHEN = re.compile(
    rf"\d{{4}}|\d(?:st|nd|rd|th)\b|\d/\d|\b(?:{'|'.join(WEEKDAYS)}|to(?:day|night|morrow)|yesterday|now|noon|week\w*|"
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w* \d|this (?:morning|afternoon|evening)|days)"
)
_FUNCTION_WORDS = set("the your you our for and with this that user said data only result".split())
_UNIT_SCALES = (1, 100, 0.01, 1000, 0.001, 60, 1 / 60, 12)  # per cents, kilos, hours and years
_IMPLIED = {
    r"\ban? (?:hour|minute|day|night|week|month|year|person)\b|\b(?:single|once|alone|just me|myself)\b": 1,
    r"\b(?:couple|pair|both|twice|double)\b": 2,
    r"\bdozen\b": 12,
    r"\bhalf\b": 0.5,
    r"\b(?:rest|none|zero)\b": 0,
}


@dataclass(frozen=True)
class Grounded:
    arguments: dict[str, Any]  # without the invented ones
    missing: list[str]  # required, and not said


def grounded(tool: Tool, arguments: dict[str, Any], said: str) -> Grounded:
    evidence = _Evidence(said, f"{tool.name} {tool.spec.description} {' '.join(tool.properties)}")
    required = tool.spec.parameters.get("required", [])
    kept = {}
    for name, value in arguments.items():
        schema = tool.properties.get(name, {})
        if evidence.supports(value, schema) or (name not in required and _is_choice(value, schema)):
            kept[name] = value
    missing = [name for name in required if name not in kept]
    counts = [name for name in missing if _type(tool.properties.get(name)) == "integer"]
    spare = [number for number in evidence.whole_numbers if str(number) not in re.findall(r"\d+", _undated(str(kept)))]
    if len(counts) == len(spare) == 1 and not tool.options.side_effects:  # "a table for 2" can only mean that
        kept[counts[0]] = spare[0]
        missing.remove(counts[0])
    return Grounded(kept, missing)


def _type(schema: Any) -> Any:
    return schema.get("type") if isinstance(schema, dict) else None


def _undated(text: str) -> str:
    return re.sub(r"\d{4}-\d\d-\d\d", "", text)


def _is_choice(value: Any, schema: Any) -> bool:
    """An optional pick from a list is often a paraphrase, and harmless."""
    return isinstance(schema, dict) and "enum" in schema


class _Evidence:
    def __init__(self, said: str, tool_words: str) -> None:
        self._said = with_digits(said, from_value=0).lower()
        self._words = plain(self._said.replace("_", " ")).split()
        self._tool_words = set(plain(tool_words.replace("_", " ")).split())
        undated = re.sub(r"\(\d{4}-\d\d-\d\d\)", "", self._said)
        self.whole_numbers = [
            int(found) for found in re.findall(r"\bfor (\d{1,4})\b(?![.,:]\d| ?[ap]\.?m| o')", undated)
        ]
        self._numbers = [float(found.replace(",", "")) for found in re.findall(r"\d[\d,]*(?:\.\d+)?", undated)]
        self._numbers += [float(found) for found in re.findall(r"\d+", undated)]
        self._numbers += [float(re.sub(r"\D", "", run)) for run in re.findall(r"\d(?:[ ,-]+\d+)+", undated)]
        self._numbers += [value for pattern, value in _IMPLIED.items() if re.search(pattern, undated)]

    def supports(self, value: Any, schema: Any) -> bool:
        if isinstance(value, bool) or value is None:
            return True
        if isinstance(value, int | float):
            return any(
                abs(abs(value) - candidate) <= 1e-6 * candidate
                for number in self._numbers
                for candidate in (*(number * scale for scale in _UNIT_SCALES), number + 12 * ("pm" in self._said))
            )
        if isinstance(value, str):
            return self._supports_text(value, isinstance(schema, dict) and "enum" in schema)
        items = list(value.values()) if isinstance(value, dict) else value
        return any(self.supports(item, {}) for item in items)

    def _supports_text(self, value: str, listed: bool) -> bool:
        if re.match(r"\d{4}-\d\d-\d\d", value):
            return bool(_WHEN.search(self._said))
        if re.fullmatch(r"[A-Z]{2,4}", value):  # a code, such as EUR for euros
            return True
        words = plain(with_digits(value, from_value=0).replace("_", " ")).split()
        telling = [word for word in words if listed or word not in self._tool_words]
        # A word that only names the tool is no value: "book a taxi" gives no destination.
        return any(self._heard(word) for word in telling if len(word) > 2 or word.isdigit() or len(words) == 1)

    def _heard(self, word: str) -> bool:
        if word.isdecimal():
            return int(word) > 0 and (self.supports(int(word), {}) or word in self._said)
        stem = word[: max(4, len(word) - 2)]
        return word not in _FUNCTION_WORDS and (
            any(said.startswith(stem) for said in self._words) or (len(word) > 5 and word in "".join(self._words))
        )
