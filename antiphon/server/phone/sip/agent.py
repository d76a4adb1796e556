"""The SIP user agent: gives each request to its call, and keeps up with the trunks."""

import asyncio
import contextlib
import logging
import re
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from antiphon.errors import ClientError
from antiphon.server.doors.dialect import Dialect
from antiphon.server.phone.sip import timer
from antiphon.server.phone.sip.call import SipCall
from antiphon.server.phone.sip.dialog import Dialog, host_and_port
from antiphon.server.phone.sip.transactions import ALLOW, Incoming, Transactions, tag
from antiphon.server.phone.sip.transport import Transport
from antiphon.server.phone.switchboard import Switchboard
from antiphon.server.ports import media_socket
from antiphon.settings import Trunk

REGISTER_S, RETRY_S = 300, 30
FAREWELL_S = 1  # at shutdown, for our last requests to be answered
log = logging.getLogger(__name__)


class UserAgent:
    def __init__(self, switchboard: Switchboard) -> None:
        self._switchboard, self._exchange = switchboard, switchboard.exchange
        self._settings = self._exchange.settings.sip
        self.transport = Transport(self._exchange.settings)
        self.calls: dict[tuple[str, str], SipCall] = {}
        self._transactions = Transactions(self.transport, self._handle)
        self._running: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def open(self, certificate: ssl.SSLContext | None) -> AsyncIterator[None]:
        async with self.transport.open(certificate):
            log.info("SIP is on %s", host_and_port(self.transport.host, self.transport.port("udp")))
            keeping = [self._spawn(self._keep(trunk)) for trunk in self._settings.trunks]
            try:
                yield
            finally:
                for task in keeping:
                    task.cancel()
                while self._running:  # a call that is cancelled still says goodbye, and waits for an answer
                    for task in (await asyncio.wait(self._running, timeout=FAREWELL_S))[1]:
                        task.cancel()

    async def dial(self, dialect: Dialect, sender: str | None, number: str, progress: Callable[[int], None]) -> None:
        """Through the first trunk. The call then goes on by itself."""
        trunk = self._settings.trunks[0]
        domain = host_and_port(trunk.host, trunk.port)
        try:
            peer = await self.transport.resolve(trunk)
            origin = f"sip:{sender or trunk.username or 'antiphon'}@{domain}"
            call = self._call(Dialog.starting(self._transactions, peer, origin, f"sip:{number}@{domain}"))
        except OSError as error:
            log.warning("Cannot call out through %s: %s", trunk.host, error)
            progress(503)
            return dialect.drop()
        self._see_through(call, call.dial(dialect, self._switchboard.settings.ring_s, progress))

    def _handle(self, incoming: Incoming) -> None:
        request, our_tag = incoming.request, tag(incoming.request.get_header("to"))
        if request.method not in ALLOW.split(", "):
            incoming.respond(405, {"Allow": ALLOW})
        elif unknown := [one for one in request.get_header_values("require") if one != "timer"]:
            incoming.respond(420, {"Unsupported": ", ".join(unknown)})
        elif 0 < timer.asked_for(request)[0] < timer.LEAST_S:
            incoming.respond(422, {"Min-SE": str(timer.LEAST_S)})
        elif call := self.calls.get((request.call_id or "", our_tag)):
            call.take(incoming)
        elif our_tag or request.method not in ("INVITE", "OPTIONS"):
            incoming.respond(481)
        elif request.method == "OPTIONS":  # a trunk's health check
            incoming.respond(200 if self._exchange.models and not self._exchange.draining else 503, {"Allow": ALLOW})
        else:
            self._answer(incoming)

    def _answer(self, invite: Incoming) -> None:
        invite.respond(100)
        try:
            call = self._call(Dialog.answering(self._transactions, invite))
        except OSError:
            return invite.respond(503, why="No media port is free (sip.media_ports).")
        self._see_through(call, call.answer(invite))

    def _call(self, dialog: Dialog) -> SipCall:
        first, last = self._settings.media_ports
        udp = media_socket(self.transport.host, (first + first % 2, last + first % 2), every=2)  # RTP's are even
        return SipCall(dialog, udp, self._switchboard)

    def _see_through(self, call: SipCall, work: Coroutine[Any, Any, None]) -> None:
        self.calls[call.dialog.id] = call
        self._spawn(work).add_done_callback(lambda _: self.calls.pop(call.dialog.id))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            self._running.discard(task)
            if not task.cancelled() and task.exception():
                log.error("A SIP call failed", exc_info=task.exception())

        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(finished)
        return task

    async def _keep(self, trunk: Trunk) -> None:
        """Looks its addresses up from time to time and, if it asks for that, stays registered."""
        dialog, domain = None, host_and_port(trunk.host, trunk.port)
        account = f"sip:{trunk.username}@{domain}"
        try:
            while True:
                try:
                    peer = await self.transport.resolve(trunk)
                    if trunk.registers:
                        dialog = dialog or Dialog.starting(self._transactions, peer, account, account)
                        dialog.peer, dialog.target = peer, f"sip:{domain}"
                    wait_s = await _register(dialog) / 2 if dialog else REGISTER_S
                except (OSError, ClientError) as error:
                    log.warning("The trunk %s will be tried again in %d s: %s", trunk.host, RETRY_S, error)
                    wait_s = RETRY_S
                await asyncio.sleep(wait_s)
        finally:
            if dialog:
                await dialog.ask("REGISTER", {"Expires": "0"})


async def _register(dialog: Dialog) -> int:
    """Returns the seconds granted."""
    response = await dialog.ask("REGISTER", {"Expires": str(REGISTER_S)})
    if response.status_code == 423 and (least := response.get_header("min-expires")):
        response = await dialog.ask("REGISTER", {"Expires": least})
    if response.status_code >= 300:
        raise ClientError("not_registered", f"it answered REGISTER with status {response.status_code}")
    ours = [contact for contact in response.get_header_values("contact") if dialog.address in contact]
    granted = re.search(r"expires=([0-9]{1,6})", f"{' '.join(ours)} expires={response.get_header('expires')}")
    return max(int(granted[1]), 2) if granted else REGISTER_S
