"""What every protocol provides, whether a WebSocket or a data channel carries it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from antiphon.conversation.events import CloseReason, Event
from antiphon.errors import ClientError
from antiphon.server.slot import Slot

Json = dict[str, Any]
Outgoing = Json | bytes
Send = Callable[[Outgoing], None]

MOST_BYTES = 4 << 20  # in one message
MOST_UNSENT_BYTES = 2 << 20  # about half a minute of speech, before a client is taken to have stopped reading
# A message costs one, and one more for each 4 KiB. A burst fits two minutes of audio in 20 ms pieces.
BURST, PER_SECOND = 8000, 400
NORMAL = 1000


class Dialect(ABC):
    most_bytes = MOST_BYTES

    def __init__(self, slot: Slot) -> None:
        self.slot, self.session = slot, slot.session
        self.primary: Send = lambda message: None
        self.sidebands: list[Send] = []  # trusted observers
        self.has_track = False  # audio travels beside the events, not in them
        self._spent, self._spent_at = 0.0, time.monotonic()
        self.gone = asyncio.Event()
        slot.attach(self)

    def connect(self) -> None:
        """Its transport is up."""
        if not self.gone.is_set():
            self.slot.connect()
            self.open()

    def alive(self, ago_s: float = 0) -> None:
        if not self.gone.is_set():
            self.slot.meter.alive(ago_s)

    def drop(self, reason: CloseReason = "connection_lost") -> None:
        self.slot.drop(self, reason)

    @abstractmethod
    def open(self) -> None:
        """Send whatever comes first."""

    @abstractmethod
    async def receive(self, message: str | bytes, sideband: bool) -> None:
        """Act on a client's message. May raise ClientError."""

    @abstractmethod
    def translate(self, event: Event) -> None: ...

    @staticmethod
    @abstractmethod
    def refusal(error: ClientError) -> Outgoing | None:
        """The protocol's error event. Where it has none, every error ends the call."""

    @staticmethod
    def closing(error: ClientError | None) -> tuple[int, str]:
        """A WebSocket's close code and reason."""
        return NORMAL, error.code if error else ""

    async def beat(self) -> None:  # noqa: B027
        """Whatever the protocol sends by the clock."""

    def joined(self, sideband: Send) -> None:
        self.sidebands.append(sideband)

    def send(self, message: Outgoing) -> None:
        for send in (self.primary, *self.sidebands):
            send(message)

    def spend(self, message: str | bytes) -> None:
        """Raises on a flood."""
        now = time.monotonic()
        self._spent = max(0, self._spent - (now - self._spent_at) * PER_SECOND) + 1 + len(message) / 4096
        self._spent_at = now
        if self._spent > BURST:
            raise ClientError("rate_limit_exceeded", f"Messages are arriving faster than {PER_SECOND} a second.", 429)

    async def take(self, message: str | bytes, sideband: Send | None = None) -> None:
        """A mistake gets the protocol's error and the call goes on. A flood is raised, to end it."""
        self.spend(message)
        try:
            if len(message) > self.most_bytes:
                problem = f"A message of {len(message)} bytes is over the limit of {self.most_bytes}."
                raise ClientError("message_too_large", problem)
            await self.receive(message, sideband is not None)
        except ClientError as error:
            if error.status == 429 or not (refusal := self.refusal(error)):
                raise
            (sideband or self.primary)(refusal)
