"""Short-lived keys for browsers and phones. Each opens one protocol, and lives only in this process."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from antiphon.errors import ClientError

CLIENT_SECRET, AUTH_TOKEN = "ek_", "auth_tokens/"  # how Realtime's and Gemini's begin
MOST_PER_TENANT = 2000


@dataclass(frozen=True)
class Pass:
    tenant: str
    settings: dict[str, Any] = field(default_factory=dict)  # what its maker fixed, in the protocol's own terms


@dataclass
class _Issued:
    grant: Pass
    expires: float
    uses_left: int | None


class Passes:
    def __init__(self) -> None:
        self._issued: dict[str, _Issued] = {}

    def issue(self, kind: str, grant: Pass, seconds: float, uses: int = 0) -> str:
        """With no `uses` it serves until it expires."""
        now = time.monotonic()
        self._issued = {key: one for key, one in self._issued.items() if one.expires > now and one.uses_left != 0}
        if sum(one.grant.tenant == grant.tenant for one in self._issued.values()) >= MOST_PER_TENANT:
            raise ClientError("rate_limit_exceeded", f"{MOST_PER_TENANT} short-lived keys are already in force.", 429)
        key = kind + secrets.token_hex(24)
        self._issued[key] = _Issued(grant, now + seconds, uses or None)
        return key

    def redeem(self, key: str) -> Pass:
        issued = self._issued.get(key)
        if not issued or issued.expires <= time.monotonic() or issued.uses_left == 0:
            raise ClientError("invalid_api_key", "That short-lived key is unknown, expired or used up.", 401)
        if issued.uses_left:
            issued.uses_left -= 1
        return issued.grant
