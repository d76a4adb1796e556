"""Converts a Hugging Face Whisper checkpoint for faster-whisper.

CTranslate2's own converter needs torch and transformers, several gigabytes that serving never uses.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from tokenizers import Tokenizer

from antiphon.models.checkpoint import Checkpoint


def convert(source: Path, target: Path, advance: Callable[[float], None]) -> None:
    weights = Checkpoint(source)
    config = weights.config

    def affine(spec: Any, *names: str) -> None:
        parts = [weights[f"{name}.weight"] for name in names]
        spec.weight = np.concatenate(parts)
        spec.bias = np.concatenate(
            [
                weights[f"{name}.bias"] if f"{name}.bias" in weights else np.zeros(len(part), np.float32)
                for name, part in zip(names, parts, strict=True)
            ]
        )

    def norm(spec: Any, name: str) -> None:
        spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def attention(spec: Any, name: str, *fused: str) -> None:
        norm(spec.layer_norm, f"{name}_layer_norm")
        for linear, letters in zip(spec.linear, fused, strict=False):
            affine(linear, *(f"{name}.{letter}_proj" for letter in letters))
        affine(spec.linear[-1], f"{name}.out_proj")

    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    for stack, name in ((spec.encoder, "model.encoder"), (spec.decoder, "model.decoder")):
        stack.position_encodings.encodings = weights[f"{name}.embed_positions.weight"]
        norm(stack.layer_norm, f"{name}.layer_norm")
        for index, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{index}"
            attention(layer.self_attention, f"{prefix}.self_attn", "qkv")
            if stack is spec.decoder:
                attention(layer.attention, f"{prefix}.encoder_attn", "q", "kv")
            norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
            affine(layer.ffn.linear_0, f"{prefix}.fc1")
            affine(layer.ffn.linear_1, f"{prefix}.fc2")
    affine(spec.encoder.conv1, "model.encoder.conv1")
    affine(spec.encoder.conv2, "model.encoder.conv2")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = weights["model.decoder.embed_tokens.weight"]

    vocabulary = Tokenizer.from_file(str(source / "tokenizer.json")).get_vocab()
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    tokens += [f"<|{step * 0.02:.2f}|>" for step in range(config["vocab_size"] - len(tokens))]
    spec.register_vocabulary(tokens)

    generation = json.loads((source / "generation_config.json").read_bytes())
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.alignment_heads = generation["alignment_heads"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())

    advance(0.5)
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    shutil.copyfile(source / "config.json", target / "shape.json")
    for name in ("tokenizer.json", "preprocessor_config.json"):
        shutil.copyfile(source / name, target / name)
