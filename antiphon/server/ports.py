"""Binds the sockets that the server listens on."""

import errno
import random
import socket

from antiphon.errors import SetupError


def listen(host: str, port: int, shared: bool = False, setting: str = "--host or --port") -> socket.socket:
    try:
        return socket.create_server((host, port), family=_family(host), reuse_port=shared)
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with {setting}."
        ) from error


def listen_udp(host: str, port: int, setting: str) -> socket.socket:
    try:
        return media_socket(host, (port, port))
    except OSError as error:
        raise SetupError(f"{setting}: cannot listen on UDP port {port}: {error.strerror}.") from error


def media_socket(address: str, ports: tuple[int, int] | None, every: int = 1) -> socket.socket:
    """On any free port of the range. The kernel knows which are, so workers need not agree."""
    choices = range(ports[0], ports[1] + 1, every) if ports else range(1)
    udp, start = socket.socket(_family(address), socket.SOCK_DGRAM), random.randrange(len(choices))
    for step in range(len(choices)):
        try:
            udp.bind((address, choices[(start + step) % len(choices)]))
            return udp
        except OSError as error:
            failure = error
            if error.errno != errno.EADDRINUSE:
                break
    udp.close()
    raise failure


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
