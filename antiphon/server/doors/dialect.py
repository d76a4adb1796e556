"""What a protocol must provide to be carried over a WebSocket or a data channel."""

from collections.abc import Iterable
from typing import Any, Protocol

from antiphon.conversation.events import Event
from antiphon.errors import ClientError

Json = dict[str, Any]
Outgoing = Json | bytes
MOST_BYTES = 1 << 20  # in one message


class Dialect(Protocol):
    def opening(self) -> Iterable[Outgoing]: ...

    def receive(self, message: str | bytes) -> Iterable[Outgoing]:
        """Act on a client's message and answer it. May raise ClientError."""

    def translate(self, event: Event) -> Iterable[Outgoing]: ...

    def refusal(self, error: ClientError) -> Outgoing: ...


def answer(dialect: Dialect, message: str | bytes) -> list[Outgoing]:
    """A mistake gets the protocol's error and the call goes on. A flood is raised, to end it."""
    try:
        if len(message) > MOST_BYTES:
            raise ClientError(
                "message_too_large", f"A message of {len(message)} bytes is over the limit of {MOST_BYTES}."
            )
        return list(dialect.receive(message))
    except ClientError as error:
        if error.status == 429:
            raise
        return [dialect.refusal(error)]
