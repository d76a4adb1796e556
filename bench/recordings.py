"""Any folder of recordings, with labels where a manifest beside it has them."""

import json
from pathlib import Path

from antiphon.testing.clips import Clip, recorded


def read_clips(folder: Path) -> list[Clip]:
    manifest = folder.resolve().parent / "manifest.jsonl"
    rows = map(json.loads, manifest.read_text("utf-8").splitlines()) if manifest.exists() else []
    labels = {row["file"]: row for row in rows}
    clips = []
    for path in sorted(path for path in folder.iterdir() if path.suffix.lower() in (".wav", ".flac", ".ogg", ".mp3")):
        clip = recorded(path)
        if row := labels.get(f"{folder.name}/{path.name}"):
            start, end = row["speech_start_s"] or 0, row["speech_end_s"] or clip.end_s
            clip = Clip(clip.name, clip.samples, start, end, row["text"], row["pauses"] or [])
        clips.append(clip)
    if not clips:
        raise SystemExit(f"{folder} holds no WAV, FLAC, Ogg or MP3 recordings")
    return clips
