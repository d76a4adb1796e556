"""Prepares, loads and warms the configured models, once for all calls."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from antiphon.conversation.audio import RATE, silence
from antiphon.errors import SetupError
from antiphon.models import checkpoint, minilm, piper
from antiphon.models.embedded import graph as llama_graph
from antiphon.models.embedded.engine import EmbeddedLLM
from antiphon.models.hub import Recipe, prepare
from antiphon.models.processor import Processor
from antiphon.models.protocols import ASR, LLM, TTS, Models, Service, Unavailable
from antiphon.models.silero import Silero
from antiphon.models.whisper import ct2_weights
from antiphon.models.whisper import graph as whisper_graph
from antiphon.models.whisper.ct2_engine import FasterWhisperEngine, require_cuda
from antiphon.models.whisper.openvino_engine import OpenVinoEngine
from antiphon.models.whisper.recogniser import LANGUAGES, Whisper
from antiphon.settings import AsrSettings, LlmEndpoint, Settings

THREADS = min(4, os.cpu_count() or 1)  # Whisper base and Piper gain nothing from more
BATCHES = {"cpu": 1, "cuda": 4}  # past these, a batch takes nearly as long as its parts, and all wait for the last


def asr_recipe(asr: AsrSettings) -> Recipe:
    whisper = ("openvino-1", whisper_graph.convert) if asr.engine == "openvino" else ("ct2-1", ct2_weights.convert)
    return Recipe("asr.model", asr.model, checkpoint.FILES, *whisper)


def recipes(settings: Settings) -> dict[str, Recipe]:
    """Of the models that this process runs itself."""
    talker, reasoner = settings.talker, settings.reasoner
    found = {} if settings.asr.base_url else {"asr": asr_recipe(settings.asr)}
    found["embedder"] = Recipe("reasoner.embedder", reasoner.embedder, minilm.FILES, "onnx-1", minilm.convert)
    for role, section in (("talker", talker), ("reasoner", reasoner)):
        if section.model and not section.base_url:
            found[role] = Recipe(f"{role}.model", section.model, checkpoint.FILES, "openvino-1", llama_graph.convert)
    for voice in settings.tts.voices:
        files = (f"**/{voice}.onnx", f"**/{voice}.onnx.json")
        found[voice] = Recipe("tts.voices", settings.tts.model, files, f"{voice}-1", partial(piper.convert, name=voice))
    return found


def check_models(settings: Settings) -> None:
    """What can be refused before anything is downloaded."""
    reasoner, tts = settings.reasoner, settings.tts
    if reasoner.base_url and not reasoner.model:
        raise SetupError("reasoner.model: expected the name that the server at reasoner.base_url gives its model")
    if reasoner.vision and not reasoner.base_url:
        raise SetupError("reasoner.vision: the embedded model cannot see, so expected reasoner.base_url as well")
    named = {"clients.voices": settings.clients.voices.values(), "tts.server.voices": tts.server and tts.server.voices}
    for setting, voices in named.items():
        if unknown := set(voices or ()) - set(tts.voices):
            raise SetupError(f"{setting}: expected names from tts.voices, not {', '.join(sorted(unknown))}")
    if unknown := set(settings.asr.languages) - LANGUAGES:
        raise SetupError(f"asr.languages: expected Whisper's codes, such as en or de, not {', '.join(sorted(unknown))}")
    if settings.workers > 1 and (embedded := sorted({"talker", "reasoner"} & recipes(settings).keys())):
        raise SetupError(f"workers: they share a model server, so expected {embedded[-1]}.base_url as well")


def prepare_models(settings: Settings) -> None:
    """Download and convert whatever is missing."""
    check_models(settings)
    if settings.asr.device == "cuda" and not settings.asr.base_url:
        require_cuda()
    prepare(list(recipes(settings).values()), settings.models_dir)


async def load_models(settings: Settings) -> Models:
    """A model server that is not up yet is no error: readiness says so until it is."""
    processor = Processor()
    models = await processor.run(lambda: _load(settings, processor))
    with contextlib.suppress(Unavailable):
        await models.asr.transcribe(silence(RATE), settings.asr.languages)
    await models.embedder.embed(["Hello"])
    return models


def load_whisper(settings: Settings, processor: Processor) -> Whisper:
    asr, folder = settings.asr, asr_recipe(settings.asr).target(settings.models_dir)
    try:
        engine = (
            OpenVinoEngine(folder) if asr.engine == "openvino" else FasterWhisperEngine(folder, asr.device, THREADS)
        )
        whisper = Whisper(engine, folder, processor, asr.vocabulary, asr.batch or BATCHES[asr.device])
        whisper.warm_up()
    except (RuntimeError, ValueError) as error:
        raise SetupError(f"asr.model: cannot run {asr.model} on {asr.device}: {error}") from error
    return whisper


def _load(settings: Settings, processor: Processor) -> Models:
    folders = {role: recipe.target(settings.models_dir) for role, recipe in recipes(settings).items()}
    vital: list[Service] = []
    helpful: list[Service] = []

    # The adapters for servers are imported only if they are used, since their SDK takes a second to.
    def llm(role: str, endpoint: LlmEndpoint, model: str) -> LLM:
        if not endpoint.base_url:
            return EmbeddedLLM(folders[role], processor, settings.talker.cache_tokens)
        from antiphon.models.remote.llm import RemoteLLM

        remote = RemoteLLM(endpoint, model, role)
        (vital if role == "talker" else helpful).append(remote.upstream)
        return remote

    def recogniser() -> ASR:
        if not settings.asr.base_url:
            return load_whisper(settings, processor if settings.asr.device == "cpu" else Processor())
        from antiphon.models.remote.asr import RemoteASR

        remote = RemoteASR(settings.asr)
        vital.insert(0, remote.upstream)
        return remote

    with ThreadPoolExecutor(1) as pool:  # much of loading uses only one core
        loading = pool.submit(llm, "talker", settings.talker, settings.talker.model)
        speakers = Processor(settings.tts.pool) if settings.tts.pool else processor
        voices: dict[str, TTS] = {name: piper.Piper(folders[name], speakers, THREADS) for name in settings.tts.voices}
        if mute := [
            code for code in settings.asr.languages if code not in {voice.language for voice in voices.values()}
        ]:
            raise SetupError(
                f"asr.languages allows {', '.join(mute)}, but no voice in tts.voices speaks it. "
                "Add a Piper voice for each language, such as de_DE-thorsten-medium for de."
            )
        asr, talker = recogniser(), loading.result()
    reasoner = llm("reasoner", settings.reasoner, settings.reasoner.model) if settings.reasoner.model else talker
    if server := settings.tts.server:
        from antiphon.models.remote.tts import RemoteVoice, speech_upstream

        helpful.append(speech := speech_upstream(server))
        voices |= {name: RemoteVoice(speech, theirs, voices[name]) for name, theirs in server.voices.items()}
    embedder = minilm.MiniLM(folders["embedder"], processor)
    return Models(Silero(), asr, talker, reasoner, voices, embedder, vital, helpful)
