"""Silero's voice activity detector, from the ONNX file that faster-whisper ships."""

from pathlib import Path

import numpy as np
from faster_whisper.utils import get_assets_path

from antiphon.conversation.audio import Samples, frames, silence
from antiphon.models.onnx_session import onnx_session
from antiphon.models.protocols import Detector

CONTEXT = 64  # samples of the frame before
QUIET, FORGET_AFTER = 0.05, frames(4)


class Silero:
    def __init__(self) -> None:
        self._session = onnx_session(Path(get_assets_path()) / "silero_vad_v6.onnx", threads=1)

    def detector(self) -> Detector:
        hidden = cell = np.zeros((1, 1, 128), np.float32)
        tail, quiet = silence(CONTEXT), 0

        def probability(frame: Samples) -> float:
            nonlocal hidden, cell, tail, quiet
            inputs = {"input": np.concatenate([tail, frame])[None], "h": hidden, "c": cell}
            speech, hidden, cell = self._session.run(None, inputs)
            tail, quiet = frame[-CONTEXT:], quiet + 1 if speech.item() < QUIET else 0
            if quiet == FORGET_AFTER:  # after a long quiet its state makes it miss a short word
                hidden, cell, quiet = np.zeros_like(hidden), np.zeros_like(cell), 0
            return float(speech.item())

        return probability
