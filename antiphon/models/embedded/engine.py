"""Generates text one processor step at a time, so that more urgent work gets in between tokens."""

import json
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from tokenizers.decoders import DecodeStream

from antiphon.conversation.history import Message
from antiphon.models.embedded import tool_format
from antiphon.models.embedded.chat_format import ChatFormat
from antiphon.models.embedded.guesser import Guesser
from antiphon.models.embedded.network import Logits, Network
from antiphon.models.graphs import log_softmax, read
from antiphon.models.processor import Processor, urgent
from antiphon.models.protocols import Tokens, ToolCall, ToolSpec

# Tokens per step. A step cannot be interrupted, so work that nobody waits for takes small ones.
URGENT_STEP, IDLE_STEP = 64, 16
LONGEST_STEP_S = 0.8  # which shortens an urgent step on a slow processor
MOST_GUESSED, GUESS_S = 4, 0.045  # a wrong guess may waste about this long
WARM_LENGTHS = 3
MOST_CALL_TOKENS = 400
ENDINGS = (".", "?", "!")
NOTE_MARKS = ("[", "(")


class EmbeddedLLM:
    def __init__(self, folder: Path, processor: Processor, cache_tokens: int) -> None:
        self._folder, self._format = folder, ChatFormat(folder)
        config = json.loads((folder / "config.json").read_bytes())
        model, release_file = read(folder / "model.xml")
        self._network = Network(model, config, cache_tokens)
        for length in range(1, WARM_LENGTHS):  # kernels are compiled for each new length
            self._network.advance([length] * length, length)
            release_file()
        self._processor, self._guesser = processor, Guesser()
        self._vocabulary = LLTokenizer(str(folder / "tokenizer.json"), config["vocab_size"], self._format.end)
        self._latest: tuple[list[int], Logits] = ([], np.zeros((0, 0), np.float32))

    async def stream(self, messages: Sequence[Message], max_tokens: int, used: Tokens) -> AsyncGenerator[str]:
        tokens = self._format.prompt(messages)
        used.input += len(tokens)
        text = DecodeStream(skip_special_tokens=True)
        rows: list[Logits] = []
        for count in range(max_tokens):
            rows = rows or await self._next_rows(tokens)
            token = int((row := rows.pop(0)).argmax())
            if not count and self._format.tokenizer.decode([token]).lstrip().startswith(NOTE_MARKS):
                token, rows = self._plain_start(row), []
            if token == self._format.end:
                return
            tokens.append(token)
            self._guesser.learn(tokens)
            used.output += 1
            yield text.step(self._format.tokenizer, token) or ""

    async def choose(self, messages: Sequence[Message], options: Sequence[str]) -> list[float]:
        logits = (await self._logits(self._format.prompt(messages)))[-1]
        odds: list[float] = np.exp(log_softmax(logits[[self._format.encode(option)[0] for option in options]])).tolist()
        return odds

    async def call_tools(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], required: bool, used: Tokens
    ) -> list[ToolCall]:
        prompt = self._format.prompt(tool_format.with_tools(messages, tools))
        matcher = await self._processor.run(lambda: LLMatcher(self._vocabulary, tool_format.grammar(tools, required)))
        tokens: list[int] = []
        while len(tokens) < MOST_CALL_TOKENS:
            # What the grammar leaves no choice about is fed in one pass.
            tokens += (forced := matcher.compute_ff_tokens())
            matcher.consume_tokens(forced)
            if matcher.is_error():
                raise ValueError(f"a tool's schema cannot be followed: {matcher.get_error()}")
            calls = tool_format.whole_calls(self._format.tokenizer.decode(tokens, skip_special_tokens=False))
            if matcher.is_accepting() or (calls and calls[-1] in calls[:-1]):  # it would only go on repeating itself
                used.input += len(prompt)
                used.output += len(tokens)
                return calls
            logits = (await self._logits(prompt + tokens))[-1]
            allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)] > 0
            tokens.append(int(np.where(allowed, logits, -np.inf).argmax()))
            matcher.consume_token(tokens[-1])
        raise ValueError(f"the model's tool calls ran past {MOST_CALL_TOKENS} tokens")

    async def warm(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), keep: bool = False) -> None:
        tokens = self._format.prompt(tool_format.with_tools(messages, tools) if tools else messages, unfinished=True)
        if await self._processor.run(lambda: self._network.holds(tokens)):
            return
        restored = keep and await self._processor.run(lambda: self._network.restore(tokens, self._folder))
        await self._logits(tokens)
        if keep and not restored:
            await self._processor.run(lambda: self._network.save(tokens, self._folder))

    async def completeness(self, messages: Sequence[Message]) -> float | None:
        # Read off the same pass that yields the reply's first token, so it costs next to nothing.
        last = Message("user", messages[-1].text.rstrip(".?!,…-– "))
        words = self._format.prompt([*messages[:-1], last], unfinished=True)
        tokens = self._format.prompt(messages)
        after_last_word = (await self._logits(tokens, fresh=len(tokens) - len(words) + 1))[0]
        endings = [self._format.end, *(self._format.encode(ending)[0] for ending in ENDINGS)]
        return float(np.exp(log_softmax(after_last_word)[endings]).sum())

    def _plain_start(self, logits: Logits) -> int:
        """A small model that once writes a note in place of a reply goes on doing so."""
        likeliest = map(int, np.argsort(-logits))
        return next(token for token in likeliest if self._format.tokenizer.decode([token]).strip()[:1].isalnum())

    async def _next_rows(self, tokens: list[int]) -> list[Logits]:
        """The logits for one or more of the tokens to come, if each is chosen greedily."""
        if self._latest[0] == tokens:
            return [self._latest[1][-1]]
        tokens, guess = list(tokens), self._guesser.guess(tokens, self._tokens_in(GUESS_S, 1, MOST_GUESSED))
        return list(await self._in_steps(lambda step: self._network.checked(tokens, guess, step)))

    async def _in_steps(self, advance: Callable[[int], Logits | None]) -> Logits:
        while (logits := await self._processor.run(partial(advance, self._step()))) is None:
            pass
        return logits

    def _step(self) -> int:
        return self._tokens_in(LONGEST_STEP_S, IDLE_STEP, URGENT_STEP) if urgent() else IDLE_STEP

    def _tokens_in(self, seconds: float, fewest: int, most: int) -> int:
        return min(max(round(seconds * self._network.tokens_per_s), fewest), most)

    async def _logits(self, tokens: list[int], fresh: int = 1) -> Logits:
        if self._latest[0] == tokens and len(self._latest[1]) >= fresh:
            return self._latest[1][-fresh:]
        tokens = list(tokens)
        logits = await self._in_steps(lambda step: self._network.advance(tokens, step, fresh))
        self._latest = (tokens, logits)
        return logits
