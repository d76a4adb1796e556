"""This process as one node among others, and how it asks them things."""

import ssl
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx2

from antiphon.conversation.history import new_id

RELAYED = "antiphon-relayed"  # the header on what another node passes on
HANDOVER = "/cluster/handover"
CONNECT_S, ANSWER_S = 1, 15


class Elsewhere(Exception):
    """The call is on another node, which this request is to be passed to."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.opening: str | bytes | None = None  # a WebSocket's first message, if it has been read


@dataclass
class Node:
    url: str | None = None
    machine: str = field(default_factory=lambda: new_id("machine"))
    certificate: Path | None = None

    @cached_property
    def trust(self) -> ssl.SSLContext:
        """Nodes share one certificate, and dial each other by an address that it need not name."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.certificate:
            context.load_verify_locations(self.certificate)
        return context

    async def request(
        self, method: str, url: str, answer_s: float = ANSWER_S, **options: Any
    ) -> httpx2.Response | None:
        """None if that node does not answer."""
        timeout = httpx2.Timeout(answer_s, connect=CONNECT_S)
        try:
            async with httpx2.AsyncClient(verify=self.trust, trust_env=False, timeout=timeout) as client:
                return await client.request(method, url, **options)
        except httpx2.TransportError:
            return None
