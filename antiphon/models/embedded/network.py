"""Runs the converted graph: tokens in, the next token's logits out, computing only what is not cached."""

import contextlib
import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from antiphon.models.embedded.prefix_cache import BLOCK, PrefixCache
from antiphon.models.graphs import compiled

Logits = NDArray[np.float32]
TIMED_FROM = 16  # tokens: a shorter pass is mostly the reading of the weights


def attention_shape(config: dict[str, Any]) -> tuple[int, int, int]:
    """Query heads, key heads, and the width of one."""
    heads = config["num_attention_heads"]
    return heads, config["num_key_value_heads"], config.get("head_dim") or config["hidden_size"] // heads


class Network:
    def __init__(self, model: ov.Model, config: dict[str, Any], cache_tokens: int) -> None:
        _, heads, width = attention_shape(config)
        for node in model.get_ops():
            if node.get_type_name() == "PagedAttentionExtension":  # saving a graph drops these
                for part in "kv":
                    node.get_rt_info()[f"{part}_head_size"] = width
                    node.get_rt_info()[f"num_{part}_heads"] = heads
        graph = compiled(model)
        self._request = graph.create_infer_request()
        self._pages = []
        blocks = cache_tokens // BLOCK
        for port in graph.inputs:
            if "_cache." in port.any_name:
                shape = [blocks, *(size.get_length() for size in list(port.partial_shape)[1:])]
                pages = np.zeros(shape, port.element_type.to_dtype())  # resident only once written
                self._request.set_tensor(port, ov.Tensor(pages, shared_memory=True))
                self._pages.append(pages)
        self._cache = PrefixCache(blocks, self._copy)
        self.tokens_per_s = 0.0  # in the last long pass

    def advance(self, tokens: Sequence[int], most: int, fresh: int = 1) -> Logits | None:
        """Compute about `most` more tokens. On reaching the end, return what follows each of the last `fresh`."""
        span = self._cache.extend(tokens, most, fresh)
        count = span.end - span.start
        done = span.end == len(tokens)
        inputs = {
            "tokens": tokens[span.start : span.end],
            "positions": range(span.start, span.end),
            "wanted": range(count - (fresh if done else 1), count),
            "past_lens": [span.start],
            "subsequence_begins": [0, count],
            "block_indices": span.blocks,
            "block_indices_begins": [0, len(span.blocks)],
            "max_context_len": span.end,
        }
        began = time.monotonic()
        try:
            self._request.infer({name: np.array(value, np.int32) for name, value in inputs.items()}, share_outputs=True)
        except RuntimeError:
            self._cache.clear()  # it lists tokens that were never written
            raise
        if count >= TIMED_FROM:
            self.tokens_per_s = count / (time.monotonic() - began)
        return self.output(0)[:, 0] if done else None

    def checked(self, tokens: Sequence[int], guess: Sequence[int], most: int) -> Logits | None:
        """What follows the tokens, and each token of the guess for as long as the model would have chosen it."""
        guessed = [*tokens, *guess[: -len(tokens) % BLOCK]]
        if (rows := self.advance(guessed, most, fresh=len(guessed) - len(tokens) + 1)) is None:
            return None
        right = next((at for at, row in enumerate(rows[:-1]) if row.argmax() != guess[at]), len(rows) - 1)
        self._cache.retract(guessed, len(rows) - 1 - right)
        return rows[: right + 1]

    def holds(self, tokens: Sequence[int]) -> bool:
        return self._cache.holds(tokens)

    def save(self, tokens: Sequence[int], folder: Path) -> None:
        """Write a cached prompt's whole blocks, for `restore` at a later start. The folder may be read-only."""
        if self.holds(_whole_blocks(tokens)):
            blocks = self._blocks_of(tokens)
            with contextlib.suppress(OSError):
                np.savez(_saved(tokens, folder), *(pages[blocks] for pages in self._pages))

    def restore(self, tokens: Sequence[int], folder: Path) -> bool:
        try:
            with np.load(_saved(tokens, folder)) as file:
                saved = list(file.values())
        except OSError, EOFError, ValueError, BadZipFile:  # never saved, or only in part
            return False
        blocks = self._blocks_of(tokens)
        for pages, kept in zip(self._pages, saved, strict=True):
            pages[blocks] = kept
        return True

    def output(self, index: int) -> NDArray[np.float32]:
        return np.array(self._request.get_output_tensor(index).data)

    def _blocks_of(self, tokens: Sequence[int]) -> list[int]:
        return self._cache.extend(whole := _whole_blocks(tokens), len(whole), fresh=0).blocks

    def _copy(self, source: int, target: int) -> None:
        for pages in self._pages:
            pages[target] = pages[source]


def _whole_blocks(tokens: Sequence[int]) -> Sequence[int]:
    return tokens[: len(tokens) // BLOCK * BLOCK]


def _saved(tokens: Sequence[int], folder: Path) -> Path:
    """How a page is laid out depends on the runtime and on what the processor can do."""
    layout = (
        ov.get_version(),
        [ov.Core().get_property("CPU", f) for f in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")],
    )
    return folder / f"prompt-{hashlib.sha256(repr((tokens, layout)).encode()).hexdigest()[:16]}.npz"
