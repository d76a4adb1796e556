"""What the recogniser asks of whichever library runs Whisper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    most: int  # tokens to decode
    guess: Sequence[int] = ()  # a good one may save time, but never changes the result


@dataclass(frozen=True)
class Decoded:
    tokens: list[int]
    log_probability: float  # per token
    no_speech: float


class Engine(Protocol):
    def listen(self, features: NDArray[np.float32]) -> None:
        """Encode a batch of windows, which the other methods then read."""

    def warm_up(self, prompt: list[int]) -> None: ...

    def languages(self) -> list[dict[str, float]]: ...

    def decode(self, prompts: Sequence[Prompt]) -> list[Decoded]:
        """Greedily."""
