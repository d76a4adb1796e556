"""Requests and their answers (RFC 3261, section 17): each is repeated until it lands, and acted on once."""

import asyncio
import re
import secrets
from collections.abc import Callable, Mapping
from http import HTTPStatus
from urllib.parse import unquote

from aiosipua import SipMessage, SipRequest, SipResponse
from aiosipua.headers import parse_address

from antiphon.server.phone.sip.transport import Peer, Transport

T1, T2 = 0.5, 4.0  # the first and the longest wait between repeats
MOST_OPEN = 10_000  # requests remembered, which bounds their rate at about 300 a second
ALLOW = "INVITE, ACK, CANCEL, BYE, OPTIONS, UPDATE, NOTIFY"
_REASONS = {
    **{status.value: status.phrase for status in HTTPStatus},
    **{100: "Trying", 180: "Ringing", 420: "Bad Extension", 422: "Session Interval Too Small"},
    **{480: "Temporarily Unavailable", 481: "Call Does Not Exist", 486: "Busy Here", 487: "Request Terminated"},
    **{488: "Not Acceptable Here", 491: "Request Pending", 513: "Message Too Large", 603: "Decline"},
}
Headers = Mapping[str, str]
_Key = tuple[str, str, int, str]


def patience_s() -> float:
    return 64 * T1


def tag(address: str | None) -> str:
    return parse_address(_without_name(address)).tag or ""


def uri(address: str | None) -> str:
    found = re.search(r"<([^<>]*)>", bare := _without_name(address))
    return (found[1] if found else bare.partition(";")[0]).strip()


def user(address: str) -> str:
    """The number, or the name, in a URI."""
    found = re.match(r"(?i)sips?:([^@;:]*)[^@]*@|tel:([^;]*)", address)
    return "".join(filter(str.isprintable, unquote(found[1] or found[2] or "")))[:100] if found else ""


def _without_name(address: str | None) -> str:
    """A display name may hold anything, even what looks like an address."""
    return re.sub(r'^\s*"(?:[^"\\]|\\.)*"', "", address or "")


def fill[M: SipMessage](message: M, headers: Headers, sdp: str = "") -> M:
    for name, value in {**headers, **({"Content-Type": "application/sdp"} if sdp else {})}.items():
        message.set_header(name, value)
    message.text = sdp
    return message


def copy_headers[M: SipMessage](source: SipMessage, message: M, *names: str) -> M:
    for name in names:
        for value in source.get_header_values(name):
            message.add_header(name, value)
    return message


class Incoming:
    def __init__(self, request: SipRequest, peer: Peer, transport: Transport) -> None:
        self.request, self.peer = request, peer
        self.tag = tag(request.get_header("to")) or secrets.token_hex(8)  # ours
        self.response: SipResponse | None = None
        self.ack: asyncio.Future[SipRequest] = asyncio.get_running_loop().create_future()
        self.on_cancel: Callable[[], None] = lambda: None
        self.on_final: Callable[[], object] = lambda: None
        self._transport = transport

    @property
    def answered(self) -> bool:
        return bool(self.response and self.response.status_code >= 200)

    def respond(self, status: int, headers: Headers | None = None, sdp: str = "", why: str = "") -> None:
        if self.answered:
            return
        request, response = self.request, SipResponse(status_code=status, reason_phrase=_REASONS.get(status, "Refused"))
        copy_headers(request, response, "Via", "From", "To", "Call-ID", "CSeq", *["Record-Route"] * (status < 300))
        if (to := request.get_header("to")) and not tag(to):
            response.set_header("To", f"{to};tag={self.tag}")
        warning = {"Warning": f'399 antiphon "{re.sub(r"[^\w .,:()/-]", "", why)}"'} if why else {}
        self.response = fill(response, {**(headers or {}), **warning}, sdp)
        self.repeat()
        if self.answered:
            self.on_final()
            if request.method == "INVITE" and (status < 300 or self.peer.transport == "udp"):
                _repeat(self.repeat, self.ack.done)

    def repeat(self) -> None:
        if self.response:
            self._transport.send(self.response, self.peer)


