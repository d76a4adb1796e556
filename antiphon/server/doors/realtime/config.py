"""A session's settings: each change is merged in, checked whole, and only then takes effect."""

from dataclasses import dataclass, replace

from pydantic_core import to_json

from antiphon.errors import ClientError
from antiphon.server.call.options import Options
from antiphon.server.doors.dialect import Json
from antiphon.server.doors.formats import Format
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.realtime import shapes
from antiphon.server.doors.shapes import MOST_BODY_BYTES, merged, parse


@dataclass(frozen=True)
class Config:
    fields: Json
    fixed: Json  # by a client secret
    parsed: shapes.SessionConfig
    options: Options
    overrides: Overrides

    @classmethod
    async def of(cls, fields: Json, fixed: Json, overrides: Overrides) -> Config:
        if len(to_json(fields)) > MOST_BODY_BYTES:  # updates merge, so they could add up without end
            raise ClientError("session_too_large", f"A session's settings may have at most {MOST_BODY_BYTES} bytes.")
        parsed = parse(shapes.SessionConfig, fields)
        return cls(fields, fixed, parsed, await parsed.options(overrides), overrides)

    @classmethod
    async def initial(cls, secret: Json, overrides: Overrides) -> Config:
        """A secret fixes what it sets, except for how the audio travels and a model that is no agent's name."""
        config = await cls.of(merged(shapes.DEFAULTS, secret), {}, overrides)
        fixed = {name: value for name, value in secret.items() if name not in ("model", "audio")}
        if config.parsed.model in overrides.agents:
            fixed["model"] = config.parsed.model
        if voice := config.parsed.audio.output.model_dump()["voice"]:
            fixed["audio"] = {"output": {"voice": voice}}
        return replace(config, fixed=fixed)

    async def changed(self, update: Json) -> Config:
        fields = merged(self.fields, update)
        for name, value in self.fixed.items():
            if merged(fields, {name: value}) != fields:
                raise _fixed(name)
        return await self.of(fields, self.fixed, self.overrides)

    def allow_instructions(self) -> None:
        """For words that would instruct the agent by another route."""
        self.overrides.allow("instructions")
        if "instructions" in self.fixed:
            raise _fixed("instructions")

    @property
    def input_format(self) -> Format:
        return (self.parsed.audio.input.format or shapes.Format()).format

    @property
    def output_format(self) -> Format:
        return (self.parsed.audio.output.format or shapes.Format()).format

    @property
    def transcribes(self) -> bool:
        return self.parsed.type == "transcription" or self.parsed.audio.input.transcription is not None

    def resource(self, session_id: str) -> Json:
        if self.parsed.type == "realtime":
            return self.fields | {"id": session_id, "object": "realtime.session"}
        audio = {"input": self.fields["audio"].get("input")}
        return {"id": session_id, "object": "realtime.transcription_session", "type": "transcription", "audio": audio}


def _fixed(name: str) -> ClientError:
    return ClientError("fixed_by_client_secret", f"The client secret fixes the session's {name}.", 403, name)
