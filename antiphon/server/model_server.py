"""One Whisper for many workers and machines, so that their turns share its batches."""

import asyncio
import logging
import secrets
import signal
from dataclasses import asdict
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from antiphon.conversation.audio import RATE, from_pcm16, silence
from antiphon.errors import ClientError
from antiphon.models.hub import prepare
from antiphon.models.loading import asr_recipe, load_whisper
from antiphon.models.processor import Processor, due_in
from antiphon.models.protocols import ASR
from antiphon.models.whisper.ct2_engine import require_cuda
from antiphon.models.whisper.recogniser import LANGUAGES
from antiphon.server.doors.openai_common import error_body
from antiphon.server.doors.shapes import Shape, Text, parse, read_body, read_object
from antiphon.server.ports import listen
from antiphon.settings import AsrSettings, Settings

MOST_AUDIO_BYTES = 30 * RATE * 2
log = logging.getLogger(__name__)


class Asked(Shape):
    audio: Annotated[bytes, Field(max_length=MOST_AUDIO_BYTES)]
    languages: list[str] = Field(min_length=1)
    guess: Text = ""
    due_s: float = 0


def serve_whisper(settings: Settings, host: str, port: int) -> None:
    listen(host, port).close()
    if settings.asr.device == "cuda":
        require_cuda()
    prepare([asr_recipe(settings.asr)], settings.models_dir)
    app = create_model_app(load_whisper(settings, Processor()), settings.asr)
    log.info("Whisper is ready on %s port %d", host, port)
    uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, log_level="warning")).run([listen(host, port)])


def create_model_app(asr: ASR, settings: AsrSettings) -> FastAPI:
    app = FastAPI(openapi_url=None)

    def check_key(request: Request) -> None:
        if "origin" in request.headers:
            raise ClientError("forbidden_origin", "This server is not for browsers.", 403)
        key = settings.api_key and f"Bearer {settings.api_key.get_secret_value()}"
        if key and not secrets.compare_digest(key.encode(), request.headers.get("authorization", "").encode("latin-1")):
            raise ClientError("invalid_api_key", "Expected this server's asr.api_key.", 401)

    @app.exception_handler(ClientError)
    async def refuse(request: Request, error: ClientError) -> Response:
        return JSONResponse({"error": error_body(error)}, error.status)

    async def works() -> bool:
        try:
            await asr.transcribe(silence(RATE), settings.languages)
        except RuntimeError:
            return False
        return True

    @app.exception_handler(RuntimeError)
    async def fail(request: Request, error: RuntimeError) -> Response:
        log.error("Whisper failed: %s", error)
        if not await works():
            log.error("It fails on silence too. CUDA recovers only in a new process, so this one is stopping")
            signal.raise_signal(signal.SIGTERM)
        return JSONResponse({"error": {"message": f"Whisper failed: {error}"}}, 500)

    @app.get("/readyz")
    async def readiness() -> Response:
        due_in(1)
        return JSONResponse({"status": "ready"}) if await works() else JSONResponse({"status": "failing"}, 503)

    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        check_key(request)
        return JSONResponse({"object": "list", "data": [{"id": settings.model, "object": "model"}]})

    @app.post("/v1/transcribe")
    async def transcribe(request: Request) -> Response:
        check_key(request)
        asked = parse(Asked, read_object(await read_body(request, 2 * MOST_AUDIO_BYTES)))
        if len(asked.audio) % 2 or not LANGUAGES.issuperset(asked.languages):
            raise ClientError("invalid_value", "Expected whole 16-bit samples, and Whisper's language codes.")
        due_in(asked.due_s)
        hearing = asyncio.create_task(asr.transcribe(from_pcm16(asked.audio), asked.languages, asked.guess))
        leaving = asyncio.ensure_future(request.receive())  # a dropped draft closes its connection
        try:
            await asyncio.wait([hearing, leaving], return_when=asyncio.FIRST_COMPLETED)
            return JSONResponse(asdict(hearing.result())) if hearing.done() else Response(status_code=499)
        finally:
            hearing.cancel()
            leaving.cancel()

    return app
