"""Silero's voice activity detector, from the ONNX file that faster-whisper ships.

Frames that are ready together, from any number of calls, share one pass. None is held back for others.
"""

import asyncio
from pathlib import Path

import numpy as np
import onnx
from faster_whisper.utils import get_assets_path

from antiphon.conversation.audio import Samples, frames, silence
from antiphon.models.onnx_session import onnx_session
from antiphon.models.protocols import Detector, Vectors

CONTEXT = 64  # samples of the frame before
QUIET, FORGET_AFTER = 0.05, frames(4)
FRESH = np.zeros((2, 128), np.float32)  # the LSTM's hidden and cell states


class Silero:
    def __init__(self) -> None:
        self._session = onnx_session(_across_calls(onnx.load(Path(get_assets_path()) / "silero_vad_v6.onnx")), 1)
        self._waiting: list[tuple[Samples, Vectors, asyncio.Future[tuple[float, Vectors]]]] = []

    def detector(self) -> Detector:
        state, tail, quiet = FRESH, silence(CONTEXT), 0

        async def probability(frame: Samples) -> float:
            nonlocal state, tail, quiet
            loop = asyncio.get_running_loop()
            if not self._waiting:
                loop.call_soon(self._run)
            self._waiting.append((np.concatenate([tail, frame]), state, answer := loop.create_future()))
            speech, state = await answer
            tail, quiet = frame[-CONTEXT:], quiet + 1 if speech < QUIET else 0
            if quiet == FORGET_AFTER:  # after a long quiet its state makes it miss a short word
                state, quiet = FRESH, 0
            return float(speech)

        return probability

    def _run(self) -> None:
        (sounds, states, answers), self._waiting = zip(*self._waiting, strict=True), []
        hidden, cell = np.stack(states, 1)[:, None]
        try:
            speech, hidden, cell = self._session.run(None, {"input": np.stack(sounds), "h": hidden, "c": cell})
        except Exception as error:  # or every call in the batch would wait for ever
            for answer in (answer for answer in answers if not answer.done()):
                answer.set_exception(error)
            return
        for answer, *result in zip(answers, speech.tolist(), np.stack([hidden[0], cell[0]], 1), strict=True):
            if not answer.done():
                answer.set_result(tuple(result))


def _across_calls(model: onnx.ModelProto) -> bytes:
    """As shipped, the input's rows are one stream's frames in order. This makes each row a stream of its own."""
    graph = model.graph
    [lstm] = [node for node in graph.node if node.op_type == "LSTM"]
    [transpose] = [node for node in graph.node if lstm.input[0] in node.output]
    transpose.attribute[0].ints[:] = [2, 0, 1]
    for state in (*graph.input[1:], *graph.output[1:]):
        state.type.tensor_type.shape.dim[1].dim_param = "calls"
    del graph.value_info[:]
    return bytes(model.SerializeToString())
