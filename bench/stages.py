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
from antiphon.models.protocols import Models
from antiphon.settings import Settings
from antiphon.testing.clips import Clip
from bench import servers
from bench.doors import over_live
from bench.race import take_turn
from bench.recordings import read_clips


async def in_a_call(url: str, clip: Clip) -> dict[str, float]:
    async with over_live(url) as caller:
        await take_turn(caller, clip, hear_out=False)
        return next((waited["stages"] for waited in caller.got("antiphon.waited")), {})


async def floor_of(models: Models, clip: Clip) -> dict[str, float]:
    """Whisper is given the right guess, and the talker has cached all but the last word."""
    voice, network, chat = next(iter(models.voices.values())), models.talker._network, models.talker._format

    def ms(work: Callable[[], object]) -> float:
        began = time.monotonic()
        work()
        return (time.monotonic() - began) * 1000

    def next_token() -> None:
        tokens.append(int(network.advance(tokens, 1000)[-1].argmax()))

    samples = clip.samples[: round(clip.end_s * RATE)]
    text = (await models.asr.transcribe(samples, ["en"])).text
    began = time.monotonic()
    await models.asr.transcribe(samples, ["en"], text)
    floor = {"silence": DRAFT_AFTER * FRAME_S * 1000, "recognition": (time.monotonic() - began) * 1000}
    network.advance(chat.prompt([Message("user", text.rpartition(" ")[0])], unfinished=True), 1000)
    tokens = chat.prompt([Message("user", text)])
    first, *rest = [ms(next_token) for _ in range(1 + FEWEST_WORDS)]  # a word is whole only once the next begins
    synthesis = ms(lambda: voice.synthesise(chat.tokenizer.decode(tokens[-4:-1]).split(), unfinished=True))
    return floor | {"first_token": first, "opening_words": sum(rest), "synthesis": synthesis}


async def run(url: str, clips: Sequence[Clip]) -> None:
    """A call and its floor take each clip in turn, so that the machine's drift favours neither."""
    models, measured, least = await load_models(Settings()), [], []
    for clip in clips:
        measured.append(await in_a_call(url, clip))
        await asyncio.sleep(1)  # for the server's last step to end
        least.append(await floor_of(models, clip))
    for stage in [*least[0], "end_of_turn"]:
        taken, floor = (np.median([turn.get(stage, 0) for turn in turns]) for turns in (measured, least))
        print(f"{stage}: {taken:.0f} ms, floor {floor:.0f}")


def main(folder: Path, limit: int = 10) -> None:
    with servers.antiphon() as server:
        asyncio.run(run(server.url, read_clips(folder)[:limit]))


if __name__ == "__main__":
    typer.run(main)
