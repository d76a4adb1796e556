"""Checks what serving would need, and says how to fix what is missing. It downloads and migrates nothing."""

import asyncio
import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]
from openai import OpenAIError

from antiphon.conversation.history import Message
from antiphon.errors import SetupError
from antiphon.models.loading import check_models, recipes
from antiphon.models.protocols import Tokens, ToolSpec, Unavailable
from antiphon.models.remote.asr import RemoteASR
from antiphon.models.remote.llm import RemoteLLM
from antiphon.models.remote.tts import speech_upstream
from antiphon.models.remote.upstream import Refused, Server, Upstream
from antiphon.models.whisper.ct2_engine import cuda_devices, require_cuda
from antiphon.server.doors.ice import media_addresses
from antiphon.server.ports import listen, listen_udp, media_socket
from antiphon.server.store.database import FILE, Database, location
from antiphon.server.store.tables import FORMAT
from antiphon.settings import Settings

CALLS_PER_WORKER = 25  # beyond which one event loop is over half busy
EMBEDDED_GB = 4


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warn", "fail"]
    text: str


def examine(settings: Settings) -> Iterator[tuple[str, Finding]]:
    checks: dict[str, Callable[[Settings], Iterator[Finding]]] = {
        "processor": _processor,
        "GPU": _gpu,
        "models": _models,
        "ports": _ports,
        "SIP": _sip,
        "media": _media,
        "store": _store,
        "model servers": _model_servers,
    }
    for subject, check in checks.items():
        try:
            yield from ((subject, finding) for finding in check(settings))
        except SetupError as error:
            taken = getattr(error.__cause__, "errno", None) == errno.EADDRINUSE
            yield (
                subject,
                Finding("warn", f"{error} Or is the server running?") if taken else Finding("fail", str(error)),
            )


def _processor(settings: Settings) -> Iterator[Finding]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    vectors = next((name for name in ("AVX512F", "AVX2", "ASIMD") if __cpu_features__.get(name)), None)
    yield Finding("ok", f"{cores} cores, {vectors or 'no vector instructions'}, {memory_gb:.0f} GB of memory")
    if not settings.talker.base_url and (cores < 2 or not vectors or memory_gb < EMBEDDED_GB):
        yield Finding("warn", f"The embedded talker needs 2 cores, AVX2 and {EMBEDDED_GB} GB. Set talker.base_url.")
    if settings.workers > cores:
        yield Finding("warn", f"{settings.workers} workers will take turns on {cores} cores. Lower workers.")
    if settings.max_calls > settings.workers * CALLS_PER_WORKER:
        yield Finding("warn", f"A worker carries about {CALLS_PER_WORKER} calls. Raise workers, or lower max_calls.")


def _gpu(settings: Settings) -> Iterator[Finding]:
    if used := settings.asr.device == "cuda" and not settings.asr.base_url:
        require_cuda()
    yield Finding("ok", f"{cuda_devices()} CUDA devices; this process would use {'one' if used else 'none'}")


def _models(settings: Settings) -> Iterator[Finding]:
    check_models(settings)
    wanted = recipes(settings).values()
    if missing := [recipe.source for recipe in wanted if not recipe.target(settings.models_dir).exists()]:
        advice = "The first start downloads them. With no internet, copy what 'antiphon models pull' makes."
        yield Finding("warn", f"Not in {settings.models_dir}: {', '.join(missing)}. {advice}")
    else:
        yield Finding("ok", f"All {len(wanted)} are in {settings.models_dir}")


def _ports(settings: Settings) -> Iterator[Finding]:
    listen(settings.host, settings.port).close()
    if address := settings.cluster.address:
        listen(str(address), settings.cluster.port, setting="[cluster]").close()
    yield Finding("ok", f"{settings.host} port {settings.port} is free")


def _sip(settings: Settings) -> Iterator[Finding]:
    sip = settings.sip
    if sip.port is None:
        return
    host = str(sip.host or settings.host)
    listen(host, sip.port, setting="sip.port").close()
    listen_udp(host, sip.port, "sip.port").close()
    if sip.tls_port is not None:
        listen(host, sip.tls_port, setting="sip.tls_port").close()
    yield Finding("ok", f"{host} port {sip.port} is free for UDP and TCP")


