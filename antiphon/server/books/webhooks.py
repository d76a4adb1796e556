"""Sends the outbox, signed as the Standard Webhooks specification says."""

import asyncio
import base64
import contextlib
import hmac
import logging
import time
from typing import Any

import httpx2

from antiphon.server.store import outbox
from antiphon.server.store.database import Database, StoreDown
from antiphon.settings import Webhook

TIMEOUT_S, POLL_S = 10, 0.5
log = logging.getLogger(__name__)


async def deliver(database: Database, hook: Webhook) -> None:
    """Runs until cancelled. Each endpoint has its own, so a slow one delays no other."""
    async with httpx2.AsyncClient(timeout=None) as client:
        while True:
            with contextlib.suppress(StoreDown):
                while due := await database.read(outbox.due, hook):
                    letters = await database.write(outbox.claim, hook, due)
                    answers = await asyncio.gather(*(_send(client, hook, letter) for letter in letters))
                    for letter, accepted in zip(letters, answers, strict=True):
                        await database.write(outbox.conclude, hook, letter, accepted)
            await asyncio.sleep(POLL_S)


async def _send(client: httpx2.AsyncClient, hook: Webhook, letter: Any) -> bool:
    sent = str(int(time.time()))
    signature = base64.b64encode(hmac.digest(hook.key, f"{letter.id}.{sent}.{letter.body}".encode(), "sha256")).decode()
    headers = {"webhook-id": letter.id, "webhook-timestamp": sent, "webhook-signature": f"v1,{signature}"}
    headers["content-type"] = "application/json"
    try:
        async with (
            asyncio.timeout(TIMEOUT_S),
            client.stream("POST", str(hook.url), content=letter.body, headers=headers) as response,
        ):
            if response.is_success:
                return True
            problem = f"status {response.status_code}"
    except (httpx2.HTTPError, TimeoutError) as error:
        problem = type(error).__name__
    log.warning("Webhook %s to %s failed with %s, and will be sent again", letter.id, hook.url.host, problem)
    return False