class Outgoing:
    def __init__(self, request: SipRequest, peer: Peer) -> None:
        self.request, self.peer = request, peer
        self.final: asyncio.Future[SipResponse] = asyncio.get_running_loop().create_future()
        self.provisional = 0  # the latest such status
        self.on_provisional: Callable[[int], None] = lambda status: None
        self.ack: SipRequest | None = None

    def time_out(self) -> None:
        if not self.final.done():
            self.final.set_result(SipResponse(status_code=408))


class Transactions:
    def __init__(self, transport: Transport, handle: Callable[[Incoming], None]) -> None:
        self.transport, self._handle = transport, handle
        self._incoming: dict[_Key, Incoming] = {}
        self._outgoing: dict[_Key, Outgoing] = {}
        transport.receive = self._receive

    def ask(self, request: SipRequest, peer: Peer) -> Outgoing:
        """Silence counts as a 408. An INVITE that rings waits until it is answered or timed out."""
        loop, key = asyncio.get_running_loop(), _key(request)
        sent = self._outgoing[key] = Outgoing(request, peer)
        sent.final.add_done_callback(lambda _: loop.call_later(patience_s(), self._outgoing.pop, key, None))

        def landed() -> bool:
            return sent.final.done() or (request.method == "INVITE" and bool(sent.provisional))

        self.transport.send(request, peer)
        if peer.transport == "udp":
            _repeat(lambda: self.transport.send(request, peer), landed)
        loop.call_later(patience_s(), lambda: None if landed() else sent.time_out())
        return sent

    def _receive(self, message: SipRequest | SipResponse, peer: Peer, too_large: bool) -> None:
        if isinstance(message, SipResponse):
            return self._answered(message)
        incoming = Incoming(message, peer, self.transport)
        try:
            key = _key(message)
            if not message.get_header("via") or not message.get_header("to") or key[3] != message.method:
                raise ValueError
        except ValueError:
            return _refuse(incoming, 400, "Expected Via, From, To, Call-ID and a CSeq that names the method.")
        invite = self._incoming.get((*key[:3], "INVITE"))
        if too_large:
            _refuse(incoming, 513)
        elif message.method == "ACK":
            if invite and invite.answered and not invite.ack.done() and tag(message.get_header("to")) == invite.tag:
                invite.ack.set_result(message)
        elif key in self._incoming:
            self._incoming[key].repeat()
        elif len(self._incoming) >= MOST_OPEN:
            _refuse(incoming, 503, "Too many requests.")
        elif message.method == "CANCEL":
            incoming.tag = invite.tag if invite else incoming.tag
            incoming.respond(200 if invite else 481)
            if invite and not invite.answered:
                invite.respond(487)
                invite.on_cancel()
        else:
            self._incoming[key], loop = incoming, asyncio.get_running_loop()
            incoming.on_final = lambda: loop.call_later(patience_s(), self._incoming.pop, key)
            self._handle(incoming)

    def _answered(self, response: SipResponse) -> None:
        sent = self._outgoing.get(_key(response))
        if not sent or not 100 <= response.status_code < 700:
            return
        if response.status_code < 200:
            sent.provisional = response.status_code
            sent.on_provisional(response.status_code)
        elif not sent.final.done():
            sent.final.set_result(response)
        elif sent.ack:
            self.transport.send(sent.ack, sent.peer)


def _key(message: SipMessage) -> _Key:
    """Not the branch, because the ACK of a 200 has its own."""
    if not (message.call_id and message.cseq and message.cseq.method and (sender := message.get_header("from"))):
        raise ValueError("a header is missing")
    return message.call_id, tag(sender), message.cseq.seq, message.cseq.method


def _refuse(incoming: Incoming, status: int, why: str = "") -> None:
    """Once, keeping nothing."""
    if incoming.request.method != "ACK" and incoming.request.get_header("via"):
        incoming.ack.cancel()
        incoming.respond(status, why=why)


def _repeat(send: Callable[[], None], landed: Callable[[], bool]) -> None:
    loop = asyncio.get_running_loop()
    until = loop.time() + patience_s()

    def again(waited_s: float) -> None:
        if not landed() and loop.time() < until:
            send()
            loop.call_later(wait_s := min(2 * waited_s, T2), again, wait_s)

    loop.call_later(T1, again, T1)
