"""Pipecat with its default turn-taking, on Antiphon's models and prompt, speaking the audio part of /v1/pcm."""

import sys
import tempfile
from datetime import datetime
from functools import cache
from pathlib import Path

import antiphon.models  # noqa: F401  (silences the libraries' telemetry, so it comes before them)

# isort: split
import typer
import uvicorn
from fastapi import FastAPI, WebSocket
from loguru import logger
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames.frames import Frame, InputAudioRawFrame, OutputAudioRawFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.serializers.base_serializer import FrameSerializer
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.piper import tts
from pipecat.services.whisper import stt
from pipecat.transports.websocket.fastapi import FastAPIWebsocketParams, FastAPIWebsocketTransport
from pipecat.workers.runner import WorkerRunner

from antiphon.conversation.audio import RATE
from antiphon.models.loading import recipes
from antiphon.server import assistant
from antiphon.server.call.talker import system_prompt
from antiphon.settings import Settings
from bench.accuracy import stock_whisper_folder

# Pipecat loads these for every call. Sharing them spares its first turns the cost of a cold model.
stt.WhisperModel = cache(stt.WhisperModel)
tts.PiperVoice.load = cache(tts.PiperVoice.load)


class RawAudio(FrameSerializer):
    async def serialize(self, frame: Frame) -> bytes | None:
        return frame.audio if isinstance(frame, OutputAudioRawFrame) else None

    async def deserialize(self, data: str | bytes) -> Frame:
        return InputAudioRawFrame(data, RATE, 1)


def main(llm_url: str, port: int = 8002) -> None:
    logger.remove()
    logger.add(sys.stderr, level="ERROR")
    settings, voices = Settings(), tempfile.TemporaryDirectory()
    [voice] = settings.tts.voices
    folder = recipes(settings)[voice].target(settings.models_dir)
    Path(voices.name, f"{voice}.onnx").symlink_to(folder / "voice.onnx")
    Path(voices.name, f"{voice}.onnx.json").symlink_to(folder / "voice.json")
    whisper = stt.WhisperSTTService.Settings(model=str(stock_whisper_folder()))
    system = system_prompt(assistant.agent.instructions, datetime.now().astimezone())
    app = FastAPI()
    app.get("/readyz")(lambda: {})

    @app.websocket("/v1/pcm")
    async def call(socket: WebSocket) -> None:
        await socket.accept()
        params = FastAPIWebsocketParams(audio_in_enabled=True, audio_out_enabled=True, serializer=RawAudio())
        transport = FastAPIWebsocketTransport(socket, params)
        user, agent = LLMContextAggregatorPair(
            LLMContext([{"role": "system", "content": system}]),
            user_params=LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer()),
        )
        stages = [
            transport.input(),
            stt.WhisperSTTService(device="cpu", compute_type="int8", settings=whisper),
            user,
            OpenAILLMService(api_key="unused", base_url=f"{llm_url}/v1"),
            tts.PiperTTSService(download_dir=Path(voices.name), settings=tts.PiperTTSService.Settings(voice=voice)),
            transport.output(),
            agent,
        ]
        rates = PipelineParams(audio_in_sample_rate=RATE, audio_out_sample_rate=RATE)
        worker = PipelineWorker(Pipeline(stages), params=rates)

        @worker.event_handler("on_pipeline_started")
        async def started(*_: object) -> None:
            await socket.send_json({"type": "ready"})

        @transport.event_handler("on_client_disconnected")
        async def left(*_: object) -> None:
            await worker.cancel()

        runner = WorkerRunner(handle_sigint=False)
        await runner.add_workers(worker)
        await runner.run()

    uvicorn.run(app, port=port, log_level="warning")


if __name__ == "__main__":
    typer.run(main)
