"""Sentence embeddings: a few milliseconds to tell whether a turn is anywhere near a tool."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from antiphon.models.onnx_session import onnx_session
from antiphon.models.processor import Processor
from antiphon.models.protocols import Vectors

FILES = ("tokenizer.json", "onnx/model_quantized.onnx")


def convert(source: Path, target: Path, advance: Callable[[float], None]) -> None:
    for name in FILES:
        shutil.copyfile(source / name, target / Path(name).name)


class MiniLM:
    def __init__(self, folder: Path, processor: Processor) -> None:
        self._session = onnx_session(folder / "model_quantized.onnx", threads=1)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(128)
        self._processor = processor

    async def embed(self, texts: Sequence[str]) -> Vectors:
        return await self._processor.run(lambda: np.stack([self._vector(text) for text in texts]))

    def _vector(self, text: str) -> Vectors:
        ids = np.array([self._tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean: Vectors = self._session.run(None, inputs)[0][0].mean(0)
        return mean / np.float32(np.linalg.norm(mean))
