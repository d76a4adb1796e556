"""The one vocabulary that a session speaks, in one ordered stream. Each door translates it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from antiphon.conversation.audio import Samples

Holder = Literal["nobody", "caller", "thinking", "agent"]
KeypadState = Literal["free", "asking", "hiding"]
TaskState = Literal["running", "completed", "failed", "cancelled"]
ReplyKind = Literal["answer", "result", "remark"]  # to a turn, of a task, or anything else unprompted
CloseReason = Literal["close_requested", "remote_hangup", "connection_lost", "expired"]
Limit = Literal["time_limit", "spend_limit"]
Why = Limit | Literal["shutdown", "key_expired"]  # the server ends a call


@dataclass(frozen=True)
class FloorChanged:
    holder: Holder


@dataclass(frozen=True)
class SpeechStarted:
    """The caller has the floor. Speech over the agent is announced only once it proves to be a turn."""

    turn_id: str
    audio_ms: int  # into the audio received


@dataclass(frozen=True)
class Partial:
    turn_id: str
    text: str
    stable: str  # the start of the text, unlikely to change
    start_ms: int  # into the call, as are all times not named audio_ms
    end_ms: int


@dataclass(frozen=True)
class Transcript:
    """A committed turn."""

    turn_id: str
    text: str
    start_ms: int
    end_ms: int
    audio_ms: int
    language: str


@dataclass(frozen=True)
class TurnDiscarded:
    turn_id: str
    audio_ms: int


@dataclass(frozen=True)
class KeyPressed:
    """On a telephone's keypad. The keys of a secret are never told."""

    key: str


@dataclass(frozen=True)
class KeypadChanged:
    """While a tool is `asking` for a number, and `hiding` just after a secret one, a turn goes to it alone."""

    state: KeypadState


@dataclass(frozen=True)
class ReplyStarted:
    reply_id: str
    kind: ReplyKind


@dataclass(frozen=True)
class PhraseStarted:
    reply_id: str
    text: str


@dataclass(frozen=True)
class WordSpoken:
    reply_id: str
    text: str  # with the space before it
    start_ms: int
    end_ms: int


@dataclass(frozen=True)
class Audio:
    reply_id: str
    samples: Samples
    rate: int


@dataclass(frozen=True)
class ReplyEnded:
    reply_id: str
    text: str  # what was heard
    interrupted: bool
    underruns: int


@dataclass(frozen=True)
class Waited:
    """From the caller's last sound to the reply's first, in milliseconds by stage."""

    stages: dict[str, int]


@dataclass(frozen=True)
class TaskChanged:
    task_id: str
    name: str
    state: TaskState
    arguments: dict[str, Any] = field(default_factory=dict)
    detail: str = ""  # the latest progress, or the result


@dataclass(frozen=True)
class ToolsRequested:
    """Tasks, started together, that the client is to run."""

    tasks: list[TaskChanged]


@dataclass(frozen=True)
class Reasoned:
    """One step of the reasoner, for a team to inspect."""

    text: str


@dataclass(frozen=True)
class StatusChanged:
    """`in_progress` while anything more will come unprompted."""

    status: Literal["in_progress", "idle"]


@dataclass(frozen=True)
class Failure:
    code: str
    message: str


@dataclass(frozen=True)
class Ending:
    """The server is about to end the call."""

    in_s: float
    why: Why


@dataclass(frozen=True)
class Closed:
    reason: CloseReason
    why: Why | None = None  # if it expired
    message: str = ""


Event = (
    FloorChanged
    | SpeechStarted
    | Partial
    | Transcript
    | TurnDiscarded
    | KeyPressed
    | KeypadChanged
    | ReplyStarted
    | PhraseStarted
    | WordSpoken
    | Audio
    | ReplyEnded
    | Waited
    | TaskChanged
    | ToolsRequested
    | Reasoned
    | StatusChanged
    | Failure
    | Ending
    | Closed
)
