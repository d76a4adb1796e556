"""Converts a Hugging Face Whisper checkpoint to two OpenVINO graphs.

The encoder takes a window of any length and returns what each decoder layer attends to. The decoder
keeps no state: one pass scores a whole guessed transcript.
"""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as op

from antiphon.models.checkpoint import Checkpoint
from antiphon.models.graphs import Node, parameter, quantised, save

HEAD = 64  # the same in every size of Whisper


class _Builder:
    def __init__(self, weights: Checkpoint) -> None:
        self.weights = weights
        self.width: int = weights.config["d_model"]

    def linear(self, x: Node, name: str) -> Node:
        y = op.matmul(x, quantised(self.weights[f"{name}.weight"]), False, True)
        return op.add(y, self.weights[f"{name}.bias"]) if f"{name}.bias" in self.weights else y

    def norm(self, x: Node, name: str) -> Node:
        x = op.mvn(x, np.array([-1]), True, 1e-5, "inside_sqrt")
        return op.add(op.multiply(x, self.weights[f"{name}.weight"]), self.weights[f"{name}.bias"])

    def heads(self, x: Node, name: str) -> Node:
        return op.transpose(op.reshape(self.linear(x, name), [1, -1, self.width // HEAD, HEAD], False), [0, 2, 1, 3])

    def memory(self, x: Node, name: str) -> list[Node]:
        return [self.heads(x, f"{name}.k_proj"), self.heads(x, f"{name}.v_proj")]

    def attend(self, x: Node, name: str, memory: list[Node] | None = None, causal: bool = False) -> Node:
        normed = self.norm(x, f"{name}_layer_norm")
        keys, values = memory or self.memory(normed, name)
        mixed = op.scaled_dot_product_attention(self.heads(normed, f"{name}.q_proj"), keys, values, causal=causal)
        joined = op.reshape(op.transpose(mixed, [0, 2, 1, 3]), [1, -1, self.width], False)
        return op.add(x, self.linear(joined, f"{name}.out_proj"))

    def feed_forward(self, x: Node, name: str) -> Node:
        hidden = op.gelu(self.linear(self.norm(x, f"{name}.final_layer_norm"), f"{name}.fc1"), "erf")
        return op.add(x, self.linear(hidden, f"{name}.fc2"))

    def placed(self, x: Node, stack: str) -> Node:
        length = op.gather(op.shape_of(x), [1], 0)
        return op.add(x, op.slice(self.weights[f"{stack}.embed_positions.weight"], [0], length, [1], [0]))

    def encoder(self) -> ov.Model:
        x = features = parameter("features", [1, self.weights.config["num_mel_bins"], -1])
        for name, stride in (("model.encoder.conv1", 1), ("model.encoder.conv2", 2)):
            x = op.convolution(x, self.weights[f"{name}.weight"], [stride], [1], [1], [1])
            x = op.gelu(op.add(x, self.weights[f"{name}.bias"][None, :, None]), "erf")
        x = self.placed(op.transpose(x, [0, 2, 1]), "model.encoder")
        for name in self.layers("encoder"):
            x = self.feed_forward(self.attend(x, f"{name}.self_attn"), name)
        x = self.norm(x, "model.encoder.layer_norm")
        memories = [node for name in self.layers("decoder") for node in self.memory(x, f"{name}.encoder_attn")]
        return ov.Model(memories, [features])

    def decoder(self) -> ov.Model:
        tokens, wanted = parameter("tokens", [1, -1], ov.Type.i32), parameter("wanted", [-1], ov.Type.i32)
        embeddings = quantised(self.weights["model.decoder.embed_tokens.weight"])
        x = self.placed(op.gather(embeddings, tokens, 0), "model.decoder")
        memories: list[Node] = []
        for name in self.layers("decoder"):
            memories += [parameter(f"{name}.{part}", [1, self.width // HEAD, -1, HEAD]) for part in "kv"]
            x = self.attend(x, f"{name}.self_attn", causal=True)
            x = self.feed_forward(self.attend(x, f"{name}.encoder_attn", memories[-2:]), name)
        x = self.norm(op.gather(x, wanted, 1), "model.decoder.layer_norm")
        return ov.Model([op.matmul(x, embeddings, False, True)], [tokens, wanted, *memories])

    def layers(self, stack: str) -> list[str]:
        return [f"model.{stack}.layers.{index}" for index in range(self.weights.config[f"{stack}_layers"])]


def convert(source: Path, target: Path, advance: Callable[[float], None]) -> None:
    builder = _Builder(Checkpoint(source))
    save(builder.encoder(), target / "encoder.xml")
    advance(0.5)
    save(builder.decoder(), target / "decoder.xml")
    shutil.copyfile(source / "config.json", target / "shape.json")
    for name in ("generation_config.json", "tokenizer.json"):
        shutil.copyfile(source / name, target / name)
