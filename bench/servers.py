"""Starts a server in a process of its own, and stops it afterwards."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx2
import psutil

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Running:
    url: str
    process: psutil.Process
    ready_s: float

    @property
    def resident_gb(self) -> float:
        return float(self.process.memory_info().rss / 1e9)

    @property
    def loop_cpu_s(self) -> float:
        """Of the event loop's thread, which does all of a call's work but the large models'."""
        return next(one.user_time + one.system_time for one in self.process.threads() if one.id == self.process.pid)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def module(name: str, *arguments: str, **environment: str) -> contextlib.AbstractContextManager[Running]:
    port = free_port()
    command = [sys.executable, "-m", name, *arguments, "--port", str(port)]
    return program(command, f"http://127.0.0.1:{port}", **environment)


@contextlib.contextmanager
def program(command: Sequence[str], url: str, ready: str = "/readyz", **environment: str) -> Iterator[Running]:
    began = time.monotonic()
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | environment) as process:
        try:
            while ready and not _ready(url + ready):
                if process.poll() is not None:
                    raise RuntimeError(f"{' '.join(command[:3])} stopped before it was ready")
                time.sleep(0.1)
            yield Running(url, psutil.Process(process.pid), time.monotonic() - began)
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


@contextlib.contextmanager
def antiphon(*arguments: str, **environment: str) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as data_dir:
        local = {"ANTIPHON_WEBRTC__ADDRESSES": '["127.0.0.1"]', "ANTIPHON_DATA_DIR": data_dir}
        with module("antiphon", "serve", *arguments, **local | environment) as running:
            yield running


def _ready(url: str) -> bool:
    try:
        return httpx2.get(url, timeout=60, verify=False).is_success
    except httpx2.TransportError:
        return False
