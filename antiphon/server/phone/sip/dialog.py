"""The requests of one call or registration. All go to its own peer, whatever address a header names."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from aiosipua import SipMessage, SipRequest, SipResponse
from aiosipua.auth import SipDigestAuth, answer_challenge

from antiphon.server.phone.sip.transactions import (
    ALLOW,
    Headers,
    Incoming,
    Outgoing,
    Transactions,
    copy_headers,
    fill,
    patience_s,
    tag,
    uri,
)
from antiphon.server.phone.sip.transport import Peer


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass
class Dialog:
    transactions: Transactions
    peer: Peer
    local: str  # From, in our requests
    remote: str
    target: str
    call_id: str = field(default_factory=lambda: secrets.token_hex(16))
    routes: list[str] = field(default_factory=list)
    on_provisional: Callable[[int], None] = lambda status: None
    _sequence: int = 0
    _invite: Outgoing | None = None
    _cancelled: bool = False

    @classmethod
    def answering(cls, transactions: Transactions, invite: Incoming) -> Self:
        request, remote = invite.request, invite.request.get_header("from") or ""
        local, routes = f"{request.get_header('to')};tag={invite.tag}", request.get_header_values("record-route")
        target = uri(request.get_header("contact") or remote)
        return cls(transactions, invite.peer, local, remote, target, request.call_id or "", routes)

    @classmethod
    def starting(cls, transactions: Transactions, peer: Peer, sender: str, to: str) -> Self:
        return cls(transactions, peer, f"<{sender}>;tag={secrets.token_hex(8)}", f"<{to}>", to)

    @property
    def id(self) -> tuple[str, str]:
        return self.call_id, tag(self.local)

    @property
    def address(self) -> str:
        transport = self.transactions.transport
        return host_and_port(transport.address_for(self.peer), transport.port(self.peer.transport))

    @property
    def introduction(self) -> dict[str, str]:
        name = (self.peer.trunk and self.peer.trunk.username) or "antiphon"
        contact = f"<sip:{name}@{self.address};transport={self.peer.transport}>"
        return {"Contact": contact, "Allow": ALLOW, "Supported": "timer"}

    @property
    def inviting(self) -> bool:
        return bool(self._invite and not self._invite.final.done())

    def follow(self, message: SipMessage) -> None:
        self.target = uri(message.get_header("contact")) or self.target

    async def ask(self, method: str, headers: Headers | None = None, sdp: str = "") -> SipResponse:
        """Answers a challenge once, with the trunk's password."""
        headers, trunk = self.introduction | dict(headers or {}), self.peer.trunk
        response = await self._ask(method, headers, sdp)
        challenged = response.status_code in (401, 407) and not (method == "INVITE" and self._cancelled)
        if challenged and trunk and trunk.username and trunk.password:
            password = SipDigestAuth(trunk.username, trunk.password.get_secret_value())
            if proof := answer_challenge(password, response, response.status_code, method, self.target):
                response = await self._ask(method, headers | dict([proof]), sdp)
        return response

    def cancel(self) -> None:
        """The INVITE still gets an answer, which may be a 200."""
        self._cancelled = True
        if (invite := self._invite) and not invite.final.done():
            self.on_provisional = lambda status: self.cancel()  # it may not be sent before one
            if invite.provisional:
                self.on_provisional = lambda status: None
                self.transactions.ask(_beside(invite.request, "CANCEL"), self.peer)
                asyncio.get_running_loop().call_later(patience_s(), invite.time_out)

    async def _ask(self, method: str, headers: Headers, sdp: str) -> SipResponse:
        self._sequence += 1
        number = self._sequence
        sent = self.transactions.ask(fill(self._request(method, number), headers, sdp), self.peer)
        if method != "INVITE":
            return await sent.final
        self._invite, sent.on_provisional = sent, lambda status: self.on_provisional(status)
        response = await sent.final
        if not (to := response.get_header("to")):  # nobody answered
            return response
        if response.status_code >= 300:
            sent.ack = fill(_beside(sent.request, "ACK"), {"To": to})
        else:
            if not tag(self.remote):
                self.remote, self.routes = to, response.get_header_values("record-route")[::-1]
            self.follow(response)
            proofs = ("Authorization", "Proxy-Authorization")
            sent.ack = copy_headers(sent.request, self._request("ACK", number), *proofs)
        self.transactions.transport.send(sent.ack, self.peer)
        return response

    def _request(self, method: str, number: int) -> SipRequest:
        via = f"SIP/2.0/{self.peer.transport.upper()} {self.address};branch=z9hG4bK{secrets.token_hex(8)};rport"
        headers = {"Via": via, "Max-Forwards": "70", "From": self.local, "To": self.remote, "Call-ID": self.call_id}
        request = fill(SipRequest(method=method, uri=self.target), headers | {"CSeq": f"{number} {method}"})
        for route in self.routes:
            request.add_header("Route", route)
        return request


def _beside(invite: SipRequest, method: str) -> SipRequest:
    """A request that belongs to the INVITE's own transaction."""
    assert invite.cseq
    request = SipRequest(method=method, uri=invite.uri)
    copy_headers(invite, request, "Via", "Max-Forwards", "From", "To", "Call-ID", "Route")
    return fill(request, {"CSeq": f"{invite.cseq.seq} {method}"})
