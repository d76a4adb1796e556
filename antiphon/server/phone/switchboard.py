"""What all telephone calls share: whose they are, who picks them up, and where they may be sent."""

import asyncio
import contextlib
import logging
import re
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence

from antiphon.conversation.events import Closed, Event
from antiphon.conversation.history import new_id
from antiphon.errors import ClientError
from antiphon.server.call.options import Options
from antiphon.server.doors.dialect import Dialect, Json
from antiphon.server.doors.live.dialect import Live
from antiphon.server.doors.live.shapes import SessionConfig
from antiphon.server.doors.overrides import Overrides
from antiphon.server.exchange import Exchange
from antiphon.server.phone.handover import transfer_tool
from antiphon.server.slot import Slot
from antiphon.server.store import outbox
from antiphon.server.store.database import StoreDown
from antiphon.settings import Number, Settings, WebhookEvent, bare_number

ACCEPT_S = 20
Refer = Callable[[str], Awaitable[None]]
_TARGET = re.compile(
    r"(?:tel:)?(?P<number>\+?[0-9*]{1,32})|sip:(?P<user>[\w.+*-]{1,64})@(?P<host>[\w.-]+)(?::\d{1,5})?", re.ASCII
)
log = logging.getLogger(__name__)


class Switchboard:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange, self.settings = exchange, exchange.settings.phone
        self._refers: dict[str, Refer] = {}
        self._ringing: dict[str, asyncio.Future[Dialect]] = {}
        self._placed: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=self.settings.calls_per_minute))
        exchange.observers.append(self._forget)

    def number(self, dialled: str) -> Number:
        if not (number := self.settings.numbers.get(bare_number(dialled)) or self.settings.numbers.get("*")):
            raise ClientError("unknown_number", "No agent answers that number (phone.numbers).", 404)
        return number

    async def admit(self, caller: str, dialled: Sequence[str], refer: Refer | None = None) -> Slot:
        """Trunks put the dialled number in different places, so there may be several to choose from."""
        chosen = next((one for one in dialled if bare_number(one) in self.settings.numbers), dialled[0])
        number = self.number(chosen)
        slot = await self.exchange.admit(number.tenant, number.agent, Options(caller or None, chosen))
        if refer and not slot.ended.is_set():
            self._refers[slot.session.call.id] = refer
            if target := number.transfer_to:
                slot.session.offer(transfer_tool(slot.session, lambda summary: self.transfer(slot, target, summary)))
        return slot

    async def pick_up(self, slot: Slot, headers: Sequence[tuple[str, str]], ring: Callable[[], None]) -> Dialect:
        """At once, or when the team's own program accepts. Raises with the SIP status of a refusal."""
        call = slot.session.call
        if not self.number(call.dialled or "").wait_for_accept:
            return self.unattended(slot)
        self._ringing[call.id] = accepted = asyncio.Future[Dialect]()
        ring()
        shown = [{"name": name, "value": value} for name, value in headers if "authorization" not in name.lower()]
        try:
            await self.tell(slot, "live.transport.incoming", session_id=call.id, type="sip", sip_headers=shown)
            await self.tell(slot, "realtime.call.incoming", call_id=call.id, sip_headers=shown)
            return await asyncio.wait_for(accepted, ACCEPT_S)
        except TimeoutError:
            raise ClientError("not_accepted", f"Nobody accepted the call within {ACCEPT_S} s.", 480) from None
        finally:
            del self._ringing[call.id]

    def unattended(self, slot: Slot) -> Dialect:
        """With no client of its own, a call still takes GPT-Live's sideband."""
        live = Live(slot, SessionConfig(model=slot.session.call.agent), Overrides(self.exchange.settings), None)
        live.has_track = True
        return live

    def ringing(self, slot: Slot) -> asyncio.Future[Dialect]:
        if not (accepted := self._ringing.get(slot.session.call.id)) or accepted.done():
            raise ClientError("call_not_ringing", "That call is not waiting to be accepted.", 409)
        return accepted

    async def transfer(self, slot: Slot, target: str, summary: Json) -> None:
        if not (refer := self._refers.get(slot.session.call.id)):
            raise ClientError("unsupported_feature", "Only a call that came in over SIP can be transferred.")
        self.permit(slot.session.call.tenant, target)
        await self.tell(slot, "call.transfer", to=target, **summary)
        await refer(target)

    def permit(self, tenant: str, target: str) -> None:
        """One more call out, or transfer. Raises unless it may be made."""
        check_target(self.exchange.settings, target)
        placed, now = self._placed[tenant], asyncio.get_running_loop().time()
        if len(placed) == placed.maxlen and now - placed[0] < 60:
            problem = f"At most {placed.maxlen} calls a minute may be placed or transferred (phone.calls_per_minute)."
            raise ClientError("rate_limit_exceeded", problem, 429)
        placed.append(now)

    async def tell(self, slot: Slot, kind: WebhookEvent, /, **data: object) -> None:
        """The call goes on even if its webhook cannot be stored."""
        tenant, hooks = slot.session.call.tenant, self.exchange.settings.webhooks
        if any(hook.wants(kind, tenant) for hook in hooks):
            try:
                await self.exchange.database.write(outbox.tell, hooks, tenant, kind, data, new_id("event"))
            except StoreDown:
                log.error("Call %s: its %s webhook is lost, as the database is down", slot.session.call.id, kind)

    def _forget(self, slot: Slot, event: Event) -> None:
        if isinstance(event, Closed):
            self._refers.pop(slot.session.call.id, None)
            with contextlib.suppress(ClientError):
                self.ringing(slot).set_exception(ClientError("hung_up", "The call was ended.", 480))


def check_target(settings: Settings, target: str) -> None:
    if not (found := _TARGET.fullmatch(target)):
        raise ClientError("invalid_target", "Expected a number, tel:NUMBER or sip:USER@HOST.")
    if found["host"] and found["host"] not in [trunk.host for trunk in settings.sip.trunks]:
        raise ClientError("target_not_allowed", "That address is not at one of sip.trunks.", 403)
    if not (found["number"] or found["user"]).startswith(tuple(settings.phone.allowed_prefixes)):
        raise ClientError("target_not_allowed", "That number starts with none of phone.allowed_prefixes.", 403)
