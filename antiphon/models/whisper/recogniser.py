"""Whisper's prompt, window and guards, whichever engine runs it."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.transcribe import get_compression_ratio
from tokenizers import Tokenizer as Vocabulary

from antiphon.conversation.audio import RATE, Samples
from antiphon.models.processor import Processor
from antiphon.models.protocols import Transcription
from antiphon.models.whisper.engines import Decoded, Engine

# A window shorter than Whisper's 30 s is quicker in proportion, but safe only where measured: base
# keeps its accuracy from 10 s with 4 s to spare, and tiny loops on any.
BASE_WIDTH, BASE_WINDOWS_S, SPARE_S = 512, (10, 14, 20, 30), 4
LOOPING_RATIO = 2.4  # text that compresses better than this is a loop


class Whisper:
    def __init__(self, engine: Engine, folder: Path, processor: Processor, vocabulary: Sequence[str] = ()) -> None:
        self._engine, self._processor = engine, processor
        shape = json.loads((folder / "shape.json").read_bytes())
        self._features = FeatureExtractor(feature_size=shape["num_mel_bins"])
        self._vocabulary = Vocabulary.from_file(str(folder / "tokenizer.json"))
        self._multilingual = shape["vocab_size"] >= 51865
        self._windows = BASE_WINDOWS_S if shape["d_model"] == BASE_WIDTH and self._multilingual else (30,)
        self._favoured = " " + ", ".join(vocabulary) + "." if vocabulary else ""

    async def transcribe(self, samples: Samples, languages: Sequence[str], guess: str = "") -> Transcription:
        return await self._processor.run(lambda: self._transcribe(samples, languages, guess))

    def warm_up(self) -> None:
        """Compile the kernels for the usual windows and lengths."""
        prompt = self._tokenizer("en").sot_sequence
        for window in self._windows[:2]:
            self._engine.listen(self._features(np.zeros(window * RATE, np.float32))[:, : window * 100])
            self._engine.warm_up(prompt)

    def _transcribe(self, samples: Samples, languages: Sequence[str], guess: str) -> Transcription:
        seconds = len(samples) / RATE
        most = min(200, 16 + round(seconds * 9))  # more tokens than anyone says in that time
        short = next((window for window in self._windows if window >= seconds + SPARE_S), 30)
        for window in dict.fromkeys((short, 30)):
            padded = np.pad(samples, (0, max(0, window * RATE - len(samples))))
            self._engine.listen(np.ascontiguousarray(self._features(padded)[:, : window * 100]))
            language, certainty = self._language(languages)
            tokenizer = self._tokenizer(language)
            prompt = [*tokenizer.sot_sequence, tokenizer.no_timestamps]
            if self._favoured:
                prompt = [tokenizer.sot_prev, *tokenizer.encode(self._favoured)[:200], *prompt]
            decoded = self._engine.decode(prompt, tokenizer.encode(f" {guess}") if guess else [], most)
            text = tokenizer.decode(decoded.tokens).strip()
            if _imagined(decoded):
                break
            if len(decoded.tokens) < most and (window == 30 or not _loops(text)):
                return Transcription(text, language, certainty, decoded.log_probability)
        return Transcription("", language, certainty, decoded.log_probability)

    def _language(self, allowed: Sequence[str]) -> tuple[str, float]:
        if len(allowed) == 1 or not self._multilingual:
            return allowed[0], 1.0
        odds = self._engine.languages()
        best = max(allowed, key=odds.__getitem__)
        return best, odds[best] / sum(odds[language] for language in allowed)

    def _tokenizer(self, language: str) -> Tokenizer:
        return Tokenizer(self._vocabulary, self._multilingual, "transcribe", language)


def _loops(text: str) -> bool:
    """A short window sometimes says a short turn twice."""
    words = re.findall(r"\w+", text.lower())
    return bool(words) and (words == words[: len(words) // 2] * 2 or get_compression_ratio(text) >= LOOPING_RATIO)


def _imagined(decoded: Decoded) -> bool:
    """Whisper's own test for words made up from silence or noise."""
    return decoded.no_speech > 0.6 and decoded.log_probability < -1