def _media(settings: Settings) -> Iterator[Finding]:
    webrtc = settings.webrtc
    for address in (addresses := media_addresses(webrtc)):
        try:
            media_socket(address, webrtc.ports).close()
        except OSError as error:
            yield Finding("fail", f"No UDP port on {address}: {error.strerror}. See webrtc.addresses and webrtc.ports.")
    ports = "ports {} to {}".format(*webrtc.ports) if webrtc.ports else "any port"
    yield Finding("ok", f"Callers are offered UDP on {', '.join([*map(str, webrtc.advertise), *addresses])}, {ports}")
    if webrtc.ports and webrtc.ports[1] - webrtc.ports[0] + 1 < settings.max_calls:
        yield Finding("warn", "There are fewer ports than max_calls. Widen webrtc.ports.")


def _store(settings: Settings) -> Iterator[Finding]:
    name, file = location(settings), settings.data_dir / FILE
    if not settings.store.url:
        nearest = next(path for path in (file, *file.parents) if path.exists())
        if not os.access(nearest, os.W_OK):
            raise SetupError(f"{nearest} cannot be written. Change its owner, or choose another --data-dir.")
        if nearest.name != FILE:
            yield Finding("ok", f"{name} will be made at the first start")
            return
    try:
        with contextlib.closing(Database(settings, upgrade=False)) as database:
            found = database.format
    except SetupError as error:
        raise SetupError(f"{error}. Check that it is running, and store.url.") from error
    if found and found > FORMAT:
        raise SetupError(f"{name} was written by a newer version. Upgrade Antiphon.")
    yield Finding("ok", f"{name} " + ("is up to date" if found == FORMAT else "will be migrated at the next start"))


def _model_servers(settings: Settings) -> Iterator[Finding]:
    async def examine_all() -> list[Finding]:
        endpoints = (("talker", settings.talker), ("reasoner", settings.reasoner))
        llms = [RemoteLLM(one, one.model, role) for role, one in endpoints if one.base_url and one.model]
        upstreams = [llm.upstream for llm in llms]
        upstreams += [RemoteASR(settings.asr).upstream] if settings.asr.base_url else []
        upstreams += [speech_upstream(settings.tts.server)] if settings.tts.server else []
        found = await asyncio.gather(*(_server(one, server) for one in upstreams for server in one.servers))
        reasons = llms and (settings.reasoner.base_url or not settings.reasoner.model) and llms[-1].upstream.healthy
        return [*found, await _tool_use(llms[-1])] if reasons else found

    yield from asyncio.run(examine_all()) or [Finding("ok", "None is configured")]


async def _server(upstream: Upstream, server: Server) -> Finding:
    try:
        await upstream.probe(server)
    except (Refused, Unavailable) as error:
        advice = f"Check that it is running at {server.client.base_url.copy_with(userinfo=b'')}, and its api_key."
        with contextlib.suppress(OpenAIError):
            served = [model.id async for model in server.client.models.list(timeout=2)]
            advice = "Its log has the cause." if server.model in served else f"Set model to one of {served[:10]}."
        return Finding("fail", f"{str(error).rstrip('.')}. {advice}")
    return Finding("ok", f"{server.setting} answers as {server.model}")


async def _tool_use(llm: RemoteLLM) -> Finding:
    tool = ToolSpec("tell_time", "Tell the current time.", {"type": "object", "properties": {}})
    advice = "vLLM needs --enable-auto-tool-choice and the model's --tool-call-parser."
    try:
        calls = await llm.call_tools([Message("user", "Use your tool: what time is it?")], [tool], False, Tokens())
    except (RuntimeError, ValueError, KeyError) as error:
        return Finding("fail", f"Tools cannot be offered: {error}. {advice}")
    return Finding("ok", "The reasoner calls tools") if calls else Finding("warn", f"No tool was called. {advice}")
