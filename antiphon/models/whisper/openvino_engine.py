"""Whisper on OpenVINO, the quickest on a CPU. It takes one window at a time."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from antiphon.models.graphs import compiled, log_softmax, read
from antiphon.models.processor import give_up_if_unwanted
from antiphon.models.whisper.engine import Decoded, Prompt

GROUP = 32  # activations share a scale in groups of this many: Whisper mishears with larger ones
PAD_TO = 8  # the decoder compiles kernels for each new length, so lengths are rounded up


class OpenVinoEngine:
    def __init__(self, folder: Path) -> None:
        self._encoder, self._decoder = (
            compiled(read(folder / f"{name}.xml")[0], GROUP).create_infer_request() for name in ("encoder", "decoder")
        )
        config = json.loads((folder / "generation_config.json").read_bytes())
        self._start, self._end = config["decoder_start_token_id"], config["eos_token_id"]
        self._no_speech = config["no_timestamps_token_id"] - 1
        self._suppressed = [token for token in config["suppress_tokens"] if token < self._end]
        self._not_first = config["begin_suppress_tokens"]
        self._languages = {name.strip("<|>"): token for name, token in config.get("lang_to_id", {}).items()}

    def listen(self, features: NDArray[np.float32]) -> None:
        self._encoder.infer([features], share_outputs=True)
        for index, memory in enumerate(self._encoder.output_tensors):
            self._decoder.set_input_tensor(2 + index, memory)

    def warm_up(self, prompt: list[int]) -> None:
        for length in range(PAD_TO, 8 * PAD_TO, PAD_TO):
            for rows in (2, length):
                self._logits([0] * length, [0] * rows)

    def languages(self) -> list[dict[str, float]]:
        logits = self._logits([self._start], [0])[0, list(self._languages.values())]
        return [dict(zip(self._languages, np.exp(log_softmax(logits)).tolist(), strict=True))]

    def decode(self, prompts: Sequence[Prompt]) -> list[Decoded]:
        [prompt] = prompts
        return [self._decode(prompt.tokens, prompt.guess, prompt.most)]

    def _decode(self, prompt: list[int], guess: Sequence[int], most: int) -> Decoded:
        tokens: list[int] = []
        total, no_speech = 0.0, None
        ahead = list(guess)
        while self._end not in tokens[-1:] and len(tokens) < most:
            give_up_if_unwanted()
            ahead = ahead[: most - len(tokens)]
            known = [*prompt, *tokens]
            wanted = [prompt.index(self._start), *range(len(known) - 1, len(known) + len(ahead))]
            first, *rows = self._logits([*known, *ahead], wanted)
            no_speech = no_speech or float(np.exp(log_softmax(first)[self._no_speech]))
            for row, guessed in zip(rows, [*ahead, None], strict=True):
                row = row[: self._end + 1]
                row[self._suppressed if tokens else [*self._suppressed, *self._not_first]] = -np.inf
                tokens.append(int(row.argmax()))
                total += float(log_softmax(row)[tokens[-1]])
                if tokens[-1] != guessed:
                    break
            ahead = _after(guess, tokens)
        return Decoded([token for token in tokens if token != self._end], total / len(tokens), no_speech or 0)

    def _logits(self, tokens: list[int], wanted: list[int]) -> NDArray[np.float32]:
        padded = np.array([tokens + [0] * (-len(tokens) % PAD_TO)], np.int32)
        rows = np.array(wanted + [0] * (-len(wanted) % (PAD_TO if len(wanted) > 2 else 1)), np.int32)
        logits: NDArray[np.float32] = self._decoder.infer({0: padded, 1: rows}, share_outputs=True)[0]
        return logits[0, : len(wanted)]


def _after(guess: Sequence[int], tokens: list[int]) -> list[int]:
    """What the guess says next, from where it falls back in step with the tokens."""
    places = [index for index, token in enumerate(guess) if token == tokens[-1] and abs(index - len(tokens)) < 8]
    return list(guess[min(places, key=lambda index: abs(index + 1 - len(tokens))) + 1 :]) if places else []
