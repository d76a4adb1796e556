"""Speech from Piper, with the time of each word."""

import json
import shutil
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnx
from piper_tts import PiperConfig, PiperVoice, SynthesisConfig
from piper_tts.patch_voice_with_alignment import add_alignment_output

from antiphon.conversation.audio import Samples, Speech
from antiphon.models.onnx_session import onnx_session
from antiphon.models.processor import Processor

# Piper lets its voice fall at the end of any input. A phrase that stops mid-sentence is synthesised
# with this word after it and cut in the silence that the word's first consonant leaves.
TRAILER = "today"
PAUSES_S = {".": 0.16, "?": 0.16, "!": 0.16}
GAIN = 1.5
FADE_S = 0.004
RECENT_PHRASES = 64


def convert(source: Path, target: Path, advance: Callable[[float], None], name: str) -> None:
    """Make the voice report how long each phoneme lasts."""
    path = next(source.rglob(f"{name}.onnx"), None)
    if not path:
        raise FileNotFoundError(f"no voice named {name}")
    model = onnx.load(path)
    if len(model.graph.output) == 1:
        add_alignment_output(model)
    onnx.save(model, target / "voice.onnx")
    shutil.copyfile(f"{path}.json", target / "voice.json")


class Piper:
    def __init__(self, folder: Path, processor: Processor, threads: int) -> None:
        described = json.loads((folder / "voice.json").read_bytes())
        config = PiperConfig.from_dict(described)
        self.language: str = described.get("language", {}).get("family") or config.espeak_voice.partition("-")[0]
        self._voice = PiperVoice(onnx_session(folder / "voice.onnx", threads), config)
        self._processor = processor
        self._recent = lru_cache(RECENT_PHRASES)(self.synthesise)  # greetings, updates and the usual openings

    async def speak(self, words: Sequence[str], unfinished: bool = False, speed: float = 1.0) -> Speech:
        return await self._processor.run(lambda: self._recent(tuple(words), unfinished, speed))

    def synthesise(self, words: Sequence[str], unfinished: bool = False, speed: float = 1.0) -> Speech:
        config, text = self._voice.config, " ".join(words).strip()
        phonemes = self._phonemes(f"{text} {TRAILER}" if unfinished else text)
        kept = "".join(phoneme[0] for phoneme in phonemes).rfind(" ") + 1 if unfinished else len(phonemes)
        if not kept:
            return Speech(np.zeros(0, np.float32), config.sample_rate, [0.0] * len(words))
        ids = self._voice.phonemes_to_ids(phonemes)
        audio, lengths = self._voice.phoneme_ids_to_audio(
            ids, SynthesisConfig(length_scale=config.length_scale / speed), include_alignments=True
        )
        # Ids run: start, pad, then each phoneme and a pad.
        ends = np.cumsum(np.asarray(lengths))[3::2]
        samples = audio[: ends[kept - 1]] if unfinished else audio
        lead = max(0, int(np.argmax(np.abs(samples) > 0.004)) - round(FADE_S * config.sample_rate))
        # espeak joins and splits words, so each word gets its share of the phonemes.
        sizes = np.cumsum([len(self._phonemes(word)) + 1 for word in words])
        last_phonemes = np.maximum(np.round(sizes / sizes[-1] * kept).astype(int) - 1, 0)
        word_ends = (np.maximum(ends[last_phonemes] - lead, 0) / config.sample_rate).tolist()
        pause = round(PAUSES_S.get(text[-1], 0) * config.sample_rate / speed)
        faded = _faded(samples[lead:] * np.float32(GAIN), round(FADE_S * config.sample_rate))
        return Speech(np.pad(faded, (0, pause)), config.sample_rate, word_ends)

    def _phonemes(self, text: str) -> list[str]:
        known = self._voice.config.phoneme_id_map
        # Piper reads [[...]] as raw phonemes.
        sentences = self._voice.phonemize(text.replace("[", " ").replace("]", " "))
        return [phoneme for sentence in sentences for phoneme in (*sentence, " ") if phoneme in known][:-1]


def _faded(samples: Samples, length: int) -> Samples:
    edge = np.minimum(np.arange(len(samples)), np.arange(len(samples))[::-1])
    return (samples * np.minimum(edge / length, 1)).astype(np.float32)
