"""The real server with stand-in models, noting how late each 32 ms frame reaches the floor."""

import array
import asyncio
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from antiphon import Agent
from antiphon.conversation.audio import RATE
from antiphon.server.call.session import Session
from antiphon.server.serving import Server
from antiphon.settings import Settings
from antiphon.testing.caller import PACKET
from tests.fakes import AnyWords, fake_models


def main(folder: Path, port: int = 8000) -> None:
    step, close = Session._step, Session.close
    frames: dict[Session, array.array] = {}

    def timed_step(session: Session, frame) -> None:
        """Against the caller's own beat, so a caller that sends late counts too."""
        sent_s = math.ceil(session.ears.position / PACKET) * PACKET / RATE
        frames.setdefault(session, array.array("d")).extend((at := time.monotonic(), at - sent_s))
        step(session, frame)

    def noted_close(session: Session, *arguments) -> None:
        if session in frames:
            noted = np.array(frames.pop(session)).reshape(-1, 2)
            noted[:, 1] -= noted[:, 1].min()  # its earliest frame was on time
            with (folder / "late").open("ab") as log:
                noted.tofile(log)
        close(session, *arguments)

    Session._step, Session.close = timed_step, noted_close
    models = replace(fake_models(), asr=AnyWords())
    models.talker.replies = {"open": "We open at nine in the morning, and stay open until five in the afternoon."}
    settings = Settings(port=port, data_dir=folder, max_calls=1000, webrtc={"addresses": ["127.0.0.1"]})
    Server(settings, {"default": Agent()}).start(lambda: asyncio.sleep(0, models))


if __name__ == "__main__":
    typer.run(main)
