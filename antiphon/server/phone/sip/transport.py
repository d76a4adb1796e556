"""Moves SIP messages over UDP, TCP and TLS, and hears only loopback or the configured trunks."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from aiosipua import SipMessage, SipRequest, SipResponse

from antiphon.server.ports import listen, listen_udp
from antiphon.settings import Settings, SipTransport, Trunk, is_loopback

MOST_BYTES = 16 * 1024  # in one message
MOST_CONNECTIONS, MOST_UNSENT_BYTES = 256, 1 << 20
WAIT_S = 10  # for a connection, or the rest of a message
END = b"\r\n\r\n"
log = logging.getLogger(__name__)
logging.getLogger("aiosipua").setLevel(logging.ERROR)  # it warns of every head that is parsed before its body


@dataclass(frozen=True)
class Peer:
    host: str  # an address
    port: int
    transport: SipTransport
    trunk: Trunk | None = field(default=None, compare=False)


class Transport(asyncio.DatagramProtocol):
    def __init__(self, settings: Settings) -> None:
        self.receive: Callable[[SipRequest | SipResponse, Peer, bool], None]  # and whether it is too large
        self.host = str(settings.sip.host or settings.host).replace("localhost", "127.0.0.1")
        self._settings = sip = settings.sip
        self._addresses: dict[int, set[str]] = {}  # of each trunk
        self._writers: dict[Peer, asyncio.StreamWriter] = {}
        self._connecting: dict[Peer, list[bytes]] = {}
        self._tasks: set[asyncio.Task[Any] | None] = set()
        self._listeners: dict[SipTransport, socket.socket] = {}
        self._listeners["tcp"] = listen(self.host, sip.port or 0, setting="--sip-port")
        if sip.tls_port is not None:
            self._listeners["tls"] = listen(self.host, sip.tls_port, setting="sip.tls_port")
        self._datagrams = listen_udp(self.host, self.port("udp"), "--sip-port")

    @contextlib.asynccontextmanager
    async def open(self, certificate: ssl.SSLContext | None) -> AsyncIterator[None]:
        self._udp, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, sock=self._datagrams)
        servers = [
            await asyncio.start_server(
                partial(self._accept, kind), sock=listener, limit=MOST_BYTES, ssl=certificate if kind == "tls" else None
            )
            for kind, listener in self._listeners.items()
        ]
        try:
            yield
        finally:
            self._udp.close()
            for server in servers:
                server.close()
            for task in (tasks := [task for task in self._tasks if task]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def port(self, transport: SipTransport) -> int:
        return int(self._listeners.get(transport, self._listeners["tcp"]).getsockname()[1])

    def address_for(self, peer: Peer) -> str:
        """Ours, as that peer reaches it."""
        if self._settings.advertise or not ipaddress.ip_address(self.host).is_unspecified:
            return str(self._settings.advertise or self.host)
        with socket.socket(self._datagrams.family, socket.SOCK_DGRAM) as probe:  # sends nothing
            probe.connect((peer.host, peer.port))
            return str(probe.getsockname()[0])

    async def resolve(self, trunk: Trunk) -> Peer:
        """Its addresses are heard from then on."""
        family, loop = self._datagrams.family, asyncio.get_running_loop()
        found = [str(one[4][0]) for one in await loop.getaddrinfo(trunk.host, trunk.port, family=family)]
        self._addresses.setdefault(id(trunk), set()).update(found)
        return Peer(found[0], trunk.port, trunk.transport, trunk)

    def send(self, message: SipMessage, peer: Peer) -> None:
        """Like a datagram, it may be lost."""
        if peer.transport == "udp":
            if not self._udp.is_closing():
                self._udp.sendto(bytes(message), (peer.host, peer.port))
        elif writer := self._writers.get(peer):
            if writer.transport.get_write_buffer_size() > MOST_UNSENT_BYTES:
                writer.transport.abort()
            elif not writer.is_closing():
                writer.write(bytes(message))
        elif peer in self._connecting:
            self._connecting[peer].append(bytes(message))
        elif trunk := peer.trunk:  # a caller's own connection cannot be opened again, but its trunk's port can
            self._connecting[peer] = [bytes(message)]
            self._tasks.add(asyncio.create_task(self._connect(peer, trunk)))

    def datagram_received(self, data: bytes, address: tuple[Any, ...]) -> None:
        if peer := self._heard(address, "udp"):
            with contextlib.suppress(ValueError):
                self.receive(_parse(data), peer, len(data) > MOST_BYTES)

    def _heard(self, address: tuple[Any, ...], transport: SipTransport) -> Peer | None:
        host, port = address[:2]
        for trunk in self._settings.trunks:
            listed = any(ipaddress.ip_address(host) in network for network in trunk.networks)
            if listed or host in self._addresses.get(id(trunk), ()):
                return Peer(host, port, transport, trunk)
        return Peer(host, port, transport) if is_loopback(self.host) and is_loopback(host) else None

    async def _accept(self, kind: SipTransport, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            if (peer := self._heard(writer.get_extra_info("peername"), kind)) and len(self._writers) < MOST_CONNECTIONS:
                await self._read(peer, reader, writer)
        self._tasks.discard(task)

    async def _connect(self, peer: Peer, trunk: Trunk) -> None:
        secure: dict[str, Any] = {"ssl": True, "server_hostname": trunk.host} if peer.transport == "tls" else {}
        try:
            async with asyncio.timeout(WAIT_S):
                reader, writer = await asyncio.open_connection(peer.host, trunk.port, limit=MOST_BYTES, **secure)
        except OSError as error:
            log.warning("Cannot connect to the trunk %s: %s", trunk.host, str(error) or "it does not answer")
            del self._connecting[peer]
        else:
            with contextlib.closing(writer):
                writer.writelines(self._connecting.pop(peer))
                await self._read(peer, reader, writer)
        self._tasks.discard(asyncio.current_task())

    async def _read(self, peer: Peer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Stops at the first thing that is not SIP, so a web page cannot slip a call into a request's body."""
        self._writers[peer] = writer
        try:
            with contextlib.suppress(OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                while True:
                    if (head := await reader.readuntil(END)) == END:  # a keep-alive
                        writer.write(b"\r\n")
                        await writer.drain()
                        continue
                    message = _parse(head)
                    if not 0 <= message.content_length <= MOST_BYTES - len(head):
                        return self.receive(message, peer, True)
                    message.body = await asyncio.wait_for(reader.readexactly(message.content_length), WAIT_S)
                    self.receive(message, peer, False)
                    await asyncio.sleep(0)  # a backlog must not keep other calls waiting
        finally:
            del self._writers[peer]


def _parse(data: bytes) -> SipRequest | SipResponse:
    first = (data := data.lstrip(b"\r\n")).partition(b"\n")[0].strip()
    if not (first.startswith(b"SIP/2.0 ") or first.endswith(b" SIP/2.0")):
        raise ValueError("not SIP")
    return SipMessage.parse(data)
