"""Has pytest collect NAME.call.toml files. Every pytest run loads this, so only a script imports the server."""

import asyncio
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from antiphon.errors import SetupError

_PLAYER = pytest.StashKey[Callable[[Path], Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("antiphon", "scripted calls")
    group.addoption("--antiphon-audio", action="store_true", help="Speak and listen in real time, in place of text.")
    group.addoption("--antiphon-config", type=Path, help="A TOML file of settings.")
    group.addoption("--antiphon-url", help="Call this running server.")


def pytest_collect_file(parent: pytest.Collector, file_path: Path) -> pytest.Collector | None:
    return ScriptFile.from_parent(parent, path=file_path) if file_path.name.endswith(".call.toml") else None


class ScriptFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield ScriptedCall.from_parent(self, name="call")


class ScriptedCall(pytest.Item):
    def runtest(self) -> None:
        try:
            if _PLAYER not in self.config.stash:
                self.config.stash[_PLAYER] = _player(self.config)
            outcome = self.config.stash[_PLAYER](self.path)
        except SetupError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if outcome.problems:
            pytest.fail(f"{outcome.problems[0]}\n{outcome}", pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, self.path.name


def _player(config: pytest.Config) -> Callable[[Path], Any]:
    from antiphon.settings import load_settings
    from antiphon.testing.rehearsal import Rehearsal

    options, key = config.option, os.environ.get("ANTIPHON_API_KEY", "none")
    rehearsal = Rehearsal(load_settings(options.antiphon_config), options.antiphon_audio, options.antiphon_url, key)
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)  # one loop, which a model server's client is tied to
    config.add_cleanup(runner.close)
    return lambda path: runner.run(rehearsal.run(path))
