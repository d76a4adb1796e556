"""Any folder of recordings, with labels where a manifest beside it has them."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soundfile
import soxr

from antiphon.conversation.audio import RATE, Samples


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


def read_clips(folder: Path) -> list[Clip]:
    manifest = folder.resolve().parent / "manifest.jsonl"
    rows = map(json.loads, manifest.read_text("utf-8").splitlines()) if manifest.exists() else []
    labels = {row["file"]: row for row in rows}
    clips = []
    for path in sorted(path for path in folder.iterdir() if path.suffix.lower() in (".wav", ".flac", ".ogg", ".mp3")):
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
        clip = clip_of(soxr.resample(samples.mean(axis=1), rate, RATE), path.name)
        if row := labels.get(f"{folder.name}/{path.name}"):
            start, end = row["speech_start_s"] or 0, row["speech_end_s"] or clip.end_s
            clip = Clip(clip.name, clip.samples, start, end, row["text"], row["pauses"] or [])
        clips.append(clip)
    if not clips:
        raise SystemExit(f"{folder} holds no WAV, FLAC, Ogg or MP3 recordings")
    return clips
