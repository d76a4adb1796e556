"""Stock SIP programs as callers: sipp and baresip."""

import asyncio
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr

from antiphon.conversation.audio import RATE, Samples
from bench.servers import free_port


async def _run(folder: Path, *command: str) -> str:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe)
    output = b"".join(await process.communicate()).decode(errors="replace")
    assert process.returncode == 0, output[-3000:]
    return output


async def sipp(folder: Path, port: int, calls: int, transport: str = "u1") -> list[float]:
    """Its stock caller, one call after another. Returns the milliseconds to each 200, and fails if any call does."""
    command = f"sipp -sn uac 127.0.0.1:{port} -i 127.0.0.1 -p {free_port()} -t {transport} -m {calls} -l 1 -r 100"
    await _run(folder, *f"{command} -d 50 -nostdin -timeout 300s -timeout_error -trace_rtt -rtt_freq 1".split())
    [times] = folder.glob("*_rtt.csv")
    return [float(found) for found in re.findall(r"(?m)^[\d.]+;([\d.]+);", times.read_text())]


async def baresip(
    folder: Path, port: int, says: Samples, codec: str = "PCMU", certificate: Path | None = None
) -> Samples:
    """Plays a recording and hangs up at its end. Returns what it heard. With a certificate, over TLS and SRTP."""
    soundfile.write(folder / "says.wav", soxr.resample(says, RATE, 8000), 8000, "PCM_16")
    modules = "".join(
        f"module {name}.so\n" for name in ("g711", "aufile", "aubridge", "sndfile", "srtp", "account", "menu")
    )
    (folder / "config").write_text(
        f"module_path /usr/lib/baresip/modules\nsip_listen 127.0.0.1:0\nnet_interface 127.0.0.1\nsnd_path {folder}\n"
        f"audio_source aufile,{folder}/says.wav\naudio_player aubridge,out\naudio_alert aubridge,out\n{modules}"
        + f"sip_cafile {certificate}\n"
        * bool(certificate)
    )
    secure = ";mediaenc=srtp-mand" * bool(certificate)
    (folder / "accounts").write_text(f"<sip:+15550100@127.0.0.1>;regint=0;audio_codecs={codec}{secure}\n")
    target = f"sip:100@127.0.0.1:{port}" + ";transport=tls" * bool(certificate)
    seconds = str(round(len(says) / RATE) + 1)
    output = await _run(folder, "baresip", "-4", "-f", str(folder), "-t", seconds, "-e", f"/dial {target}")
    assert "Call established" in output, output
    [heard] = folder.glob("dump-*-dec.wav")
    return np.asarray(soxr.resample(soundfile.read(heard, dtype="float32")[0], 8000, RATE))
