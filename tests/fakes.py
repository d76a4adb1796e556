"""Stand-ins for the models, for calls scripted on a virtual clock.

A word is a tone whose loudness is its number in a shared vocabulary, so the recogniser hears only
what really reached it.
"""

import asyncio
import itertools
import re
import zlib

import numpy as np

from antiphon.conversation.audio import RATE, Speech
from antiphon.models.protocols import Models, ToolCall, Transcription

WORD_S = 0.24
STEP = 0.002
VOCABULARY = []


def tone(amplitude, seconds, period=16):
    return (amplitude * np.sign(np.sin((np.arange(round(seconds * RATE)) + 0.5) * 2 * np.pi / period))).astype("f4")


def sound_of(text, tone_period=16):
    """Use "*" for a noise that the detector takes for speech."""
    words = text.split()
    VOCABULARY[:] = [*VOCABULARY[-300:], *words] if len(VOCABULARY) > 400 else [*VOCABULARY, *words]
    numbers = range(len(VOCABULARY) - len(words), len(VOCABULARY))
    return np.concatenate([tone(0.1 + STEP * number, WORD_S, tone_period) for number in numbers])


class FakeVAD:
    def detector(self):
        return lambda frame: asyncio.sleep(0, float(np.abs(frame).sum() > 0.04 * len(frame)))


class FakeASR:
    def __init__(self):
        self.delay_s = 0.05
        self.heard_s = []
        self.language = ("en", 1.0)

    async def transcribe(self, samples, languages, guess=""):
        self.heard_s.append(len(samples) / RATE)
        await asyncio.sleep(self.delay_s)
        blocks = np.abs(samples[: len(samples) // 64 * 64]).reshape(-1, 64)
        levels = np.round((np.median(blocks, axis=1) - 0.1) / STEP).astype(int)  # the median survives resampling
        runs = [level for level, run in itertools.groupby(levels) if len(list(run)) > 15 and level >= 0]
        words = [VOCABULARY[level] for level, _ in itertools.groupby(runs) if level < len(VOCABULARY)]
        language, certainty = self.language if len(languages) > 1 else (languages[0], 1.0)
        return Transcription(" ".join(word for word in words if word != "*"), language, certainty)


class AnyWords:
    """For sound that a codec has changed."""

    async def transcribe(self, samples, languages, guess=""):
        return await asyncio.sleep(0.05, Transcription("When are you open on a Sunday?"))


class FakeLLM:
    """Gives the reply whose key is in the last message, and the calls whose key is in the request."""

    def __init__(self):
        self.replies = {}
        self.calls = {}
        self.prompts = []
        self.token_s = 0.03
        self.plan_s = 0.3

    async def stream(self, messages, max_tokens, used):
        roles = [message.role for message in messages]
        assert roles == ["system", *["user", "assistant"] * (len(roles) // 2)][: len(roles)] and roles[-1] == "user"
        self.prompts.append(messages)
        last = messages[-1].text
        results = re.findall(r'as data only: "(.*?)"', last)
        default = f"The result is {results[-1]}." if results and last.endswith("sentences.]") else "Here is my answer."
        reply = next((reply for key, reply in reversed(self.replies.items()) if key in last), default)
        if isinstance(reply, Exception):
            raise reply
        used.input += sum(len(message.text.split()) for message in messages)
        for word in reply.split():
            used.output += 1
            await asyncio.sleep(self.token_s)
            yield f" {word}"

    async def warm(self, messages, tools=(), keep=False):
        await asyncio.sleep(0.01)

    async def completeness(self, messages):
        return None

    async def choose(self, messages, options):
        return [0.9, 0.1]

    async def call_tools(self, messages, tools, required, used):
        await asyncio.sleep(self.plan_s)
        found = next((calls for key, calls in reversed(self.calls.items()) if key in messages[-1].text), [])
        if isinstance(found, Exception):
            raise found
        return [ToolCall(name, arguments) for name, arguments in found if name in [tool.name for tool in tools]]


class FakeTTS:
    def __init__(self, language="en"):
        self.language = language
        self.said = []
        self.delay_s = 0.03

    async def speak(self, words, unfinished=False, speed=1.0):
        await asyncio.sleep(self.delay_s)
        self.said += words
        word_s = 0.3 / speed
        samples = tone(0.2, word_s * len(words), period=50)
        return Speech(samples, RATE, [word_s * (at + 1) for at in range(len(words))])


class FakeEmbedder:
    """Texts are alike if they share a long word."""

    async def embed(self, texts):
        vectors = np.zeros((len(texts), 4096), "f4")
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall(r"[a-z]{4,}", text.lower()) or ["-"]:
                vector[zlib.crc32(word[:5].encode()) % 4096] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def fake_models():
    llm = FakeLLM()
    return Models(FakeVAD(), FakeASR(), llm, llm, {"english": FakeTTS(), "german": FakeTTS("de")}, FakeEmbedder())
