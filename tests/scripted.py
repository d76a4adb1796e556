"""The caller, wired straight to a session on a virtual clock. Its microphone runs only while a test sends."""

import numpy as np

from antiphon import Agent
from antiphon.conversation import events
from antiphon.conversation.audio import RATE, silence
from antiphon.delegation.task import Call
from antiphon.server.call.options import Options
from antiphon.server.call.session import Session
from antiphon.settings import Settings
from antiphon.testing.caller import PACKET, Caller, now
from tests.fakes import fake_models, sound_of


class ScriptedCall(Caller):
    def __init__(self):
        super().__init__()
        self.agent = Agent("Be helpful.")
        self.models = fake_models()
        self.llm = self.models.talker
        self.log = []
        self.session = None

    def start(self, options=None, **settings):
        settings = Settings(**settings)
        self.session = Session(
            Call("call", caller_id="+15550100"), self.models, settings, self.agent, options or Options()
        )
        self.session.listeners.append(lambda event: self.log.append((self.now, event)))
        self.session.start()

    @property
    def now(self):
        return self.session.now_ms()

    async def sends(self, samples, packet=PACKET):
        if not self.session:
            self.start()
        self.pick_up()
        self.mix(samples, now())
        for at in range(0, len(samples), packet):
            self.session.hear(await self.capture(min(packet, len(samples) - at)))

    async def says(self, text, then_s=0.0):
        """Returns when the last word ended."""
        await self.sends(sound_of(text))
        ended = self.now
        await self.waits(then_s)
        return ended

    async def waits(self, seconds):
        await self.sends(silence(round(seconds * RATE)))

    async def waits_for(self, words):
        for _ in range(3000):
            if words in self.spoken:
                return
            await self.waits(0.02)
        raise AssertionError(f"never heard {words!r}, only {self.spoken!r}")

    async def hang_up(self):
        if self.session:
            self.session.close("remote_hangup")
            await self.session.desk.jobs.close(30)

    def all(self, kind):
        return [event for _, event in self.log if isinstance(event, kind)]

    def times(self, kind):
        return [at for at, event in self.log if isinstance(event, kind)]

    def sound_after(self, moment):
        return next(at for at in self.times(events.Audio) if at > moment) - moment

    @property
    def spoken(self):
        return " ".join(word.text.strip() for word in self.all(events.WordSpoken))

    @property
    def replies(self):
        return [event.text for event in self.all(events.ReplyEnded) if event.text]

    @property
    def turns(self):
        return [event.text for event in self.all(events.Transcript)]

    @property
    def history(self):
        return [(message.role, message.text) for message in self.session.talker.memory.messages]

    @property
    def audio_s(self):
        return len(np.concatenate([event.samples for event in self.all(events.Audio)])) / RATE

    def states(self, name):
        return [event.state for event in self.all(events.TaskChanged) if event.name == name]
