"""A language model behind any OpenAI-compatible server."""

import json
import math
import re
from collections.abc import AsyncGenerator, Sequence
from dataclasses import asdict
from typing import Any

from openai import APIStatusError, AsyncOpenAI

from antiphon.conversation.history import Message
from antiphon.models.protocols import Tokens, ToolCall, ToolSpec
from antiphon.settings import Endpoint


class RemoteLLM:
    def __init__(self, endpoint: Endpoint, model: str) -> None:
        key = endpoint.api_key.get_secret_value() if endpoint.api_key else "unused"  # never the shell's OPENAI_API_KEY
        self._client = AsyncOpenAI(
            base_url=str(endpoint.base_url), api_key=key, timeout=endpoint.timeout_s, max_retries=1
        )
        self._model = model

    async def stream(self, messages: Sequence[Message], max_tokens: int, used: Tokens) -> AsyncGenerator[str, None]:
        # Leaving the block closes the connection, which is what makes a server abort a dropped draft.
        options = {"max_tokens": max_tokens, "stream": True, "stream_options": {"include_usage": True}}
        async with await self._create(messages, **options) as chunks:
            async for chunk in chunks:
                _count(chunk, used)
                if chunk.choices and chunk.choices[0].delta.content:
                    yield chunk.choices[0].delta.content

    async def warm(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> None:
        """The server's own prefix cache keeps earlier turns; asking ahead would bill a hosted one for every word."""

    async def completeness(self, messages: Sequence[Message]) -> float | None:
        return None

    async def choose(self, messages: Sequence[Message], options: Sequence[str]) -> list[float]:
        [choice] = (await self._create(messages, max_tokens=2, logprobs=True, top_logprobs=10)).choices
        if choice.logprobs and choice.logprobs.content:
            answers = [(top.token, math.exp(top.logprob)) for top in choice.logprobs.content[0].top_logprobs]
        else:
            answers = [(choice.message.content or "", 1.0)]
        odds = [
            1e-6 + sum(p for text, p in answers if text.strip(" .\n").lower() == option.lower()) for option in options
        ]
        return [p / sum(odds) for p in odds]

    async def call_tools(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], required: bool, used: Tokens
    ) -> list[ToolCall]:
        named = {re.sub(r"[^\w-]", "_", tool.name): tool for tool in tools}  # most servers refuse other characters
        offered = [{"type": "function", "function": asdict(tool) | {"name": name}} for name, tool in named.items()]
        completion = await self._create(messages, tools=offered, tool_choice="required" if required else "auto")
        _count(completion, used)
        [choice] = completion.choices
        if not choice.message.tool_calls and not choice.message.content:
            raise ValueError("the model server answered with nothing")
        return [
            ToolCall(named[call.function.name].name, json.loads(call.function.arguments or "{}"))
            for call in choice.message.tool_calls or []
        ]

    async def _create(self, messages: Sequence[Message], **options: Any) -> Any:
        plain: Any = [{"role": message.role, "content": _content(message)} for message in messages]
        try:
            return await self._client.chat.completions.create(
                model=self._model, messages=plain, temperature=0, **options
            )
        except APIStatusError as error:  # a server may quote the prompt back, and the log holds no speech
            reason = re.split(r"\b(?:input|content|messages|prompt)\\?['\"]", error.message)[0][:300]
            raise RuntimeError(f"the model server refused: {reason}") from None


def _content(message: Message) -> Any:
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in message.pictures]
    return [*pictures, {"type": "text", "text": message.text}] if pictures else message.text


def _count(completion: Any, used: Tokens) -> None:
    if completion.usage:
        used.input += completion.usage.prompt_tokens
        used.output += completion.usage.completion_tokens
