"""Plays one reply at a time, in real time, and can pause, resume or stop at any sample."""

import asyncio
from collections.abc import Callable

from antiphon.conversation.events import Audio, Event, PhraseStarted, ReplyEnded, ReplyKind, ReplyStarted, WordSpoken
from antiphon.server.call.reply import Reply

CHUNK_S = 0.02
LEAD_S = 0.04  # sent ahead of real time: enough to ride out a late wake-up, little enough to stop promptly


class Voice:
    def __init__(self, emit: Callable[[Event], None], now_ms: Callable[[], int]) -> None:
        self.reply: Reply | None = None
        self.unpaused = asyncio.Event()
        self.unpaused.set()
        self._emit, self._now_ms = emit, now_ms
        self._underruns = 0

    async def play(self, reply: Reply, kind: ReplyKind, on_first_sound: Callable[[], None] | None = None) -> None:
        """Returns once the whole reply has been heard."""
        loop = asyncio.get_running_loop()
        self.reply, self._underruns = reply, 0
        self._emit(ReplyStarted(reply.message.id, kind))
        runs_out: float | None = None  # when the client will have played all that was sent
        while True:
            if not self.unpaused.is_set():
                await self.unpaused.wait()
                runs_out = None
            if not (piece := reply.playout.read(round(CHUNK_S * reply.manner.rate))):
                if reply.complete:
                    break
                reply.grew.clear()
                await reply.grew.wait()
                continue
            reply.shrank.set()
            now = loop.time()
            self._underruns += runs_out is not None and now > runs_out + 0.002
            runs_out = max(runs_out or now, now) + len(piece.samples) / reply.manner.rate
            if piece.phrase:
                self._emit(PhraseStarted(reply.message.id, piece.phrase))
            if len(piece.samples):
                self._emit(Audio(reply.message.id, piece.samples, reply.manner.rate))
            for word in piece.words:
                start, end = (
                    self._now_ms() + (at - reply.playout.position) * 1000 // reply.manner.rate
                    for at in (word.start, word.end)
                )
                self._emit(WordSpoken(reply.message.id, word.text, max(start, 0), max(end, 0)))
            if on_first_sound:
                on_first_sound()
                on_first_sound = None
            await asyncio.sleep(runs_out - LEAD_S - now)
        await asyncio.sleep((runs_out or 0) - loop.time())
        self.end(interrupted=False)

    def end(self, interrupted: bool) -> None:
        """History keeps only the words that were played."""
        if reply := self.reply:
            self.reply = None
            reply.cancel()
            reply.message.text, reply.message.interrupted = reply.playout.heard(), interrupted
            reply.message.heard_at_ms = reply.playout.heard_at_ms(reply.manner.rate)
            self._emit(ReplyEnded(reply.message.id, reply.message.text, interrupted, self._underruns))
