"""Builds and compiles OpenVINO graphs with quantised weights."""

import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as op
from numpy.typing import NDArray

Node = Any
GROUP = 128  # 4-bit weights share a scale in groups of this many

_mapped: list[mmap.mmap] = []  # graphs point into these for as long as the process lives


def parameter(name: str, shape: list[int], kind: ov.Type = ov.Type.f32) -> Node:
    return op.parameter(ov.PartialShape(shape), kind, name=name)


def quantised(weights: NDArray[np.float32], bits: int = 8) -> Node:
    """The pattern that OpenVINO's CPU plugin fuses into a matrix product over packed weights."""
    rows, columns = weights.shape
    if columns % GROUP:
        bits = 8
    grouped = weights.reshape(rows, -1, GROUP) if bits == 4 else weights
    top = 2**bits - 1
    low, high = grouped.min(-1, keepdims=True, initial=0), grouped.max(-1, keepdims=True, initial=0)
    scale = np.maximum((high - low) / top, 1e-7).astype(np.float16)
    zero = np.clip(np.round(-low / scale), 0, top)
    levels = np.clip(np.round(grouped / scale.astype(np.float32) + zero), 0, top)
    node = op.multiply(op.subtract(_packed(levels, bits), _packed(zero, bits)), op.constant(scale))
    if bits == 4:
        node = op.reshape(node, [rows, columns], False)
    return op.convert(node, "f32")


def _packed(levels: NDArray[np.float32], bits: int) -> Node:
    tensor = ov.Tensor(ov.Type.u4 if bits == 4 else ov.Type.u8, levels.shape)
    values = levels.astype(np.uint8)
    tensor.data[:] = values.ravel()[::2] | values.ravel()[1::2] << 4 if bits == 4 else values
    return op.convert(ov.op.Constant(tensor), "f16")


def save(model: ov.Model, path: Path) -> None:
    ov.save_model(model, path, compress_to_fp16=False)


def read(path: Path) -> tuple[ov.Model, Callable[[], None]]:
    """The graph, and a function to call after its first run.

    That run repacks the weights. The function then lets go of the file's pages, which would double their size.
    """
    core = ov.Core()
    core.get_versions("CPU")  # loads the plugin that defines paged attention
    with path.with_suffix(".bin").open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    _mapped.append(mapped)
    model = core.read_model(path.read_bytes(), ov.Tensor(np.frombuffer(mapped, np.uint8), shared_memory=True))
    return model, lambda: mapped.madvise(mmap.MADV_DONTNEED)


def compiled(model: ov.Model, group: int = GROUP) -> ov.CompiledModel:
    # 8-bit activations beside 32-bit sums are both quicker and closer to the original than bfloat16.
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": group,
        "ENABLE_CPU_PINNING": False,
    }
    return ov.Core().compile_model(model, "CPU", settings)


def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    shifted: NDArray[np.float32] = logits - logits.max()
    return shifted - np.float32(np.log(np.exp(shifted).sum()))
