"""Starts a server in a process of its own, and stops it afterwards."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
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


@contextlib.contextmanager
def module(name: str, *arguments: str, **environment: str) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command, began = [sys.executable, "-m", name, *arguments, "--port", str(port)], time.monotonic()
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | environment) as process:
        try:
            while not _ready(f"http://127.0.0.1:{port}"):
                if process.poll() is not None:
                    raise RuntimeError(f"{name} stopped before it was ready")
                time.sleep(0.1)
            yield Running(f"http://127.0.0.1:{port}", psutil.Process(process.pid), time.monotonic() - began)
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
        return httpx2.get(f"{url}/readyz", timeout=60, verify=False).is_success
    except httpx2.TransportError:
        return False
