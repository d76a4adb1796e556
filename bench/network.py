"""Calls across two NATs, in network namespaces on this machine: direct, relayed, and over a bad line. Needs root.

caller --- router === host --- server
192.168.1.2  203.0.113.1  203.0.113.2  172.17.0.2

The host forwards the server's ports as Docker's bridge does, and runs coturn.
"""

import asyncio
import contextlib
import ctypes
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import typer
from aioice.ice import StunProtocol

from antiphon.testing.lines import over_webrtc
from bench import servers
from bench.accuracy import error_rate
from bench.race import play, summary
from bench.recordings import read_clips

PUBLIC = "203.0.113.2"
PLACES = ("caller", "router", "host", "server")
LINKS = [("192.168.1.2", "192.168.1.1"), ("203.0.113.1", PUBLIC), ("172.17.0.1", "172.17.0.2")]
FORWARDED = "; ".join(
    f"ip daddr {PUBLIC} {ports} dnat to 172.17.0.2" for ports in ("udp dport 40000-40009", "tcp dport 10000-65535")
)
ONLY_THE_RELAY = """table ip wall { chain through { type filter hook forward priority 0
    iifname "inward" udp dport != 3478 drop; }; }"""
LOSS, JITTER_S = 0.05, 0.05  # each way


@dataclass(frozen=True)
class Site:
    url: str
    key: str


def name_of(place: str) -> str:
    return f"antiphon-{os.getpid()}-{place}"


def run(place: str, command: str, given: str | None = None) -> None:
    subprocess.run(["ip", "netns", "exec", name_of(place), *command.split()], input=given, text=True, check=True)


@contextlib.contextmanager
def inside(place: str) -> Iterator[None]:
    """This thread's new sockets and processes are there."""
    with open("/proc/thread-self/ns/net") as before, open(f"/run/netns/{name_of(place)}") as there:
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.setns(there.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"cannot enter {place}")
        try:
            yield
        finally:
            libc.setns(before.fileno(), 0)


@contextlib.contextmanager
def network() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for place in PLACES:
            subprocess.run(["ip", "netns", "add", name_of(place)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name_of(place)])
            run(place, "ip link set lo up")
            run(place, "sysctl -qw net.ipv4.ip_forward=1")
        for near, far, addresses in zip(PLACES, PLACES[1:], LINKS, strict=False):
            run(near, f"ip link add name outward type veth peer name inward netns {name_of(far)}")
            for place, link, address in zip((near, far), ("outward", "inward"), addresses, strict=True):
                run(place, f"ip address add {address}/24 dev {link}")
                run(place, f"ip link set {link} up")
        run("caller", "ip route add default via 192.168.1.1")
        run("server", "ip route add default via 172.17.0.1")
        nat = "chain {0}_ {{ type nat hook {0} priority {1}; {2}; }};".format
        masquerade = nat("postrouting", 100, 'oifname "outward" masquerade random')
        run("router", "nft -f -", f"table ip nat {{ {masquerade} }}")
        chains = nat("prerouting", -100, FORWARDED) + nat("output", -100, FORWARDED)
        run(
            "host",
            "nft -f -",
            f"table ip nat {{ {chains} {nat('postrouting', 100, 'ip saddr 172.17.0.2 masquerade')} }}",
        )
        yield


@contextlib.contextmanager
def site(**environment: str) -> Iterator[Site]:
    secret = secrets.token_hex(16)
    relay = ["turnserver", "-c", "deploy/turnserver.conf", "--log-file=/dev/null", "--no-stdout-log", "--simple-log"]
    relay += [f"--static-auth-secret={secret}", f"--allowed-peer-ip={PUBLIC}"]
    webrtc = {
        "ports": [40000, 40009],
        "advertise": [PUBLIC],
        "turn": {"urls": [f"turn:{PUBLIC}:3478"], "secret": secret},
    }
    with network(), tempfile.TemporaryDirectory() as data_dir, contextlib.ExitStack() as stack:
        key = subprocess.check_output([sys.executable, "-m", "antiphon", "keys", "create", "--data-dir", data_dir])
        with inside("host"):
            stack.enter_context(servers.program(relay, "", ready=""))
        with inside("server"):
            arguments = ["serve", "--host", "0.0.0.0", "--data-dir", data_dir]
            server = stack.enter_context(
                servers.module("antiphon", *arguments, ANTIPHON_WEBRTC=json.dumps(webrtc), **environment)
            )
        yield Site(server.url.replace("127.0.0.1", PUBLIC), key.decode().strip())


@contextlib.contextmanager
def bad_line() -> Iterator[None]:
    """Drops, delays and so reorders packets at the caller's socket, since not every kernel has netem."""
    chance, connection_made = random.Random(0), StunProtocol.connection_made

    def impair(protocol: Any, transport: Any) -> None:
        def carry(deliver: Callable[..., None], *packet: Any) -> None:
            if chance.random() >= LOSS:
                delay = JITTER_S + chance.uniform(-JITTER_S, JITTER_S)
                asyncio.get_running_loop().call_later(delay, lambda: closing() or deliver(*packet))

        closing = getattr(transport, "is_closing", lambda: False)  # a relay's transport has none
        transport.sendto = partial(carry, transport.sendto)
        protocol.datagram_received = partial(carry, protocol.datagram_received)
        connection_made(protocol, transport)

    with patch.object(StunProtocol, "connection_made", impair):
        yield


def main(folder: Path, limit: int | None = None) -> None:
    def measure(label: str) -> None:
        with inside("caller"):
            results = asyncio.run(play(found.url, partial(over_webrtc, key=found.key), clips, one_call=False))
        errors = error_rate([clip.text or "" for clip in clips], [result.transcript for result in results])
        print(label, json.dumps(summary(results)), f"word error rate {errors:.1f}%", flush=True)

    if not (clips := [clip for clip in read_clips(folder) if clip.text][:limit]):
        raise SystemExit(f"No recording in {folder} has a text in the manifest")
    with site() as found:
        measure("direct")
        with bad_line():
            measure("bad line")
        run("router", "nft -f -", ONLY_THE_RELAY)
        measure("relayed")


if __name__ == "__main__":
    typer.run(main)
