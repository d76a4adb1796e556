"""Who may call: keys, and the checks that keep other websites in a user's browser out."""

import asyncio
import ipaddress
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from antiphon.errors import ClientError
from antiphon.server.store.keys import Keys
from antiphon.settings import Settings

_PROXIED = ("forwarded", "x-forwarded-for", "x-real-ip")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Access:
    def __init__(self, settings: Settings, keys: Keys) -> None:
        self._settings, self._keys = settings, keys

    async def tenant(self, connection: HTTPConnection) -> str:
        """Whose call this is. Raises if it may not be made."""
        self._check_site(connection)
        scheme, _, bearer = connection.headers.get("authorization", "").partition(" ")
        key = bearer if scheme.lower() == "bearer" else connection.query_params.get("key", "")
        if key and (tenant := await asyncio.to_thread(self._keys.tenant_of, key)):
            return tenant
        # A proxy on this machine makes remote callers look local.
        local = is_loopback(self._settings.host) and not any(header in connection.headers for header in _PROXIED)
        if local and is_loopback(_hostname(connection)) and not await asyncio.to_thread(self._keys.any_exist):
            return "default"
        problem = "That key is not valid." if key else "This server needs a key."
        raise ClientError("invalid_api_key", f"{problem} Its operator can make one with 'antiphon keys create'.", 401)

    def _check_site(self, connection: HTTPConnection) -> None:
        settings, hostname = self._settings, _hostname(connection)
        # DNS rebinding reaches loopback under another site's name.
        known = is_loopback(hostname) or hostname in settings.allowed_hosts
        if not known and (settings.allowed_hosts or is_loopback(settings.host)):
            raise ClientError(
                "forbidden_host", f"This server does not answer to '{hostname[:100]}'. See allowed_hosts.", 403
            )
        origin = connection.headers.get("origin")
        if (
            origin
            and origin.partition("://")[2] != connection.headers.get("host")
            and origin not in settings.allowed_origins
        ):
            raise ClientError(
                "forbidden_origin", f"Pages from {origin[:100]} may not start calls. See allowed_origins.", 403
            )


def _hostname(connection: HTTPConnection) -> str:
    try:
        return urlsplit(f"//{connection.headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""
