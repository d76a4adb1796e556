"""Who holds the floor: a pure state machine, stepped once per 32 ms frame.

The caller is quiet, speaking or pausing. Everything that can be undone happens at once, and
everything that cannot waits for evidence:

- The first voiced frame opens a turn, and pauses the agent if it is speaking.
- The first silent frames start a draft of the answer. Speech that resumes drops it.
- Words decide what an overlap was. A real sentence interrupts the agent. A murmur or a noise is
  discarded, and the agent resumes where it was.
- A turn is committed once the silence outlasts the patience that its words call for. The commit
  also waits, briefly, for the draft: until there is something to play, the caller may as well go on.
"""

from dataclasses import dataclass
from enum import Enum, auto

from antiphon.conversation.audio import frames

DRAFT_AFTER = frames(0.064)  # of silence
DISCARD_AFTER = frames(0.32)  # of silence after a murmur: "okay... but" needs this long
SHORTEST_WORD = frames(0.096)  # of voice: anything shorter is a click
DRAFT_WAIT = frames(1.2)  # of silence, after which a slow draft no longer holds the commit
NOISE_AFTER = frames(1.5)  # of sound without words, after which the agent talks on through it
LONGEST_TURN = frames(120)


class Caller(Enum):
    QUIET = auto()
    SPEAKING = auto()
    PAUSING = auto()


class Agent(Enum):
    QUIET = auto()
    ANSWERING = auto()  # speaking, or about to
    UNINTERRUPTIBLE = auto()


class Words(Enum):
    UNKNOWN = auto()
    NOTHING = auto()  # noise, echo, or speech meant for someone else
    MURMUR = auto()
    TURN = auto()


class Command(Enum):
    LISTEN = auto()
    DRAFT = auto()
    DROP_DRAFT = auto()
    COMMIT = auto()
    DISCARD = auto()
    PAUSE = auto()
    RESUME = auto()
    INTERRUPT = auto()


@dataclass(frozen=True)
class Cues:
    """What is known now, besides the sound."""

    agent: Agent = Agent.QUIET
    words: Words = Words.UNKNOWN  # so far, while the caller speaks; of the whole turn, in a pause
    patience: int = DRAFT_WAIT  # frames of silence that end this turn
    drafted: bool = False


@dataclass
class Floor:
    manual: bool = False  # push-to-talk: only `release` ends a turn
    caller: Caller = Caller.QUIET
    paused: bool = False  # the agent's voice is held
    length: int = 0  # frames since the turn opened
    voiced: int = 0
    silence: int = 0
    released: bool = False

    def step(self, voiced: bool, cues: Cues) -> list[Command]:
        if self.caller is Caller.QUIET:
            return self._open(cues) if voiced else []
        self.length += 1
        self.released = self.released or self.length >= LONGEST_TURN
        voiced = voiced and not self.released
        self.voiced += voiced
        self.silence = 0 if voiced else self.silence + 1
        if self.caller is Caller.PAUSING and voiced:
            self.caller = Caller.SPEAKING
            return [Command.DROP_DRAFT]
        if self.caller is Caller.SPEAKING and self.silence >= DRAFT_AFTER:
            self.caller = Caller.PAUSING
            return [Command.DRAFT]
        return self.settle(cues)

    def settle(self, cues: Cues) -> list[Command]:
        """Act on new cues without waiting for the next frame."""
        if self.caller is Caller.QUIET:
            return []
        words = Words.NOTHING if self.voiced < SHORTEST_WORD else cues.words
        if words is Words.TURN and cues.agent is Agent.ANSWERING:
            self.paused = False
            return [Command.INTERRUPT]
        if self.caller is Caller.SPEAKING:
            return self._resume() if words is Words.NOTHING and self.length >= NOISE_AFTER else []
        if words in (Words.NOTHING, Words.MURMUR) and self.silence >= DISCARD_AFTER:
            return self._close(Command.DISCARD)
        ended = self.released or (not self.manual and self.silence >= cues.patience)
        ready = self.released or cues.drafted or self.silence >= DRAFT_WAIT
        return (
            self._close(Command.COMMIT) if words is Words.TURN and cues.agent is Agent.QUIET and ended and ready else []
        )

    def release(self) -> list[Command]:
        """The caller says that their turn is over."""
        self.released = self.caller is not Caller.QUIET
        if self.caller is not Caller.SPEAKING:
            return []
        self.caller = Caller.PAUSING
        return [Command.DRAFT]

    def abandon(self) -> list[Command]:
        """The caller takes back what they have said of this turn."""
        return [] if self.caller is Caller.QUIET else self._close(Command.DISCARD)

    def _close(self, how: Command) -> list[Command]:
        self.caller = Caller.QUIET
        return [how, *self._resume()]

    def _open(self, cues: Cues) -> list[Command]:
        self.caller, self.length, self.voiced, self.silence, self.released = Caller.SPEAKING, 1, 1, 0, False
        self.paused = cues.agent is Agent.ANSWERING
        return [Command.LISTEN, Command.PAUSE] if self.paused else [Command.LISTEN]

    def _resume(self) -> list[Command]:
        paused, self.paused = self.paused, False
        return [Command.RESUME] if paused else []
