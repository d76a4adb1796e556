"""Antiphon's embedded engine behind an OpenAI-compatible route, for Pipecat to use.

That gives both sides the same weights, the same kernels and the same prefix cache.
"""

import json
from collections.abc import AsyncIterator
from typing import Any

import typer
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from antiphon.conversation.history import Message
from antiphon.models.embedded.engine import EmbeddedLLM
from antiphon.models.hub import prepare
from antiphon.models.loading import recipes
from antiphon.models.processor import Processor, due_in
from antiphon.models.protocols import Tokens
from antiphon.settings import Settings


def main(port: int = 8001) -> None:
    settings = Settings()
    recipe = recipes(settings)["talker"]
    prepare([recipe], settings.models_dir)
    llm = EmbeddedLLM(recipe.target(settings.models_dir), Processor(), settings.talker.cache_tokens)
    app = FastAPI()
    app.get("/readyz")(lambda: {})

    @app.post("/v1/chat/completions")
    async def complete(request: dict[str, Any]) -> StreamingResponse:
        async def chunks() -> AsyncIterator[str]:
            due_in(0)
            messages = [Message(message["role"], message["content"]) for message in request["messages"]]
            async for text in llm.stream(messages, settings.talker.reply_tokens, Tokens()):
                chunk = {"id": "reply", "object": "chat.completion.chunk", "created": 0, "model": request["model"]}
                yield f"data: {json.dumps(chunk | {'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n"
            yield "data: [DONE]\n\n"

        return StreamingResponse(chunks(), media_type="text/event-stream")

    uvicorn.run(app, port=port, log_level="warning")


if __name__ == "__main__":
    typer.run(main)
