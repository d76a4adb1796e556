"""The telephone side of a server, as its settings ask for it."""

import contextlib
import ssl

from fastapi import APIRouter

from antiphon.errors import ClientError, SetupError
from antiphon.server.access import Access
from antiphon.server.exchange import Exchange
from antiphon.server.phone import routes, twilio
from antiphon.server.phone.sip.agent import UserAgent
from antiphon.server.phone.switchboard import Switchboard, check_target
from antiphon.settings import Settings, WebhookEvent, is_loopback


class Phones:
    def __init__(self, exchange: Exchange) -> None:
        _check(settings := exchange.settings)
        self._switchboard, self._twilio = Switchboard(exchange), settings.twilio
        self.sip = None if settings.sip.port is None else UserAgent(self._switchboard)

    def routers(self, access: Access) -> list[APIRouter]:
        return [
            routes.control(self._switchboard, access),
            *([routes.calling_out(self._switchboard, self.sip, access)] if self.sip else []),
            *([twilio.routes(self._switchboard, self._twilio)] if self._twilio else []),
        ]

    def open(self, certificate: ssl.SSLContext | None) -> contextlib.AbstractAsyncContextManager[None]:
        return self.sip.open(certificate) if self.sip else contextlib.nullcontext()


def _check(settings: Settings) -> None:
    sip = settings.sip
    if sip.port is not None and settings.workers > 1:
        raise SetupError("sip.port: a SIP port belongs to one process, so expected workers = 1")
    if sip.port is not None and not sip.trunks and not is_loopback(str(sip.host or settings.host)):
        raise SetupError("sip.trunks: off loopback only trunks are heard, so expected at least one")
    if sip.tls_port is not None and not settings.tls_cert:
        raise SetupError("sip.tls_port: expected --tls-cert as well")
    announced: list[WebhookEvent] = ["live.transport.incoming", "realtime.call.incoming"]
    for name, number in settings.phone.numbers.items():
        field = f'phone.numbers."{name}"'
        if number.agent and number.agent not in settings.agents_of(number.tenant):
            raise SetupError(f"{field}.agent: expected one of its tenant's agents, not '{number.agent}'")
        told = any(hook.wants(event, number.tenant) for hook in settings.webhooks for event in announced)
        if number.wait_for_accept and not told:
            raise SetupError(f"{field}.wait_for_accept: expected a webhook for {' or '.join(announced)}")
        try:
            if number.transfer_to:
                check_target(settings, number.transfer_to)
        except ClientError as error:
            raise SetupError(f"{field}.transfer_to: {error}") from error
