"""Log lines as text or JSON, with no speech and no secrets.

We log neither on purpose. But an exception may quote either, so a record lists what was `spoken`, and that is
blanked along with the settings' secrets and anything shaped like a key.
"""

import json
import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic import BaseModel, SecretStr

from antiphon.settings import Settings

BLANK = "[hidden]"
_KEYS = re.compile(r"\b(?:ak_|ek_|sk-|whsec_|handle_|auth_tokens/|Bearer )[\w+/=.-]{8,}|(?<=://)[^/\s@]+(?=@)")


class Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._as_json, self._secrets = settings.log_format == "json", list(_secrets(settings))

    def format(self, record: logging.LogRecord) -> str:
        private = [*self._secrets, *_values(getattr(record, "spoken", ()))]
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message, facts = _blanked(record.getMessage(), private), getattr(record, "facts", {})
        trace = _blanked(self.formatException(record.exc_info), private) if record.exc_info else ""
        if self._as_json:
            line = {"time": time, "level": record.levelname, "logger": record.name, "message": message}
            return json.dumps(line | facts | ({"exception": trace} if trace else {}))
        pairs = [f"{name}={json.dumps(value)}" for name, value in facts.items()]
        return " ".join([time, record.levelname, message.replace("\n", "\\n"), *pairs]) + f"\n{trace}" * bool(trace)


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("antiphon").setLevel(logging.INFO)


def _blanked(text: str, private: list[str]) -> str:
    spellings = {one for value in private for one in (value, repr(value)[1:-1], quote(value), quote_plus(value))}
    for spelling in sorted(filter(None, spellings), key=len, reverse=True):
        text = re.sub(rf"(?i)(?<!\w){re.escape(spelling)}(?!\w)", BLANK, text)
    return _KEYS.sub(BLANK, text)


def _values(value: Any) -> Iterator[str]:
    """A number under 100 gives nothing away, and blanking it would spoil the traceback."""
    if isinstance(value, dict | list | tuple):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _values(one)
    elif value is not None and not isinstance(value, bool) and len(str(value)) > 2:
        yield str(value)


def _secrets(value: Any) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield from _values(value.get_secret_value())
    elif isinstance(value, BaseModel | dict | list):
        for one in value if isinstance(value, list) else dict(value).values():
            yield from _secrets(one)
