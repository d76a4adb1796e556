"""What each door adds to the wait. The doors take each clip in turn, so a machine whose speed drifts favours none."""

import asyncio
import contextlib
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from bench import servers
from bench.doors import DOORS
from bench.race import play
from bench.recordings import read_clips


def main(
    folder: Path,
    doors: Annotated[str, typer.Option(help="Comma-separated. Each is compared with the first.")] = ",".join(DOORS),
    limit: int | None = None,
) -> None:
    waits: dict[str, list[float]] = {door: [] for door in doors.split(",")}
    with contextlib.ExitStack() as stack:
        # A server each, so that no door finds another's turn cached.
        urls = {door: stack.enter_context(servers.antiphon()).url for door in waits}
        for clip in read_clips(folder)[:limit]:
            for door, url in urls.items():
                [result] = asyncio.run(play(url, DOORS[door], [clip], one_call=False))
                waits[door].append(result.wait_ms or np.inf)
    first = next(iter(waits.values()))
    for door, found in waits.items():
        more = np.percentile(np.subtract(found, first), [25, 50, 75]).round()
        print(f"{door}: p50 {np.median(found):.0f} ms of {len(found)}; more on the same clip, by quartile: {more}")


if __name__ == "__main__":
    typer.run(main)
