"""Callers made with Piper, for phrases that nobody has recorded."""

from functools import cache

import numpy as np
import soxr

from antiphon.conversation.audio import RATE, silence
from antiphon.models.hub import prepare
from antiphon.models.loading import recipes
from antiphon.models.piper import Piper
from antiphon.models.processor import Processor
from antiphon.settings import Settings, TtsSettings
from bench.recordings import Clip, clip_of

VOICES = ("en_US-john-medium", "en_US-kristin-medium", "en_US-bryce-medium", "en_GB-cori-high")


def spoken(text: str, voice: str = VOICES[0], pause_s: float = 0.5) -> Clip:
    """A bar in the text is a pause."""
    *heads, last = text.split("|")
    parts = [_voice(voice).synthesise(head.split(), unfinished=head.strip()[-1] not in ".?,") for head in heads]
    parts.append(_voice(voice).synthesise(last.split()))
    clips = [clip_of(soxr.resample(part.samples, part.rate, RATE)) for part in parts]
    trimmed = [clip.samples[: round(clip.end_s * RATE) + 320] for clip in clips]
    joined = [piece for samples in trimmed for piece in (samples, silence(round(pause_s * RATE)))][:-1]
    return clip_of(np.concatenate([silence(1600), *joined, silence(1600)]), text, text.replace("|", ""))


@cache
def _voice(name: str) -> Piper:
    settings = Settings(tts=TtsSettings(voices=[name]))
    recipe = recipes(settings)[name]
    prepare([recipe], settings.models_dir)
    piper = Piper(recipe.target(settings.models_dir), Processor(), threads=2)
    piper._voice.config.noise_scale = piper._voice.config.noise_w_scale = 0  # the same audio on every run
    return piper
