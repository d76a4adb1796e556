"""A model server and its fallback. One that fails is passed over until a small, real request works again."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

import httpx2
from openai import APIStatusError, AsyncOpenAI, OpenAIError

from antiphon.models.protocols import Unavailable
from antiphon.settings import Endpoint

RECHECK_S, CHECK_S = 1, 2  # between checks, and for one
OUR_MISTAKES = (400, 413, 422)  # which say nothing of a server's health
_PROMPT = re.compile(r"input_value=|\b(?:input|content|messages|prompt)\\?['\"]")
log = logging.getLogger(__name__)


class Refused(RuntimeError):
    """The server works, but not with this request."""


@dataclass(eq=False)
class Server:
    setting: str
    client: AsyncOpenAI
    model: str
    problem: str = ""
    recovery: asyncio.Task[None] | None = None


class Upstream:
    def __init__(self, setting: str, endpoint: Endpoint, model: str, probe: Callable[[Server], Awaitable[Any]]) -> None:
        self.setting, self._timeout_s, self._probe = setting, endpoint.timeout_s, probe
        self.servers: list[Server] = []
        retries = 0 if endpoint.fallback else 1
        for name, one in (("base_url", endpoint), ("fallback", endpoint.fallback)):
            if one:
                key = one.api_key.get_secret_value() if one.api_key else "unused"  # never OPENAI_API_KEY
                client = AsyncOpenAI(
                    base_url=str(one.base_url), api_key=key, timeout=self._timeout_s, max_retries=retries
                )
                self.servers.append(Server(f"{setting}.{name}", client, getattr(one, "model", None) or model))
        self._check: asyncio.Future[Any] | None = None
        self._checked_at = 0.0

    @property
    def healthy(self) -> list[Server]:
        return [server for server in self.servers if not server.problem]

    async def ask[T](self, request: Callable[[Server], Awaitable[T]]) -> T:
        *others, last = sorted(self.servers, key=lambda server: bool(server.problem))
        for server in others:
            with contextlib.suppress(Unavailable):
                return await self._ask(server, request)
        return await self._ask(last, request)

    async def probe(self, server: Server) -> None:
        await self._ask(server, self._probe)

    async def problem(self) -> str:
        """However often this is asked, the servers are asked at most once a second."""
        if not self._check or (self._check.done() and time.monotonic() > self._checked_at + RECHECK_S):
            self._checked_at = time.monotonic()
            self._check = asyncio.gather(*map(self._look_in_on, self.healthy))
        await asyncio.shield(self._check)
        return "" if self.healthy else self.servers[0].problem

    @contextlib.contextmanager
    def blamed(self, server: Server) -> Iterator[None]:
        try:
            yield
        except (OpenAIError, httpx2.HTTPError, TimeoutError) as error:
            if isinstance(error, APIStatusError) and error.status_code in OUR_MISTAKES:
                raise Refused(f"{server.setting}: {_reason(error)}") from None
            if not server.problem:
                log.error("%s: %s", server.setting, _reason(error))
            server.problem = _reason(error)
            if not server.recovery or server.recovery.done():
                server.recovery = asyncio.create_task(self._recover(server))
            raise Unavailable(f"{server.setting}: {server.problem}") from None

    async def _ask[T](self, server: Server, request: Callable[[Server], Awaitable[T]]) -> T:
        with self.blamed(server):
            async with asyncio.timeout(self._timeout_s):
                answer = await request(server)
        if server.problem:
            server.problem = ""
            log.info("%s answers again", server.setting)
        return answer

    async def _look_in_on(self, server: Server) -> None:
        with contextlib.suppress(Unavailable, Refused), self.blamed(server):
            try:
                async with asyncio.timeout(CHECK_S):
                    await server.client.with_options(max_retries=0).get("/models", cast_to=bytes)
            except APIStatusError as error:
                if error.status_code not in (403, 404, 405):  # not every server lists its models
                    raise

    async def _recover(self, server: Server) -> None:
        while server.problem:
            await asyncio.sleep(RECHECK_S)
            with contextlib.suppress(Unavailable):
                try:
                    await self.probe(server)
                except Refused:
                    server.problem = ""


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "the model server did not answer in time"
    # A server may quote the prompt back, and the log holds no speech.
    told = _PROMPT.split(str(error))[0][:300] or type(error).__name__
    return f"the model server {'refused' if isinstance(error, APIStatusError) else 'failed'}: {told}"
