"""A bare SIP telephone on loopback, written apart from the server's own SIP code so that it can check it."""

import asyncio
import contextlib
import re
import secrets
import struct
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from antiphon.conversation.audio import RATE, Resampler
from antiphon.server.doors.formats import Format
from antiphon.testing.caller import Caller
from antiphon.testing.lines import running

HOST = "127.0.0.1"
LAWS = {0: Format("audio/pcmu", 8000), 8: Format("audio/pcma", 8000)}
KEYS_TYPE = 101
_RTP = struct.Struct("!BBHII")


@dataclass(frozen=True)
class Sip:
    text: str

    @property
    def kind(self) -> str:
        """A request's method, or a response's status and method."""
        first = self.text.split()
        return f"{first[1]} {self['CSeq'].split()[-1]}" if first[0] == "SIP/2.0" else first[0]

    def __getitem__(self, name: str) -> str:
        return ", ".join(re.findall(rf"(?im)^{name}: *(.*?)\r$", self.text.partition("\r\n\r\n")[0] + "\r\n"))


class _Socket(asyncio.DatagramProtocol):
    def __init__(self, receive: Callable[[bytes, Any], None]) -> None:
        self.datagram_received = receive  # type: ignore[assignment]


class Telephone:
    def __init__(self, server_port: int = 0) -> None:
        self.server, self.media_to = (HOST, server_port), (HOST, 0)
        self.unread: list[Sip] = []
        self.packets: list[tuple[int, int, bytes]] = []  # the type, timestamp and payload of each received
        self.on_packet: Callable[[int, bytes], None] | None = None
        self.loses: Callable[[], bool] = lambda: False
        self.audio_type = 0
        self.call_id, self.number = secrets.token_hex(8), 0
        self.local, self.remote = f"<sip:+15550100@{HOST}>;tag=caller", f"<sip:100@{HOST}>"
        self._sequence, self._timestamp = 65500, 0

    @contextlib.asynccontextmanager
    async def open(self, host: str = HOST) -> AsyncIterator[Telephone]:
        listen = asyncio.get_running_loop().create_datagram_endpoint
        self.sip, _ = await listen(lambda: _Socket(self._signalled), (host, 0))
        self.rtp, _ = await listen(lambda: _Socket(self._heard), (host, 0))
        self.port = self.sip.get_extra_info("sockname")[1]
        with contextlib.closing(self.sip), contextlib.closing(self.rtp):
            yield self

    def sdp(self, direction: str = "sendrecv", types: str = "") -> str:
        return (
            f"v=0\r\no=- 1 1 IN IP4 {HOST}\r\ns=-\r\nc=IN IP4 {HOST}\r\nt=0 0\r\n"
            f"m=audio {self.rtp.get_extra_info('sockname')[1]} RTP/AVP {types or self.audio_type} {KEYS_TYPE}\r\n"
            f"a=rtpmap:{KEYS_TYPE} telephone-event/8000\r\na={direction}\r\n"
        )

    def request(self, method: str, body: str = "", *headers: str) -> bytes:
        self.number += method not in ("ACK", "CANCEL")
        lines = [
            f"{method} {re.findall('<(.*?)>', self.remote)[0]} SIP/2.0",
            f"Via: SIP/2.0/UDP {HOST}:{self.port};branch=z9hG4bK{self.call_id}{self.number}",
            *(f"From: {self.local}", f"To: {self.remote}", f"Call-ID: {self.call_id}", f"CSeq: {self.number} {method}"),
        ]
        return self._send([*lines, *headers], body)

    def reply(self, request: Sip, status: int, body: str = "", *headers: str) -> None:
        to = request["To"] + ";tag=callee" * ("tag=" not in request["To"])
        copied = [f"{name}: {request[name]}" for name in ("Via", "From", "Call-ID", "CSeq")]
        if request.kind == "INVITE":
            self.call_id, self.local, self.remote = request["Call-ID"], to, request["From"]
        self._send([f"SIP/2.0 {status} Reason", *copied, f"To: {to}", *headers], body)

    async def expect(self, kind: str, timeout_s: float = 15) -> Sip:
        async with asyncio.timeout(timeout_s):
            while not (found := next((one for one in self.unread if re.fullmatch(kind, one.kind)), None)):
                await asyncio.sleep(0.002)
        self.unread = [one for one in self.unread if one != found]
        return found

    async def invite(self, body: str | None = None, *headers: str) -> Sip:
        """Returns the final answer, acknowledged."""
        self.request("INVITE", self.sdp() if body is None else body, *headers)
        answer = await self.expect(r"[2-6]\d\d INVITE")
        self.remote = answer["To"]
        self.request("ACK", self.sdp() if body == "" else "")
        return answer

    async def hang_up(self) -> None:
        self.request("BYE")
        await self.expect("200 BYE")

    def send_rtp(self, kind: int, payload: bytes, timestamp: int | None = None) -> None:
        self._sequence, self._timestamp = (self._sequence + 1) % 65536, self._timestamp + 160
        if not self.loses():
            header = _RTP.pack(0x80, kind, self._sequence, timestamp or self._timestamp, 7)
            self.rtp.sendto(header + payload, self.media_to)

    async def press(self, keys: str, packet_s: float = 0.02) -> None:
        """As RFC 4733 has it: a packet every 20 ms, and the last three times."""
        for key in keys:
            began = self._timestamp + 160
            for flags, length in [(10, 160), (10, 320), (10, 480), *[(0x8A, 640)] * 3]:
                self.send_rtp(KEYS_TYPE, struct.pack("!BBH", "0123456789*#ABCD".index(key), flags, length), began)
                await asyncio.sleep(packet_s)

    def _send(self, lines: list[str], body: str) -> bytes:
        lines += [f"Contact: <sip:phone@{HOST}:{self.port}>", f"Content-Length: {len(body)}"]
        lines += ["Content-Type: application/sdp"] * body.startswith("v=0")
        self.sip.sendto(data := "\r\n".join([*lines, "", body]).encode(), self.server)
        return data

    def _signalled(self, data: bytes, address: Any) -> None:
        self.server = address
        self.unread.append(Sip(data.decode()))
        if port := re.search(rb"m=audio (\d+)", data):
            self.media_to = (HOST, int(port[1]))

    def _heard(self, data: bytes, address: Any) -> None:
        _, kind, _, timestamp, _ = _RTP.unpack_from(data)
        if self.on_packet:
            return self.on_packet(kind & 0x7F, data[_RTP.size :])
        self.packets.append((kind & 0x7F, timestamp, data[_RTP.size :]))


@contextlib.asynccontextmanager
async def over_sip(port: int) -> AsyncIterator[Caller]:
    """It plays each packet as it comes, with no jitter buffer."""
    caller, up, down = Caller(), Resampler(), Resampler(8000)
    async with Telephone(port).open() as phone:
        phone.on_packet = lambda kind, payload: caller.on_audio(up(LAWS[0].decode(payload), 8000), paced=True)
        answer = await phone.invite()
        assert answer.kind == "200 INVITE", answer.text
        caller.on_event({"type": "ready", "session_id": answer["X-Antiphon-Call"]})
        caller.pick_up()

        async def speak() -> None:
            while True:
                phone.send_rtp(0, LAWS[0].encode(down(await caller.capture(), RATE), 8000))

        async with running(speak()):
            yield caller
        await phone.hang_up()
