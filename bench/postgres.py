"""A PostgreSQL cluster of our own in a temporary folder, from the binaries on this machine."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psycopg

_FOUND = [*filter(None, [shutil.which("initdb")]), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
BINARIES = Path(_FOUND[-1]).parent if _FOUND else None
USER = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root


class Cluster:
    def __init__(self, folder: str) -> None:
        self._folder, self._numbers = folder, itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._run("initdb", "--auth=trust", "--username=antiphon", "--encoding=UTF8", "--no-sync")

    def start(self) -> None:
        options = f"-p {self._port} -k {self._folder} -h 127.0.0.1"
        self._run("pg_ctl", "start", "--log", f"{self._folder}/log", "--options", options)

    def stop(self) -> None:
        self._run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self) -> str:
        server, name = f"postgresql://antiphon@127.0.0.1:{self._port}", f"antiphon{next(self._numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program: str, *arguments: str) -> None:
        command = [f"{BINARIES}/{program}", *arguments, "-D", self._folder]
        subprocess.run(command, user=USER, cwd="/", check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def cluster() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder:
        if USER:
            shutil.chown(folder, USER)
        (made := Cluster(folder)).start()
        try:
            yield made
        finally:
            made.stop()
