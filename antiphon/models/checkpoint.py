"""Reads a Hugging Face checkpoint one tensor at a time."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

FILES = ("*.json", "*.jinja", "model*.safetensors")


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
        shards = [safe_open(path, "numpy") for path in sorted(folder.glob("model*.safetensors"))]
        if not shards:
            raise FileNotFoundError(f"no model.safetensors in {folder}")
        self._shard_of = {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118

    def __contains__(self, name: str) -> bool:
        return name in self._shard_of

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._shard_of[name].get_tensor(name), np.float32)
