"""A language model behind any OpenAI-compatible server."""

import contextlib
import json
import math
import re
from collections.abc import AsyncGenerator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from antiphon.conversation.history import Message
from antiphon.models.protocols import Tokens, ToolCall, ToolSpec, Unavailable
from antiphon.models.remote.upstream import Refused, Server, Upstream
from antiphon.settings import LlmEndpoint

MOST_CALL_TOKENS = 4096  # with room to think first. A small model can otherwise go on until its context is full
_ENDING = re.compile(r"[.?!]\s*|<\|?/?[\w|]+>")  # a full stop, or the token that ends a message


class RemoteLLM:
    def __init__(self, endpoint: LlmEndpoint, model: str, setting: str = "talker") -> None:
        self._kind, self._extra = endpoint.server, endpoint.extra_body
        probe = partial(self._create, messages=[Message("user", "Hello")], max_tokens=1)
        self.upstream = Upstream(setting, endpoint, model, probe)

    async def stream(self, messages: Sequence[Message], max_tokens: int, used: Tokens) -> AsyncGenerator[str]:
        async def begin(server: Server) -> tuple[Server, Any, str]:
            """A server that accepts a request and then stalls is passed over too."""
            usage = {"include_usage": True}
            response = await self._create(server, messages, max_tokens=max_tokens, stream=True, stream_options=usage)
            chunks = await connections.enter_async_context(response)
            texts = await connections.enter_async_context(contextlib.aclosing(_texts(chunks, used)))
            return server, texts, await anext(texts, "")

        # Leaving the block closes the connection, which is what makes a server abort a dropped draft.
        async with contextlib.AsyncExitStack() as connections:
            server, texts, text = await self.upstream.ask(begin)
            while text:
                yield text
                with self.upstream.blamed(server):
                    text = await anext(texts, "")

    async def warm(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), keep: bool = False) -> None:
        if self._kind != "other" and self.upstream.healthy:  # a hosted server would bill for every word of this
            with contextlib.suppress(Refused, Unavailable):
                await self._ask(messages, max_tokens=1, **{"tools": _offered(tools)} if tools else {})

    async def completeness(self, messages: Sequence[Message]) -> float | None:
        if self._kind != "vllm" or not self.upstream.healthy:  # no other server continues a user's message
            return None
        unfinished = [*messages[:-1], Message("user", messages[-1].text.rstrip(".?!,…-– "))]
        extra = {"continue_final_message": True, "add_generation_prompt": False}
        try:
            completion = await self._ask(unfinished, extra=extra, max_tokens=1, logprobs=True, top_logprobs=20)
        except Refused, Unavailable:
            return None
        odds = _next_tokens(completion.choices[0])
        return sum(p for text, p in odds if _ENDING.fullmatch(text)) if odds else None

    async def choose(self, messages: Sequence[Message], options: Sequence[str]) -> list[float]:
        [choice] = (await self._ask(messages, max_tokens=2, logprobs=True, top_logprobs=10)).choices
        answers = _next_tokens(choice) or [(choice.message.content or "", 1.0)]
        odds = [
            1e-6 + sum(p for text, p in answers if text.strip(" .\n").lower() == option.lower()) for option in options
        ]
        return [p / sum(odds) for p in odds]

    async def call_tools(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], required: bool, used: Tokens
    ) -> list[ToolCall]:
        choosing = "required" if required else "auto"
        completion = await self._ask(messages, tools=_offered(tools), tool_choice=choosing, max_tokens=MOST_CALL_TOKENS)
        _count(completion, used)
        [choice], names = completion.choices, {_plain_name(tool): tool.name for tool in tools}
        if choice.finish_reason == "length":
            raise ValueError(f"the model's tool calls ran past {MOST_CALL_TOKENS} tokens")
        if not choice.message.tool_calls and not choice.message.content:
            raise ValueError("the model server answered with nothing")
        return [
            ToolCall(names[call.function.name], json.loads(call.function.arguments or "{}"))
            for call in choice.message.tool_calls or []
        ]

    async def _ask(self, messages: Sequence[Message], **options: Any) -> Any:
        return await self.upstream.ask(partial(self._create, messages=messages, **options))

    async def _create(
        self, server: Server, messages: Sequence[Message], extra: dict[str, Any] | None = None, **options: Any
    ) -> Any:
        plain: Any = [{"role": message.role, "content": _content(message)} for message in messages]
        return await server.client.chat.completions.create(
            model=server.model, messages=plain, temperature=0, extra_body=self._extra | (extra or {}), **options
        )


async def _texts(chunks: Any, used: Tokens) -> AsyncGenerator[str]:
    """A model's reasoning comes in a field of its own, and is never spoken."""
    async for chunk in chunks:
        _count(chunk, used)
        if chunk.choices and chunk.choices[0].delta.content:
            yield chunk.choices[0].delta.content


def _next_tokens(choice: Any) -> list[tuple[str, float]]:
    positions = choice.logprobs and choice.logprobs.content
    return [(top.token, math.exp(top.logprob)) for top in positions[0].top_logprobs] if positions else []


def _plain_name(tool: ToolSpec) -> str:
    return re.sub(r"[^\w-]", "_", tool.name)  # most servers refuse other characters


def _offered(tools: Sequence[ToolSpec]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": asdict(tool) | {"name": _plain_name(tool)}} for tool in tools]


def _content(message: Message) -> Any:
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in message.pictures]
    return [*pictures, {"type": "text", "text": message.text}] if pictures else message.text


def _count(completion: Any, used: Tokens) -> None:
    if completion.usage:
        used.input += completion.usage.prompt_tokens
        used.output += completion.usage.completion_tokens
