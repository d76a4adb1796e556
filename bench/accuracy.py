"""Word error rate, and stock Whisper to compare it with."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jiwer
from whisper_normalizer.english import EnglishTextNormalizer

from antiphon.conversation.audio import Samples
from antiphon.models.hub import prepare
from antiphon.models.loading import recipes
from antiphon.settings import AsrSettings, Settings


def stock_whisper_folder() -> Path:
    settings = Settings(asr=AsrSettings(engine="faster-whisper"))
    recipe = recipes(settings)["asr"]
    prepare([recipe], settings.models_dir)
    return recipe.target(settings.models_dir)


def stock_whisper(samples: Samples) -> str:
    """Greedy faster-whisper on the whole clip, in its 30 s window."""
    segments, _ = _model().transcribe(samples, language="en", beam_size=1, temperature=0, without_timestamps=True)
    return " ".join(segment.text for segment in segments)


def error_rate(references: Sequence[str], heard: Sequence[str]) -> float:
    normalised = EnglishTextNormalizer()
    return float(100 * jiwer.wer(list(map(normalised, references)), list(map(normalised, heard))))


@cache
def _model():  # type: ignore[no-untyped-def]
    from faster_whisper import WhisperModel

    return WhisperModel(str(stock_whisper_folder()), compute_type="int8")
