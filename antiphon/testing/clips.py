"""What a caller says: a recording, or words in one of Piper's voices."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from antiphon.conversation.audio import RATE, Samples, silence
from antiphon.settings import Settings, TtsSettings

VOICES = ("en_US-john-medium", "en_US-kristin-medium", "en_US-bryce-medium", "en_GB-cori-high")


@dataclass(frozen=True)
class Clip:
    name: str
    samples: Samples
    start_s: float
    end_s: float  # of the last speech sample
    text: str | None = None
    pauses: list[list[float]] = field(default_factory=list)

    @property
    def longest_pause_s(self) -> float:
        return float(max((end - start for start, end in self.pauses), default=0))


def clip_of(samples: Samples, name: str = "", text: str | None = None) -> Clip:
    """Speech runs from the first to the last 20 ms within 30 dB of the loudest."""
    levels = samples[: len(samples) // 320 * 320].reshape(-1, 320).std(axis=1)
    loud = np.flatnonzero(levels >= levels.max() * 0.03)
    pauses = [[(a + 1) * 0.02, b * 0.02] for a, b in zip(loud, loud[1:], strict=False) if b - a > 10]  # noqa: RUF007
    return Clip(name, samples, loud[0] * 0.02, (loud[-1] + 1) * 0.02, text, pauses)


def recorded(path: Path) -> Clip:
    with path.open("rb") as file:
        samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    return clip_of(soxr.resample(samples.mean(axis=1), rate, RATE), path.name)


def spoken(text: str, voice: str = VOICES[0], pause_s: float = 0.5, models_dir: Path | None = None) -> Clip:
    """A bar in the text is a pause."""
    piper = _voice(voice, models_dir)
    *heads, last = [part.strip() for part in text.split("|") if part.strip()]
    parts = [piper.synthesise(head.split(), unfinished=head[-1] not in ".?,") for head in heads]
    parts.append(piper.synthesise(last.split()))
    clips = [clip_of(soxr.resample(part.samples, part.rate, RATE)) for part in parts]
    trimmed = [clip.samples[: round(clip.end_s * RATE) + 320] for clip in clips]
    joined = [piece for samples in trimmed for piece in (samples, silence(round(pause_s * RATE)))][:-1]
    return clip_of(np.concatenate([silence(1600), *joined, silence(1600)]), text, text.replace("|", ""))


@cache
def _voice(name: str, models_dir: Path | None) -> Any:
    # A typed script against a running server needs none of these, and they take seconds.
    from antiphon.models.hub import prepare
    from antiphon.models.loading import recipes
    from antiphon.models.piper import Piper
    from antiphon.models.processor import Processor

    settings = Settings(tts=TtsSettings(voices=[name]))
    recipe, models_dir = recipes(settings)[name], models_dir or settings.models_dir
    prepare([recipe], models_dir)
    piper = Piper(recipe.target(models_dir), Processor(), threads=2)
    piper._voice.config.noise_scale = piper._voice.config.noise_w_scale = 0  # the same audio on every run
    return piper
