"""What the agent does about speech, noise and echo over its own voice, and about sounds not meant for it."""

import asyncio
import contextlib
import itertools
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

from antiphon.testing.caller import Caller
from antiphon.testing.clips import VOICES, Clip, spoken
from antiphon.testing.lines import over_pcm
from bench import servers
from bench.recordings import read_clips

STORY = "Our shop opens at nine on weekdays, and on Saturdays it opens at ten and closes a little early."
MURMURS = ("Okay.", "Right.", "Yeah.", "Uh-huh.", "I see.")
ORDERS = ("Stop.", "Wait.", "No.", "Hang on a second.")
AT_ONCE = 5  # calls, where nothing is being timed


@contextlib.contextmanager
def greeting_with(text: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "agent.py")).write_text(f"from antiphon import Agent\nagent = Agent(greeting={text!r})")
        with servers.antiphon(str(path), ANTIPHON_TALKER__REPLY_TOKENS="16") as server:
            yield server.url


async def stop_ms(url: str, clip: Clip) -> float:
    async with over_pcm(url) as caller:
        await asyncio.sleep(1.5)
        said = await caller.say(Clip(clip.name, clip.samples, clip.start_s, min(clip.end_s, clip.start_s + 0.9)))
        return (caller.played_to - said.start) * 1000


async def interrupts(url: str, clip: Clip, caller: Caller | None = None) -> bool:
    async with over_pcm(url, caller) as caller:
        await caller.until(lambda: len(caller.heard) > 70)
        await caller.say(clip)
        await caller.until(lambda: caller.got("clear") or caller.got("face"))
        return bool(caller.got("clear"))


async def survives_echo(url: str, line: tuple[float, float]) -> bool:
    async with over_pcm(url, Caller(*line)) as caller:
        await caller.until(lambda: caller.got("clear") or caller.got("face"))
        await asyncio.sleep(1.5)
        return bool(caller.got("face")) and not caller.got("transcript")


async def is_a_turn(url: str, clip: Clip, gain: float = 1, first: Clip | None = None) -> bool:
    async with over_pcm(url) as caller:
        await caller.until(lambda: caller.got("face"))
        if first:
            await caller.say(first)
            await caller.until(lambda: len(caller.got("face")) > 1)
        said = await caller.say(clip, gain)
        return await caller.until(lambda: caller.got("transcript", said.began), 3)


def count(label: str, trial: Callable[[Any], Awaitable[bool]], cases: Sequence[Any], wanted: bool = True) -> None:
    async def run() -> list[bool]:
        limit = asyncio.Semaphore(AT_ONCE)

        async def one(case: Any) -> bool:
            async with limit:
                return await trial(case)

        return await asyncio.gather(*map(one, cases))

    misses = [getattr(case, "name", case) for case, got in zip(cases, asyncio.run(run()), strict=True) if got != wanted]
    print(f"{label}: {len(cases) - len(misses)} of {len(cases)}", *misses, flush=True)


def quietly(clip: Clip) -> Clip:
    """20 dB below ordinary speech, whose loudest 32 ms is near 0.15."""
    loudest = clip.samples[: len(clip.samples) // 512 * 512].reshape(-1, 512).std(axis=1).max()
    return Clip(clip.name, clip.samples * np.float32(0.015 / loudest), clip.start_s, clip.end_s)


def main(speech: Path) -> None:
    """SPEECH holds folders named command, acknowledgement, digit, meeting and nonspeech."""
    commands, acknowledgements, digits, meetings, noises = (
        read_clips(speech / kind) for kind in ("command", "acknowledgement", "digit", "meeting", "nonspeech")
    )
    murmurs, orders = ([spoken(text, voice) for text in texts for voice in VOICES] for texts in (MURMURS, ORDERS))
    agreeing = [clip for clip in acknowledgements if not (clip.text or "").startswith("no")]
    lines = list(itertools.product(10 ** (np.linspace(-10, -25, 5) / 20), np.linspace(0.05, 0.3, 10)))
    with greeting_with(STORY) as url:
        stops = [asyncio.run(stop_ms(url, clip)) for clip in commands[::2]]
        print(f"caller starts to voice stops: p50 {np.median(stops):.0f} ms of {len(stops)}", flush=True)
        count("finishes despite a recorded acknowledgement", partial(interrupts, url), agreeing, False)
        count("finishes despite a synthetic murmur", partial(interrupts, url), murmurs, False)
        count("finishes despite a noise", partial(interrupts, url), noises, False)
        count("obeys a recorded sentence", partial(interrupts, url), commands)
        count("obeys a synthetic order", partial(interrupts, url), orders)
        count("no turn from its own echo", partial(survives_echo, url), lines)
        count("obeys speech on top of echo", lambda clip: interrupts(url, clip, Caller(0.32, 0.2)), commands)
    with greeting_with("Which one?") as url:
        count("hears a short answer", partial(is_a_turn, url), [*digits, *acknowledgements])
        background = list(map(quietly, [*meetings, *noises]))
        count("ignores quiet sounds behind a caller who has not spoken", partial(is_a_turn, url), background, False)
        count(
            "ignores a quiet meeting once the caller has",
            partial(is_a_turn, url, first=commands[5]),
            background[: len(meetings)],
            False,
        )


if __name__ == "__main__":
    typer.run(main)
