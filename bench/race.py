"""Plays recorded callers against Antiphon and Pipecat, and times the wait for each answer."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from matplotlib.figure import Figure

from antiphon.server.call.reply import APOLOGY
from antiphon.testing.caller import Caller
from antiphon.testing.clips import Clip, spoken
from antiphon.testing.lines import over_pcm
from bench import servers
from bench.accuracy import error_rate, stock_whisper
from bench.doors import DOORS
from bench.recordings import read_clips

ENTRANTS = "antiphon, webrtc, live, realtime, gemini, low or high (eagerness), pipecat, or a running server's URL"
LONG_PAUSE_S, ANSWER_S = 1, 30


@dataclass(frozen=True)
class Result:
    clip: str
    wait_ms: float | None  # None if unanswered, or only apologised for
    cut_in: bool
    long_pause: bool
    transcript: str
    reply: str
    underruns: int


async def take_turn(caller: Caller, clip: Clip, hear_out: bool) -> Result:
    await asyncio.sleep(0.3)
    underruns = caller.underruns
    said = await caller.say(clip)
    cut_in = any(said.start < start < said.end for start, _ in caller.sounds)
    if cut_in:  # its sound is not the answer
        await caller.quiet(0.15)
    answered = await caller.sound_after(said.end + 0.15 * cut_in, ANSWER_S)
    if hear_out and caller.got("reply", said.end):  # a slow talker's gaps are not the end. Pipecat sends no events
        await caller.until(lambda: caller.got("face", said.end), 2 * ANSWER_S)
    await (caller.quiet() if hear_out else asyncio.sleep(0.1))
    reply = caller.text("reply", said.began)
    return Result(
        clip.name,
        None if not answered or reply.startswith(APOLOGY[:20]) else (answered - said.end) * 1000,
        cut_in,
        clip.longest_pause_s >= LONG_PAUSE_S,
        caller.text("transcript", said.began),
        reply,
        0 if cut_in else caller.underruns - underruns,
    )


async def play(url: str, door: Callable[..., Any], clips: Sequence[Clip], one_call: bool) -> list[Result]:
    results = []
    for call in [clips] if one_call else [[clip] for clip in clips]:
        async with door(url) as caller:
            results += [await take_turn(caller, clip, hear_out=one_call) for clip in call]
    return results


@contextlib.contextmanager
def entrant(name: str) -> Iterator[tuple[str, list[servers.Running]]]:
    if name.startswith("http"):
        yield name, []
    elif name == "pipecat":
        with servers.module("bench.llm_server") as llm, servers.module("bench.pipecat_peer", llm.url) as peer:
            asyncio.run(play(peer.url, over_pcm, [spoken("What is the capital of France?")] * 2, True))  # to warm it
            yield peer.url, [llm, peer]
    else:
        with servers.antiphon(ANTIPHON_TURNS__EAGERNESS=name if name in ("low", "high") else "medium") as server:
            yield server.url, [server]


def summary(results: Sequence[Result]) -> dict[str, Any]:
    waits = [result.wait_ms for result in results if result.wait_ms is not None] or [np.nan]
    return {
        "turns": len(results),
        "p50": np.percentile(waits, 50).round(),
        "p95": np.percentile(waits, 95).round(),
        "first": np.round(waits[0]),
        "cut-ins": sum(result.cut_in and not result.long_pause for result in results),
        "in long pauses": f"{sum(r.cut_in and r.long_pause for r in results)}/{sum(r.long_pause for r in results)}",
        "unanswered": sum(result.wait_ms is None for result in results),
        "underruns": sum(result.underruns for result in results),
    }


def plot(results: dict[str, dict[str, list[Result]]], path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    spread, trade = figure.subplots(1, 2)
    for name, folders in results.items():
        turns = [result for found in folders.values() for result in found if not result.long_pause]
        waits = [result.wait_ms for result in turns if result.wait_ms]
        line = spread.ecdf(waits, label=name)
        point = (np.median(waits), 100 * np.mean([result.cut_in for result in turns]))
        trade.scatter(*point, color=line.get_color())
    spread.set(xlabel="wait (ms)", ylabel="share of turns answered", xlim=(0, None))
    trade.set(xlabel="median wait (ms)", ylabel="turns cut into (%), pauses under 1 s", xlim=(0, None))
    trade.set_ylim(-0.5, max(5, trade.get_ylim()[1]))
    spread.legend()
    figure.savefig(path, dpi=110)


def main(
    folders: Annotated[list[Path], typer.Argument(help="Each clip is a call of its own.")] = [],  # noqa: B006
    conversation: Annotated[
        list[Path], typer.Option(help="A folder to play as one call, hearing each reply out.")
    ] = [],  # noqa: B006
    against: Annotated[str, typer.Option(help=f"Comma-separated: {ENTRANTS}.")] = "antiphon,pipecat",
    limit: Annotated[int | None, typer.Option(help="Clips from each folder.")] = None,
    out: Path = Path("bench/out/race"),
) -> None:
    clips = {folder: read_clips(folder)[:limit] for folder in (*conversation, *folders)}
    results: dict[str, dict[str, list[Result]]] = {}
    out.parent.mkdir(parents=True, exist_ok=True)
    for name in against.split(","):
        with entrant(name) as (url, processes):
            for folder, found in clips.items():
                door = DOORS.get(name, over_pcm)
                turns = asyncio.run(play(url, door, found, folder in conversation))
                results.setdefault(name, {})[folder.name] = turns
                print(name, folder.name, json.dumps(summary(turns)), flush=True)
            print(name, "all", json.dumps(summary([turn for turns in results[name].values() for turn in turns])))
            if processes:
                memory = sum(process.resident_gb for process in processes)
                print(name, f"resident {memory:.2f} GB, ready in {processes[-1].ready_s:.1f} s", flush=True)
        out.with_suffix(".json").write_text(json.dumps(results, default=asdict, indent=1))
    for folder, found in clips.items():
        labelled = [index for index, clip in enumerate(found) if clip.text]
        heard = {name: [runs[folder.name][index].transcript for index in labelled] for name, runs in results.items()}
        heard["stock Whisper"] = [stock_whisper(found[index].samples) for index in labelled]
        for name, texts in heard.items():
            if any(texts):
                print(
                    name,
                    folder.name,
                    f"word error rate {error_rate([found[i].text or '' for i in labelled], texts):.1f}%",
                )
    plot(results, out.with_suffix(".png"))


if __name__ == "__main__":
    typer.run(main)
