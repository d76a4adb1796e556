"""Prepares, loads and warms the configured models, once for all calls."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from faster_whisper.tokenizer import _LANGUAGE_CODES

from antiphon.conversation.audio import RATE, silence
from antiphon.conversation.history import Message
from antiphon.errors import SetupError
from antiphon.models import checkpoint, minilm, piper
from antiphon.models.embedded import graph as llama_graph
from antiphon.models.embedded.engine import EmbeddedLLM
from antiphon.models.hub import Recipe, prepare
from antiphon.models.processor import Processor
from antiphon.models.protocols import LLM, Models
from antiphon.models.remote import RemoteLLM
from antiphon.models.silero import Silero
from antiphon.models.whisper import ct2_weights
from antiphon.models.whisper import graph as whisper_graph
from antiphon.models.whisper.engines import Engine, FasterWhisperEngine, OpenVinoEngine
from antiphon.models.whisper.recogniser import Whisper
from antiphon.settings import Endpoint, Settings

THREADS = min(4, os.cpu_count() or 1)  # Whisper base and Piper gain nothing from more


def recipes(settings: Settings) -> dict[str, Recipe]:
    asr, talker, reasoner = settings.asr, settings.talker, settings.reasoner
    whisper = ("openvino-1", whisper_graph.convert) if asr.engine == "openvino" else ("ct2-1", ct2_weights.convert)
    found = {
        "asr": Recipe("asr.model", asr.model, checkpoint.FILES, *whisper),
        "embedder": Recipe("reasoner.embedder", reasoner.embedder, minilm.FILES, "onnx-1", minilm.convert),
    }
    for role, section in (("talker", talker), ("reasoner", reasoner)):
        if section.model and not section.base_url:
            found[role] = Recipe(f"{role}.model", section.model, checkpoint.FILES, "openvino-1", llama_graph.convert)
    for voice in settings.tts.voices:
        files = (f"**/{voice}.onnx", f"**/{voice}.onnx.json")
        found[voice] = Recipe("tts.voices", settings.tts.model, files, f"{voice}-1", partial(piper.convert, name=voice))
    return found


def prepare_models(settings: Settings) -> None:
    """Download and convert whatever is missing."""
    if settings.reasoner.base_url and not settings.reasoner.model:
        raise SetupError("reasoner.model: expected the name that the server at reasoner.base_url gives its model")
    if settings.reasoner.vision and not settings.reasoner.base_url:
        raise SetupError("reasoner.vision: the embedded model cannot see, so expected reasoner.base_url as well")
    if unknown := set(settings.clients.voices.values()) - set(settings.tts.voices):
        raise SetupError(f"clients.voices: expected names from tts.voices, not {', '.join(sorted(unknown))}")
    if unknown := set(settings.asr.languages) - set(_LANGUAGE_CODES):
        raise SetupError(f"asr.languages: expected Whisper's codes, such as en or de, not {', '.join(sorted(unknown))}")
    prepare(list(recipes(settings).values()), settings.models_dir)


async def load_models(settings: Settings) -> Models:
    processor = Processor()
    models = await processor.run(lambda: _load(settings, processor))
    await models.asr.transcribe(silence(RATE), settings.asr.languages)
    for voice in models.voices.values():
        await voice.speak(["Hello", "there"])
    await models.embedder.embed(["Hello"])
    await models.talker.warm([Message("user", "Hello")])
    return models


def _load(settings: Settings, processor: Processor) -> Models:
    folders = {role: recipe.target(settings.models_dir) for role, recipe in recipes(settings).items()}

    def llm(role: str, endpoint: Endpoint, model: str) -> LLM:
        if endpoint.base_url:
            return RemoteLLM(endpoint, model)
        return EmbeddedLLM(folders[role], processor, settings.talker.cache_tokens)

    with ThreadPoolExecutor(1) as pool:  # much of loading uses only one core
        loading = pool.submit(llm, "talker", settings.talker, settings.talker.model)
        voices = {name: piper.Piper(folders[name], processor, THREADS) for name in settings.tts.voices}
        if mute := [
            code for code in settings.asr.languages if code not in {voice.language for voice in voices.values()}
        ]:
            raise SetupError(
                f"asr.languages allows {', '.join(mute)}, but no voice in tts.voices speaks it. "
                "Add a Piper voice for each language, such as de_DE-thorsten-medium for de."
            )
        engine: Engine = (
            OpenVinoEngine(folders["asr"])
            if settings.asr.engine == "openvino"
            else FasterWhisperEngine(folders["asr"], "cpu", THREADS)
        )
        asr = Whisper(engine, folders["asr"], processor, settings.asr.vocabulary)
        asr.warm_up()
        talker = loading.result()
    reasoner = llm("reasoner", settings.reasoner, settings.reasoner.model) if settings.reasoner.model else talker
    return Models(Silero(), asr, talker, reasoner, voices, minilm.MiniLM(folders["embedder"], processor))
