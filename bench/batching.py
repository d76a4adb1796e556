"""What a batch across calls saves, for Whisper and the VAD. ANTIPHON_ASR__* variables choose the model and device."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import typer

from antiphon.conversation.audio import FRAME
from antiphon.models.hub import prepare
from antiphon.models.loading import asr_recipe, load_whisper
from antiphon.models.processor import Processor
from antiphon.models.silero import Silero
from antiphon.settings import Settings
from bench.recordings import read_clips


async def median_ms(requests: Callable[[], Sequence[Awaitable[Any]]], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        await asyncio.gather(*requests())
        times.append(time.perf_counter() - began)
    return float(np.median(times)) * 1000


def main(folder: Path, sizes: str = "1,4,16", repeats: int = 5) -> None:
    counts = list(map(int, sizes.split(",")))
    settings = Settings(asr={"engine": "faster-whisper", "batch": max(counts)})  # type: ignore[arg-type]
    prepare([asr_recipe(settings.asr)], settings.models_dir)
    whisper, vad, clips = load_whisper(settings, Processor()), Silero(), [clip.samples for clip in read_clips(folder)]

    async def measure(count: int) -> None:
        turns, detectors, frame = cycle(clips), [vad.detector() for _ in range(count)], clips[0][:FRAME]
        heard_ms = await median_ms(lambda: [whisper.transcribe(one, ["en"]) for one in islice(turns, count)], repeats)
        frame_ms = await median_ms(lambda: [detector(frame) for detector in detectors], 200)
        print(
            f"{count} at once: Whisper {heard_ms:.0f} ms, {heard_ms / count:.0f} each; VAD {frame_ms / count:.3f} each"
        )

    for count in counts:
        asyncio.run(measure(count))


if __name__ == "__main__":
    typer.run(main)
