"""Session timers (RFC 4028): who must refresh a call, and by when."""

import asyncio
import math
import re

from aiosipua import SipMessage

LEAST_S = 90


class SessionTimer:
    def __init__(self) -> None:
        self.interval_s, self.ours = 0, False
        self.due = math.inf  # for our refresh, or for the call to end without theirs

    def answer(self, request: SipMessage) -> dict[str, str]:
        """The headers for our 200."""
        interval_s, refresher = asked_for(request)
        supported = "timer" in (*request.get_header_values("supported"), *request.get_header_values("require"))
        self._restart(interval_s, ours=refresher == "uas" or not supported)
        headers = {"Session-Expires": f"{interval_s};refresher={'uas' if self.ours else 'uac'}"}
        return headers | ({"Require": "timer"} if supported else {}) if interval_s else {}

    def answered(self, response: SipMessage) -> None:
        interval_s, refresher = asked_for(response)
        self._restart(interval_s and max(interval_s, LEAST_S), ours=refresher != "uas")

    def _restart(self, interval_s: int, ours: bool) -> None:
        self.interval_s, self.ours = interval_s, ours
        wait_s = interval_s / 2 if ours else interval_s - min(32, interval_s / 3)
        self.due = asyncio.get_running_loop().time() + wait_s if interval_s else math.inf


def asked_for(message: SipMessage) -> tuple[int, str | None]:
    value = message.get_header("session-expires") or message.get_header("x") or ""
    found = re.match(r"([0-9]{1,9})(?:.*refresher\s*=\s*(uac|uas))?", value.lower())
    return (int(found[1]), found[2]) if found else (0, None)
