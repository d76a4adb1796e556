"""What the rest of the server asks of each model."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from antiphon.conversation.audio import Samples, Speech
from antiphon.conversation.history import Message

Detector = Callable[[Samples], Awaitable[float]]
Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Transcription:
    text: str
    language: str = "en"
    language_certainty: float = 1.0
    log_probability: float = 0.0


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]


@dataclass
class Tokens:
    """A running count, for the protocols that report one. It never enters a price."""

    input: int = 0
    output: int = 0

    def take(self) -> Tokens:
        """The count so far, which then starts again."""
        taken, self.input, self.output = Tokens(self.input, self.output), 0, 0
        return taken


class Unavailable(RuntimeError):
    """No server of a model's is answering."""


class VAD(Protocol):
    def detector(self) -> Detector:
        """A new listener, which gives the probability of speech in each frame of one call."""


class ASR(Protocol):
    async def transcribe(self, samples: Samples, languages: Sequence[str], guess: str = "") -> Transcription:
        """Up to 30 s of audio. `guess` is an earlier reading of its start."""


class LLM(Protocol):
    def stream(self, messages: Sequence[Message], max_tokens: int, used: Tokens) -> AsyncGenerator[str]: ...

    async def warm(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), keep: bool = False) -> None:
        """Cache a prompt whose last message is still to be continued. `keep` saves it for later starts."""

    async def completeness(self, messages: Sequence[Message]) -> float | None:
        """How likely the last message is to end where it does, if the model can tell without delay."""

    async def choose(self, messages: Sequence[Message], options: Sequence[str]) -> list[float]:
        """The probability of each one-word answer."""

    async def call_tools(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], required: bool, used: Tokens
    ) -> list[ToolCall]:
        """The calls to make next. Unless one is `required`, there may be none."""


class TTS(Protocol):
    language: str

    async def speak(self, words: Sequence[str], unfinished: bool = False, speed: float = 1.0) -> Speech:
        """With `unfinished`, the sentence goes on after these words."""


class Embedder(Protocol):
    async def embed(self, texts: Sequence[str]) -> Vectors:
        """One unit vector a text."""


class Service(Protocol):
    """A model that another process serves."""

    setting: str

    @property
    def healthy(self) -> Sequence[object]:
        """Its servers that worked when last asked."""

    async def problem(self) -> str:
        """Why it cannot be used just now, or nothing."""


@dataclass(frozen=True)
class Models:
    vad: VAD
    asr: ASR
    talker: LLM
    reasoner: LLM
    voices: Mapping[str, TTS]  # the default comes first
    embedder: Embedder
    vital: Sequence[Service] = ()  # without which no turn can be answered
    helpful: Sequence[Service] = ()
