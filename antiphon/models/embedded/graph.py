"""Converts a Hugging Face Llama checkpoint to an OpenVINO graph with paged attention.

Feed-forward weights, three quarters of the model, take 4 bits and the rest 8. Before rounding, each
input channel is scaled by how active it is on a sample conversation, so that busy channels keep more
precision.
"""

import shutil
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as op
from numpy.typing import NDArray
from openvino.op import _PagedAttentionExtension
from tokenizers import Tokenizer

from antiphon.errors import SetupError
from antiphon.models.checkpoint import Checkpoint
from antiphon.models.embedded.network import Network, attention_shape
from antiphon.models.graphs import Node, parameter, quantised, save

Squeezed = Callable[[Node, str], Node]
PAGING = ("past_lens", "subsequence_begins", "block_indices", "block_indices_begins")


class _Builder:
    def __init__(self, weights: Checkpoint, squeezed: Squeezed) -> None:
        self.weights, self.config, self.squeezed = weights, weights.config, squeezed
        self.heads, self.kv_heads, self.head = attention_shape(self.config)
        self.inputs = {name: parameter(name, [-1], ov.Type.i32) for name in ("tokens", "positions", "wanted", *PAGING)}
        self.inputs["max_context_len"] = parameter("max_context_len", [], ov.Type.i32)
        theta = self.config.get("rope_parameters", self.config)["rope_theta"]
        speeds = np.tile(theta ** -(np.arange(0, self.head, 2) / self.head), 2).astype(np.float32)
        positions = op.reshape(op.convert(self.inputs["positions"], "f32"), [-1, 1, 1, 1], False)
        angles = op.multiply(positions, speeds.reshape(1, 1, 1, -1))
        self.cos, self.sin = op.cos(angles), op.sin(angles)

    def logits(self) -> Node:
        embeddings = quantised(self.weights["model.embed_tokens.weight"])
        x = op.unsqueeze(op.gather(embeddings, self.inputs["tokens"], 0), 1)
        for layer in range(self.config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            x = op.add(x, self.attention(self.norm(x, f"{name}.input_layernorm"), f"{name}.self_attn", layer))
            normed = self.norm(x, f"{name}.post_attention_layernorm")
            gate, up = (self.squeezed(normed, f"{name}.mlp.{part}_proj") for part in ("gate", "up"))
            x = op.add(x, self.squeezed(op.multiply(op.swish(gate), up), f"{name}.mlp.down_proj"))
        head = quantised(self.weights["lm_head.weight"]) if "lm_head.weight" in self.weights else embeddings
        return op.matmul(self.norm(op.gather(x, self.inputs["wanted"], 0), "model.norm"), head, False, True)

    def linear(self, x: Node, *names: str) -> Node:
        return op.matmul(x, quantised(np.concatenate([self.weights[f"{name}.weight"] for name in names])), False, True)

    def norm(self, x: Node, name: str) -> Node:
        power = op.add(op.reduce_mean(op.power(x, np.float32(2)), [-1], True), np.float32(self.config["rms_norm_eps"]))
        return op.multiply(op.multiply(x, op.divide(np.float32(1), op.sqrt(power))), self.weights[f"{name}.weight"])

    def rotated(self, x: Node, heads: int) -> Node:
        x = op.reshape(x, [-1, heads, 1, self.head], False)
        first, second = op.split(x, 3, 2).outputs()
        turned = op.concat([op.multiply(second, np.float32(-1)), first], 3)
        x = op.add(op.multiply(x, self.cos), op.multiply(turned, self.sin))
        return op.reshape(x, [-1, heads * self.head], False)

    def attention(self, x: Node, name: str, layer: int) -> Node:
        widths = [heads * self.head for heads in (self.heads, self.kv_heads, self.kv_heads)]
        q, k, v = op.variadic_split(self.linear(x, *(f"{name}.{part}_proj" for part in "qkv")), 2, widths).outputs()
        caches = [f"key_cache.{layer}", f"value_cache.{layer}"]
        self.inputs |= {cache: parameter(cache, [-1] * 4, ov.Type.dynamic) for cache in caches}
        zero, ints, floats = np.int32(0), np.zeros(0, np.int32), np.zeros(0, np.float32)
        arguments = [
            self.rotated(q, self.heads),
            self.rotated(k, self.kv_heads),
            op.reshape(v, [-1, widths[2]], False),
            *(self.inputs[key] for key in (*caches, *PAGING)),
            *map(op.constant, (np.float32(self.head**-0.5), zero, floats)),  # scale; no sliding window or ALiBi
            self.inputs["max_context_len"],
            # Eviction, sparse attention and sinks, all switched off.
            *map(op.constant, (ints, ints, ints, floats, floats, zero, zero, floats.reshape(0, 0, 0, 0), zero)),
            *map(op.constant, (ints, ints, ints, ints, np.zeros(0, np.uint8), ints)),
        ]
        paged = _PagedAttentionExtension([node.output(0) for node in arguments])
        return self.linear(op.reshape(paged.output(0), [-1, 1, widths[0]], False), f"{name}.o_proj")


def _activity(weights: Checkpoint, tokens: list[int]) -> dict[str, NDArray[np.float32]]:
    """The mean size of each feed-forward input channel, from an 8-bit run of the model."""
    taps: dict[str, Node] = {}

    def tapped(x: Node, name: str) -> Node:
        taps[name] = op.reduce_mean(op.abs(x), [0, 1])
        return builder.linear(x, name)

    builder = _Builder(weights, tapped)
    logits = builder.logits()
    model = ov.Model([logits, *taps.values()], list(builder.inputs.values()))
    network = Network(model, weights.config, len(tokens) + 64)
    network.advance(tokens, len(tokens))
    return {name: network.output(1 + index) for index, name in enumerate(taps)}


def convert(source: Path, target: Path, advance: Callable[[float], None]) -> None:
    weights = Checkpoint(source)
    config = weights.config
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if config.get("model_type") != "llama" or rope.get("rope_type", "default") != "default":
        raise SetupError(
            f"{source} is not a Llama model with plain rotary positions, as the embedded engine needs. "
            "Run it on an OpenAI-compatible server and set base_url."
        )
    sample = (files(__package__) / "calibration.txt").read_text("utf-8")
    activity = _activity(weights, Tokenizer.from_file(str(source / "tokenizer.json")).encode(sample).ids)
    advance(0.5)
    builder = _Builder(weights, partial(_four_bit, weights, activity, partial(advance, 0.5 / len(activity))))
    logits = builder.logits()
    save(ov.Model([logits], list(builder.inputs.values())), target / "model.xml")
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        if (source / name).exists():
            shutil.copyfile(source / name, target / name)


def _four_bit(
    weights: Checkpoint, activity: dict[str, NDArray[np.float32]], done: Callable[[], None], x: Node, name: str
) -> Node:
    scale = np.sqrt(activity[name] / activity[name].mean() + np.float32(1e-3))
    done()
    return op.matmul(op.multiply(x, 1 / scale), quantised(weights[f"{name}.weight"] * scale, bits=4), False, True)
