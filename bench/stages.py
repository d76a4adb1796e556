"""Each stage of the wait beside its floor: the same model's arithmetic for that stage, with nothing else running."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import typer

from antiphon.conversation.audio import FRAME_S, RATE
from antiphon.conversation.floor import DRAFT_AFTER
from antiphon.conversation.history import Message
from antiphon.conversation.phrases import FEWEST_WORDS
from antiphon.models.loading import load_models
from antiphon.settings import Settings
from antiphon.testing.clips import Clip
from bench import servers
from bench.doors import over_live
from bench.race import take_turn
from bench.recordings import read_clips


async def in_a_call(url: str, clips: Sequence[Clip]) -> list[dict[str, float]]:
    async with over_live(url) as caller:
        for clip in clips:
            await take_turn(caller, clip, hear_out=True)
        return [waited["stages"] for waited in caller.got("antiphon.waited")]


async def floors(clips: Sequence[Clip]) -> list[dict[str, float]]:
    """Whisper is given the right guess, and the talker has cached all but the last word."""
    models, found = await load_models(Settings()), []
    voice, network, chat = next(iter(models.voices.values())), models.talker._network, models.talker._format

    def ms(work: Callable[[], object]) -> float:
        began = time.monotonic()
        work()
        return (time.monotonic() - began) * 1000

    for clip in clips:
        samples = clip.samples[: round(clip.end_s * RATE)]
        text = (await models.asr.transcribe(samples, ["en"])).text
        began = time.monotonic()
        await models.asr.transcribe(samples, ["en"], text)
        floor = {"silence": DRAFT_AFTER * FRAME_S * 1000, "recognition": (time.monotonic() - began) * 1000}
        network.advance(chat.prompt([Message("user", text.rpartition(" ")[0])], unfinished=True), 1000)
        tokens, times = chat.prompt([Message("user", text)]), []
        for _ in range(1 + FEWEST_WORDS):  # a word is known to be whole only when the next begins
            times.append(ms(lambda tokens=tokens: tokens.append(int(network.advance(tokens, 1000)[-1].argmax()))))
        words = chat.tokenizer.decode(tokens[-4:-1]).split()
        synthesis = ms(lambda words=words: voice.synthesise(words, unfinished=True))
        found.append(floor | {"first_token": times[0], "opening_words": sum(times[1:]), "synthesis": synthesis})
    return found


def main(folder: Path, limit: int = 10) -> None:
    clips = read_clips(folder)[:limit]
    with servers.antiphon() as server:
        measured = asyncio.run(in_a_call(server.url, clips))
    least = asyncio.run(floors(clips))
    for stage in [*least[0], "end_of_turn"]:
        taken, floor = (np.median([turn.get(stage, 0) for turn in turns]) for turns in (measured, least))
        print(f"{stage}: {taken:.0f} ms, floor {floor:.0f}")


if __name__ == "__main__":
    typer.run(main)
