"""Whisper's prompt, window and guards, whichever engine runs it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor
from faster_whisper.tokenizer import _LANGUAGE_CODES, Tokenizer
from faster_whisper.transcribe import get_compression_ratio
from numpy.typing import NDArray
from tokenizers import Tokenizer as Vocabulary

from antiphon.conversation.audio import RATE, Samples, silence
from antiphon.models.batching import Batched
from antiphon.models.processor import Processor
from antiphon.models.protocols import Transcription
from antiphon.models.whisper.engine import Decoded, Engine, Prompt

# A window shorter than Whisper's 30 s is quicker in proportion, but safe only where measured: base
# keeps its accuracy from 10 s with 4 s to spare, and tiny loops on any.
BASE_WIDTH, BASE_WINDOWS_S, SPARE_S = 512, (10, 14, 20, 30), 4
LOOPING_RATIO = 2.4  # text that compresses better than this is a loop
LANGUAGES = frozenset(_LANGUAGE_CODES)


@dataclass(frozen=True)
class _Request:
    samples: Samples
    languages: Sequence[str]
    guess: str

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE


class Whisper:
    def __init__(
        self, engine: Engine, folder: Path, processor: Processor, vocabulary: Sequence[str] = (), batch: int = 1
    ) -> None:
        self._engine, self._batched = engine, Batched(self._transcribe, processor, batch)
        shape = json.loads((folder / "shape.json").read_bytes())
        self._extractor = FeatureExtractor(feature_size=shape["num_mel_bins"])
        self._vocabulary = Vocabulary.from_file(str(folder / "tokenizer.json"))
        self._multilingual = shape["vocab_size"] >= 51865
        self._windows = BASE_WINDOWS_S if shape["d_model"] == BASE_WIDTH and self._multilingual else (30,)
        self._favoured = " " + ", ".join(vocabulary) + "." if vocabulary else ""

    async def transcribe(self, samples: Samples, languages: Sequence[str], guess: str = "") -> Transcription:
        return await self._batched(_Request(samples, languages, guess))

    def warm_up(self) -> None:
        """Compile the kernels for the usual windows and lengths."""
        prompt = self._tokenizer("en").sot_sequence
        for window in self._windows[:2]:
            self._engine.listen(self._features(silence(0), window)[None])
            self._engine.warm_up(prompt)

    def _transcribe(self, requests: Sequence[_Request], window: int | None = None) -> list[Transcription]:
        longest = max(request.seconds for request in requests)
        window = window or next((window for window in self._windows if window >= longest + SPARE_S), 30)
        self._engine.listen(np.stack([self._features(request.samples, window) for request in requests]))
        languages = self._languages(requests)
        prompts = [self._prompt(request, language) for request, (language, _) in zip(requests, languages, strict=True)]
        heard = []
        for request, (language, certainty), prompt, decoded in zip(
            requests, languages, prompts, self._engine.decode(prompts), strict=True
        ):
            text = self._tokenizer(language).decode(decoded.tokens).strip()
            sound = len(decoded.tokens) < prompt.most and (window == 30 or not _loops(text))
            if sound or window == 30 or _imagined(decoded):
                text = text if sound and not _imagined(decoded) else ""
                heard.append(Transcription(text, language, certainty, decoded.log_probability))
            else:
                heard += self._transcribe([request], 30)
        return heard

    def _features(self, samples: Samples, window: int) -> NDArray[np.float32]:
        """Every frame of the silence that fills the window is the same, so only a few are computed."""
        features = self._extractor(np.pad(samples, (0, RATE // 20)))[:, : window * 100]
        return np.pad(features, ((0, 0), (0, window * 100 - features.shape[1])), "edge")

    def _languages(self, requests: Sequence[_Request]) -> list[tuple[str, float]]:
        if not self._multilingual or all(len(request.languages) == 1 for request in requests):
            return [(request.languages[0], 1.0) for request in requests]
        found = []
        for request, odds in zip(requests, self._engine.languages(), strict=True):
            allowed = {language: odds[language] + 1e-12 for language in request.languages}  # half floats reach 0
            found.append((best := max(allowed, key=allowed.__getitem__), allowed[best] / sum(allowed.values())))
        return found

    def _prompt(self, request: _Request, language: str) -> Prompt:
        tokenizer = self._tokenizer(language)
        tokens = [*tokenizer.sot_sequence, tokenizer.no_timestamps]
        if self._favoured:
            tokens = [tokenizer.sot_prev, *tokenizer.encode(self._favoured)[:200], *tokens]
        most = min(200, 16 + round(request.seconds * 9))  # more tokens than anyone says in that time
        return Prompt(tokens, most, tokenizer.encode(f" {request.guess}") if request.guess else ())

    def _tokenizer(self, language: str) -> Tokenizer:
        return Tokenizer(self._vocabulary, self._multilingual, "transcribe", language)


def _loops(text: str) -> bool:
    """A short window sometimes says a short turn twice."""
    words = re.findall(r"\w+", text.lower())
    return bool(words) and (words == words[: len(words) // 2] * 2 or get_compression_ratio(text) >= LOOPING_RATIO)


def _imagined(decoded: Decoded) -> bool:
    """Whisper's own test for words made up from silence or noise."""
    return decoded.no_speech > 0.6 and decoded.log_probability < -1
