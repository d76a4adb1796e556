"""What each door adds to the wait. The doors take each clip in turn, so a machine whose speed drifts favours none."""

import asyncio
import contextlib
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from antiphon.testing.clips import VOICES, Clip, spoken
from bench import servers
from bench.browser import wait_in_browser
from bench.doors import DOORS
from bench.race import take_turn
from bench.recordings import read_clips
from bench.telephone import over_sip

EVERY_DOOR = ",".join([*DOORS, "sip", "chromium"])


async def wait_ms(door: str, url: str, sip_port: int, clip: Clip) -> float:
    await asyncio.sleep(1)  # for the last door's work to end
    if door == "chromium":
        return await wait_in_browser(url, clip)
    async with over_sip(sip_port) if door == "sip" else DOORS[door](url) as caller:
        return (await take_turn(caller, clip, hear_out=False)).wait_ms or np.inf


def main(
    folders: list[Path],
    doors: Annotated[str, typer.Option(help="Each is compared with the first.")] = EVERY_DOOR,
    limit: Annotated[int | None, typer.Option(help="Clips from each folder.")] = None,
) -> None:
    sip_port = servers.free_port()
    with contextlib.ExitStack() as stack:
        urls = {}
        for door in doors.split(","):  # a server each, so that no door finds another's turn cached
            urls[door] = stack.enter_context(servers.antiphon(*["--sip-port", str(sip_port)] * (door == "sip"))).url
        rows = {folder.name: read_clips(folder)[:limit] for folder in folders}
        rows["a request for a tool"] = [spoken(f"Set a timer for {n} minutes.", VOICES[3]) for n in range(2, 12)][
            :limit
        ]
        for row, clips in rows.items():
            waits = np.array([[asyncio.run(wait_ms(*to, sip_port, clip)) for to in urls.items()] for clip in clips])
            for door, found in zip(urls, waits.T, strict=True):
                more = np.percentile(found - waits[:, 0], [25, 50, 75]).round()
                print(f"{row}, {door}: p50 {np.median(found):.0f} ms; more on the same clip, by quartile: {more}")


if __name__ == "__main__":
    typer.run(main)
