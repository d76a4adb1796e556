"""Whisper on faster-whisper, in batches, on a CPU or on CUDA."""

import ctypes
import sys
from collections.abc import Sequence
from pathlib import Path

import ctranslate2
import numpy as np
from faster_whisper import WhisperModel
from numpy.typing import NDArray

from antiphon.errors import SetupError
from antiphon.models.whisper.engine import Decoded, Prompt

CUBLAS = "libcublas.so.12"


def cuda_devices() -> int:
    return int(ctranslate2.get_cuda_device_count())


def require_cuda() -> None:
    if not cuda_devices():
        raise SetupError(
            'asr.device is "cuda", but no CUDA device was found. Check that nvidia-smi lists one, and that a '
            'container is given it. Or set asr.device to "cpu".'
        )
    # CTranslate2 looks only on the system's library path, where pip does not install.
    installed = (path for folder in sys.path for path in Path(folder, "nvidia/cublas/lib").glob(CUBLAS))
    try:
        ctypes.CDLL(str(next(installed, CUBLAS)))
    except OSError as error:
        raise SetupError(f"""asr.device is "cuda", which needs {CUBLAS}. Install Antiphon's 'cuda' extra.""") from error


class FasterWhisperEngine:
    def __init__(self, folder: Path, device: str, threads: int) -> None:
        precision = "int8" if device == "cpu" else "float16"
        self._whisper = WhisperModel(str(folder), device=device, compute_type=precision, cpu_threads=threads)

    def listen(self, features: NDArray[np.float32]) -> None:
        self._encoded = self._whisper.encode(features)

    def warm_up(self, prompt: list[int]) -> None:
        self.decode([Prompt(prompt, 2)])

    def languages(self) -> list[dict[str, float]]:
        found = self._whisper.model.detect_language(self._encoded)
        return [{name.strip("<|>"): odds for name, odds in window} for window in found]

    def decode(self, prompts: Sequence[Prompt]) -> list[Decoded]:
        most = max(prompt.most for prompt in prompts)
        results = self._whisper.model.generate(
            self._encoded,
            [prompt.tokens for prompt in prompts],
            beam_size=1,
            max_length=min(448, max(2 * most, len(prompts[0].tokens) + most)),  # it generates at most half of this
            return_scores=True,
            return_no_speech_prob=True,
        )
        return [
            Decoded(result.sequences_ids[0][: prompt.most], result.scores[0], result.no_speech_prob)
            for prompt, result in zip(prompts, results, strict=True)
        ]
