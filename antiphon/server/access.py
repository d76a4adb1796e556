"""Who may call: keys, and the checks that keep other websites in a user's browser out."""

from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from antiphon.errors import ClientError
from antiphon.server.store import keys, passes
from antiphon.server.store.database import Database
from antiphon.server.store.keys import Holder, Scope
from antiphon.server.store.passes import AUTH_TOKEN, CLIENT_SECRET, Pass
from antiphon.settings import Settings, is_loopback

_KEY_SUBPROTOCOL = "openai-insecure-api-key."
_LOCAL = Holder("local", None, ("call", "read"))  # until there is a key
_PROXIED = ("forwarded", "x-forwarded-for", "x-real-ip")


class Access:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database

    async def grant(self, connection: HTTPConnection, kind: str) -> Pass:
        """For a route that also takes this kind of short-lived key. No other site can guess one, so any may use it."""
        if not (key := _key(connection)).startswith(kind):
            return Pass(await self.tenant(connection))
        self._check_host(connection)
        return await self._database.read(passes.find, key)

    async def tenant(self, connection: HTTPConnection) -> str:
        """Whose call this is. Raises if it may not be made."""
        return (await self.holder(connection, "call")).tenant

    async def holder(self, connection: HTTPConnection, scope: Scope) -> Holder:
        self._check_host(connection)
        self._check_origin(connection)
        if (key := _key(connection)).startswith((CLIENT_SECRET, AUTH_TOKEN)):
            raise ClientError("invalid_api_key", "A short-lived key can only start a call on its own protocol.", 401)
        if key and (holder := await self._database.read(keys.holder_of, key)):
            if not holder.may(scope):
                raise ClientError("insufficient_scope", f"This needs a key with the {scope} scope.", 403)
            return holder
        # A proxy on this machine makes remote callers look local.
        local = is_loopback(self._settings.host) and not any(header in connection.headers for header in _PROXIED)
        local = local and is_loopback(_hostname(connection)) and _LOCAL.may(scope)
        if local and not await self._database.read(keys.any_exist):
            return _LOCAL
        problem = "That key is not valid." if key else "This server needs a key."
        command = "antiphon keys create" + f" --scope {scope}" * (scope != "call")
        raise ClientError("invalid_api_key", f"{problem} Its operator can make one with '{command}'.", 401)

    def _check_host(self, connection: HTTPConnection) -> None:
        settings, hostname = self._settings, _hostname(connection)
        # DNS rebinding reaches loopback under another site's name.
        known = is_loopback(hostname) or hostname in (*settings.allowed_hosts, str(settings.cluster.address))
        if not known and (settings.allowed_hosts or is_loopback(settings.host)):
            problem = f"This server does not answer to '{hostname[:100]}'. See allowed_hosts."
            raise ClientError("forbidden_host", problem, 403)

    def _check_origin(self, connection: HTTPConnection) -> None:
        origin, host = connection.headers.get("origin"), connection.headers.get("host")
        if origin and origin.partition("://")[2] != host and origin not in self._settings.allowed_origins:
            problem = f"Pages from {origin[:100]} may not start calls. See allowed_origins."
            raise ClientError("forbidden_origin", problem, 403)


def _key(connection: HTTPConnection) -> str:
    """Wherever a vendor's SDK puts it."""
    headers, query = connection.headers, connection.query_params
    offered = [name for name in connection.scope.get("subprotocols", ()) if name.startswith(_KEY_SUBPROTOCOL)]
    found = [
        headers.get("authorization", "").partition(" ")[2].strip(),
        headers.get("x-goog-api-key"),
        query.get("key"),
        query.get("access_token"),
        *(name.removeprefix(_KEY_SUBPROTOCOL) for name in offered),
    ]
    return next(filter(None, found), "")


def _hostname(connection: HTTPConnection) -> str:
    try:
        return urlsplit(f"//{connection.headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""
