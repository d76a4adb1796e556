"""Short-lived keys for browsers and phones. Each opens one protocol, and lives only in this process."""

import contextlib
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any

from antiphon.errors import ClientError
from antiphon.server.store.keys import Holder

CLIENT_SECRET, AUTH_TOKEN = "ek_", "auth_tokens/"  # how Realtime's and Gemini's begin
MOST_PER_TENANT = 2000


@dataclass
class Pass:
    """Its times are the monotonic clock's."""

    maker: Holder
    settings: dict[str, Any] = field(default_factory=dict)  # what its maker fixed, in the protocol's own terms
    expires: float = inf
    starts_by: float = inf
    uses_left: float = inf
    handles: set[str] = field(default_factory=set)  # of its own calls, which it may resume without using it up

    @contextlib.contextmanager
    def used(self) -> Iterator[None]:
        """A call that is refused does not count."""
        if not self.uses_left or self.starts_by <= time.monotonic():
            raise _unusable()
        self.uses_left -= 1
        try:
            yield
        except ClientError:
            self.uses_left += 1
            raise

    @property
    def in_force(self) -> bool:
        now = time.monotonic()
        return now < self.expires and bool(self.handles or (self.uses_left and now < self.starts_by))


class Passes:
    def __init__(self) -> None:
        self._issued: dict[str, Pass] = {}

    def issue(self, kind: str, grant: Pass) -> str:
        self._issued = {key: one for key, one in self._issued.items() if one.in_force}
        if sum(one.maker.tenant == grant.maker.tenant for one in self._issued.values()) >= MOST_PER_TENANT:
            raise ClientError("rate_limit_exceeded", f"{MOST_PER_TENANT} short-lived keys are already in force.", 429)
        key = kind + secrets.token_hex(24)
        self._issued[key] = grant
        return key

    def find(self, key: str) -> Pass:
        if not (grant := self._issued.get(key)) or not grant.in_force:
            raise _unusable()
        return grant


def _unusable() -> ClientError:
    return ClientError("invalid_api_key", "That short-lived key is unknown, expired or used up.", 401)
