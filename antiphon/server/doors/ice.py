"""How a WebRTC caller reaches the server: the addresses that it is offered, and a relay for when none works."""

import asyncio
import base64
import copy
import errno
import hmac
import logging
import time
from ipaddress import ip_address
from typing import Any

from aioice import Candidate
from aioice.candidate import candidate_foundation, candidate_priority
from aioice.ice import StunProtocol, get_host_addresses, server_reflexive_candidate
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from antiphon.errors import ClientError
from antiphon.server.access import Access
from antiphon.server.doors.dialect import Json
from antiphon.server.exchange import Exchange
from antiphon.server.ports import media_socket
from antiphon.server.store.passes import CLIENT_SECRET
from antiphon.settings import Relay, WebRtcSettings

SERVERS = "/v1/ice_servers"
GATHER_S = 1.0  # for a STUN or TURN server to answer
log = logging.getLogger(__name__)


def routes(exchange: Exchange, access: Access) -> APIRouter:
    router = APIRouter()

    @router.get(SERVERS)
    async def ice_servers(request: Request) -> Response:
        await access.grant(request, CLIENT_SECRET)
        relay = exchange.settings.webrtc.turn
        return JSONResponse({"ice_servers": [_credentials(relay)] if relay else []}, 200, {"Cache-Control": "no-store"})

    return router


def _credentials(relay: Relay) -> Json:
    """As coturn's use-auth-secret checks them."""
    username = f"{int(time.time()) + relay.ttl_s}:antiphon"
    signature = hmac.digest(relay.secret.get_secret_value().encode(), username.encode(), "sha1")
    return {"urls": relay.urls, "username": username, "credential": base64.b64encode(signature).decode()}


def media_addresses(settings: WebRtcSettings) -> list[str]:
    return list(map(str, settings.addresses)) or [*get_host_addresses(True, True), "127.0.0.1"]


def gather_our_way(ice: Any, settings: WebRtcSettings) -> None:
    """aioice takes any port, leaves out loopback, which may be all that there is, and waits five seconds for STUN."""

    async def gather(component: int, **_: Any) -> list[Candidate]:
        protocols = await _bind(ice, component, settings)
        hosts = [protocol.local_candidate for protocol in protocols if protocol.local_candidate]
        reflections = [
            asyncio.create_task(server_reflexive_candidate(protocol, ice.stun_server))
            for protocol, host in zip(protocols, hosts, strict=True)
            if ice.stun_server and ":" not in host.host
        ]
        relayed = asyncio.create_task(type(ice).get_component_candidates(ice, component, [], GATHER_S))
        if reflections:
            await asyncio.wait(reflections, timeout=GATHER_S)
        reflected = [task.result()[0] for task in reflections if task.done() and not task.exception()]
        for task in reflections:
            task.cancel()
        return [*_advertised(hosts, settings), *hosts, *reflected, *await relayed]

    ice.get_component_candidates = gather


async def _bind(ice: Any, component: int, settings: WebRtcSettings) -> list[StunProtocol]:
    protocols, failure = [], None
    for address in media_addresses(settings):
        try:
            udp = media_socket(address, settings.ports)
        except OSError as error:
            if (failure := error).errno == errno.EADDRINUSE:
                raise ClientError(
                    "no_media_port", "Every UDP port in webrtc.ports is in use. Try again shortly.", 503
                ) from error
            continue
        _, protocol = await asyncio.get_running_loop().create_datagram_endpoint(lambda: StunProtocol(ice), sock=udp)
        foundation, priority = candidate_foundation("host", "udp", address), candidate_priority(component, "host")
        protocol.local_candidate = Candidate(
            foundation, component, "udp", priority, address, udp.getsockname()[1], "host"
        )
        ice._protocols.append(protocol)  # which closes it
        protocols.append(protocol)
    if not protocols:
        log.error("No address in webrtc.addresses can be used: %s", failure)
        raise ClientError("no_media_port", "The server has no address for media. Its log has the cause.", 503)
    return protocols


def _advertised(hosts: list[Candidate], settings: WebRtcSettings) -> list[Candidate]:
    """The same ports on the addresses that forward them."""
    found = []
    for address in settings.advertise:
        for host in hosts:
            if (own := ip_address(host.host)).version == address.version and own != address and not own.is_loopback:
                found.append(outer := copy.copy(host))
                outer.host, outer.foundation = str(address), candidate_foundation("host", "udp", f"{address} {own}")
    return found
