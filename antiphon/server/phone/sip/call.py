"""One SIP call, in or out, from its INVITE to its BYE."""

import asyncio
import contextlib
import re
import socket
from collections.abc import Callable

from aiosipua import SipMessage, SipRequest

from antiphon.conversation.audio import Samples
from antiphon.conversation.events import Audio, Event
from antiphon.errors import ClientError
from antiphon.server.doors.dialect import Dialect
from antiphon.server.phone.sip import sdp
from antiphon.server.phone.sip.dialog import Dialog, host_and_port
from antiphon.server.phone.sip.rtp import Media
from antiphon.server.phone.sip.timer import SessionTimer
from antiphon.server.phone.sip.transactions import Incoming, patience_s, uri, user
from antiphon.server.phone.switchboard import Switchboard
from antiphon.server.slot import Slot

PROBE_S = 1.0  # between OPTIONS, while no audio is to be expected
GONE, THERE = (408, 481), (200, 405, 501)  # any other status may be a proxy's own


class SipCall:
    def __init__(self, dialog: Dialog, udp: socket.socket, switchboard: Switchboard) -> None:
        self.dialog, self._switchboard = dialog, switchboard
        self._media = Media(udp, dialog.peer.host)
        self._ours = sdp.Description(dialog.transactions.transport.address_for(dialog.peer), udp.getsockname()[1])
        self._timer = SessionTimer()
        self._loop = asyncio.get_running_loop()
        self._left = self._loop.create_future()  # the other side has hung up
        self._slot: Slot | None = None
        self._dialect: Dialect | None = None  # once it is connected
        self._established = self._held = False
        self._sequence = -1  # of their latest request
        self._transfer: asyncio.Future[int] | None = None

    async def answer(self, invite: Incoming) -> None:
        request, invite.on_cancel = invite.request, self._leave
        try:
            offer = sdp.read(request.text) if request.body else None
            dialled = [user(request.uri), user(uri(request.get_header("to")))]
            self._slot = await self._switchboard.admit(user(uri(request.get_header("from"))), dialled, self.refer)
            if self._left.done():
                return self._slot.session.close("remote_hangup")
            headers = [(name, value) for name, values in request.headers.items() for value in values]
            dialect = await self._switchboard.pick_up(
                self._slot, headers, ring=lambda: invite.respond(180, self.dialog.introduction)
            )
            self._agree(invite, offer, {"X-Antiphon-Call": self._slot.session.call.id})
            self._established = True
            await asyncio.wait([invite.ack, self._left], timeout=patience_s(), return_when=asyncio.FIRST_COMPLETED)
            if invite.ack.done():
                if not offer:
                    self._use(sdp.read(invite.ack.result().text))
                await self._talk(dialect)
        except ClientError as error:
            invite.respond(486 if error.status == 429 else error.status, why=str(error))
        finally:
            invite.respond(500)
            await self._end()

    async def dial(self, dialect: Dialect, ring_s: float, progress: Callable[[int], None]) -> None:
        """`progress` gets each status, up to the final one."""
        self._slot, self.dialog.on_provisional = dialect.slot, progress
        offer = self._ours.offer(secure=self.dialog.peer.transport == "tls")
        inviting = asyncio.create_task(self.dialog.ask("INVITE", sdp=offer))
        gone = asyncio.create_task(dialect.gone.wait())
        try:
            await asyncio.wait([inviting, gone], timeout=ring_s, return_when=asyncio.FIRST_COMPLETED)
            if gave_up := not inviting.done():
                progress(487)
                dialect.drop()
                self.dialog.cancel()
            response, self.dialog.on_provisional = await inviting, lambda status: None
            self._established = response.status_code < 300
            if self._established and not gave_up:
                self._use(sdp.read(response.text))
                self._timer.answered(response)
            if not gave_up:
                progress(response.status_code)
            if self._established:
                self._media.discard_early()
                await self._talk(dialect)
        except ClientError as error:
            progress(error.status)
        finally:
            gone.cancel()
            await self._end()

    def take(self, incoming: Incoming) -> None:
        """A request within the call."""
        request = incoming.request
        assert request.cseq
        if request.cseq.seq <= self._sequence:
            return incoming.respond(500, why="That CSeq is out of order.")
        self._sequence, self.dialog.peer = request.cseq.seq, incoming.peer
        if self._dialect and (request.method != "OPTIONS" or self._held):
            self._dialect.alive()
        if request.method in ("INVITE", "UPDATE"):
            return self._change(incoming)
        incoming.respond(200, self.dialog.introduction)
        if request.method == "BYE":
            self._leave()
        elif request.method == "NOTIFY":
            self._notified(request)

    async def refer(self, target: str) -> None:
        """Hands the caller over and ends our part, or raises with the call still ours."""
        if not self._dialect or self._transfer:
            raise ClientError("transfer_failed", "The call is not connected, or is being transferred already.", 409)
        trunk, peer = self.dialog.peer.trunk, self.dialog.peer
        domain = host_and_port(trunk.host, trunk.port) if trunk else host_and_port(peer.host, peer.port)
        headers = {"Refer-To": f"<{target if ':' in target else f'sip:{target}@{domain}'}>"}
        headers["Referred-By"] = f"<{uri(self.dialog.local)}>"
        self._transfer = outcome = self._loop.create_future()
        try:
            async with asyncio.timeout(self._switchboard.settings.ring_s):
                status = (await self.dialog.ask("REFER", headers)).status_code
                status = await outcome if status < 300 else status
        except TimeoutError:
            status = 408
        finally:
            self._transfer = None
        if status >= 300:
            raise ClientError("transfer_failed", f"The transfer failed with SIP status {status}.", 502)
        self._dialect.session.close()

    def _change(self, incoming: Incoming) -> None:
        request = incoming.request
        if self.dialog.inviting:
            return incoming.respond(491)
        try:
            self._agree(incoming, sdp.read(request.text) if request.body else None, {})
        except ClientError as error:  # the call goes on as it was
            return incoming.respond(error.status, why=str(error))
        self.dialog.follow(request)
        if not request.body:
            incoming.ack.add_done_callback(lambda ack: self._use_answer(ack.result()))

    def _agree(self, incoming: Incoming, offer: sdp.Stream | None, headers: dict[str, str]) -> None:
        """An INVITE without an offer asks for ours, and its ACK has the answer."""
        if offer:
            self._use(offer)
        stream, wants_offer = self._media.stream, incoming.request.method == "INVITE"
        secure = bool(stream.crypto) if stream else incoming.peer.transport == "tls"
        text = self._ours.answer(offer) if offer else self._ours.offer(secure) if wants_offer else ""
        incoming.respond(200, self.dialog.introduction | self._timer.answer(incoming.request) | headers, text)

    def _use_answer(self, message: SipMessage) -> None:
        with contextlib.suppress(ClientError):
            self._use(sdp.read(message.text))

    def _use(self, stream: sdp.Stream) -> None:
        if (":" in stream.address[0]) != (":" in self.dialog.peer.host):
            raise ClientError("not_acceptable", "Expected media on the same version of IP as SIP.", 488)
        if self._ours.encrypted and not stream.crypto:
            raise ClientError("not_acceptable", "Expected the call to stay encrypted.", 488)
        self._media.use(stream, self._ours.key)
        self._follow_hold()

    def _follow_hold(self) -> None:
        dialect, stream = self._dialect, self._media.stream
        if dialect and stream and stream.on_hold != self._held and not dialect.gone.is_set():
            self._held = stream.on_hold
            dialect.session.hold(0) if self._held else dialect.session.resume()

    def _notified(self, request: SipRequest) -> None:
        found = re.match(r"SIP/2\.0 ([2-6]\d\d)", request.text)
        ended = (request.get_header("subscription-state") or "").startswith("terminated")
        if (found or ended) and self._transfer and not self._transfer.done():
            self._transfer.set_result(int(found[1]) if found else 408)

    def _leave(self) -> None:
        if self._transfer and not self._transfer.done():  # some exchanges hang up in place of a report
            self._transfer.set_result(200)
        if not self._left.done():
            self._left.set_result(None)
        if self._slot:
            self._slot.session.close("remote_hangup")

    async def _talk(self, dialect: Dialect) -> None:
        def play(event: Event) -> None:
            if isinstance(event, Audio):
                media.play(event.samples, event.rate)

        def hear(samples: Samples, rate: int) -> None:
            try:
                session.hear(samples, rate)
            except ClientError:  # a flood
                dialect.drop()

        session, media, self._dialect = dialect.session, self._media, dialect
        media.hear, media.press, media.alive = hear, session.inbox.press, dialect.alive
        session.keypad.sender = media.send_keys
        session.listeners.append(play)
        dialect.connect()
        self._follow_hold()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in (media.run(), dialect.beat(), self._keep(dialect))]
            await dialect.gone.wait()
            for task in tasks:
                task.cancel()

    async def _keep(self, dialect: Dialect) -> None:
        """Refreshes the session and, while audio is no sign of the caller, asks after them."""
        while True:
            await asyncio.sleep(PROBE_S)
            if self._loop.time() >= self._timer.due:
                if not self._timer.ours:
                    return dialect.drop()
                refresh = {"Session-Expires": f"{self._timer.interval_s};refresher=uac"}
                response = await self.dialog.ask("INVITE", refresh, self._ours.text)
                if response.status_code != 491:  # or both sides asked at once
                    self._timer.answered(response)
                    self._use_answer(response)
            elif self._transfer or (self._media.stream and self._media.stream.direction != "sendrecv"):
                response = await self.dialog.ask("OPTIONS")
            else:
                continue
            if response.status_code in GONE:
                dialect.drop()
            elif response.status_code in THERE:
                dialect.alive()

    async def _end(self) -> None:
        self._media.close()
        if self._slot:
            self._slot.session.close("connection_lost")
        if self._established and not self._left.done():
            await self.dialog.ask("BYE")
