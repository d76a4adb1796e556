"""Runs script files, each against a new server of its own that shares one load of the models."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from soundfile import SoundFileError
from websockets import WebSocketException

from antiphon.errors import SetupError
from antiphon.models.protocols import Models
from antiphon.server.agent_file import forget_modules
from antiphon.settings import Settings
from antiphon.testing.clips import Clip, recorded, spoken
from antiphon.testing.playing import Outcome, play
from antiphon.testing.script import Script, Turn, read_script

# Nothing else of the settings applies, so that a test reaches no real ledger, webhook or telephone line.
_KEPT = ("models_dir", "asr", "talker", "reasoner", "tts", "turns", "agents", "http_tools", "mcp_servers")


class Rehearsal:
    def __init__(
        self,
        settings: Settings,
        audio: bool = False,
        url: str | None = None,
        key: str = "none",
        models: Models | None = None,
    ) -> None:
        """With a `url`, scripts run against that server and whatever agent it has."""
        self._settings, self._audio, self._url, self._key, self._models = settings, audio, url, key, models
        self._folders: set[Path] = set()

    async def run(self, path: Path) -> Outcome:
        script = read_script(path)
        clips = [self._clip(turn, path) for turn in script.turn]
        async with contextlib.nullcontext(self._url) if self._url else self._serving(script, path) as url:
            try:
                return await play(script, clips, url, self._key, self._audio)
            except (OSError, WebSocketException) as error:
                raise SetupError(f"No call could be made to {url}: {error}") from error

    def _clip(self, turn: Turn, path: Path) -> Clip | None:
        if turn.play and (self._audio or not turn.say):
            try:
                return recorded(turn.play)
            except (OSError, ValueError, SoundFileError) as error:
                raise SetupError(f"{path}: play: {turn.play} cannot be read as audio: {error}") from error
        return spoken(turn.say, models_dir=self._settings.models_dir) if turn.say and self._audio else None

    @contextlib.asynccontextmanager
    async def _serving(self, script: Script, path: Path) -> AsyncIterator[str]:
        from antiphon.models.loading import load_models, prepare_models
        from antiphon.server.roster import agent_files, load_agents
        from antiphon.server.serving import Server

        files = agent_files(self._settings, script.agent_file)
        before, self._folders = self._folders, {file.resolve().parent for file in files.values()}
        forget_modules(before - self._folders)  # another agent's neighbours may have the same names as this one's
        agents = load_agents(files)
        if not script.agent_file and script.agent not in agents:
            raise SetupError(f"{path}: agent: expected a .py file or a name from [agents], not '{script.agent}'")
        if not self._models:
            await asyncio.to_thread(prepare_models, self._settings)
            self._models = await load_models(self._settings)
        with tempfile.TemporaryDirectory() as folder:
            kept = {name: getattr(self._settings, name) for name in _KEPT}
            settings = Settings.model_construct(**kept, port=0, data_dir=Path(folder), shutdown_notice_s=0)
            async with (server := Server(settings, agents)).running(self._models):
                yield server.url
