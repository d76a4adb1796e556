"""Every setting. Defaults, then a TOML file, then ANTIPHON_* variables, then flags."""

import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_cache_path, user_data_path
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl, IPvAnyAddress, SecretStr, ValidationError
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict, SettingsError

from antiphon.conversation.cues import Eagerness
from antiphon.errors import SetupError, explain

Depth = Literal["low", "medium", "high"]
Behavior = Literal["non_blocking", "blocking"]
Scheduling = Literal["when_idle", "interrupt", "silent"]
Override = Literal["instructions", "tools", "voice"]
Seconds = Annotated[float, Field(gt=0)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class AsrSettings(Section):
    model: str = "openai/whisper-base"
    engine: Literal["openvino", "faster-whisper"] = "openvino"
    languages: list[str] = Field(default=["en"], min_length=1)
    vocabulary: list[str] = []


class Endpoint(Section):
    base_url: HttpUrl | None = None
    api_key: SecretStr | None = None
    timeout_s: Seconds = 20


class TalkerSettings(Endpoint):
    model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    history_tokens: int = Field(default=600, ge=200)
    reply_tokens: int = Field(default=300, ge=16)
    cache_tokens: int = Field(default=6144, ge=1024)


class ReasonerSettings(Endpoint):
    model: str | None = None
    depth: Depth = "medium"
    vision: bool = False
    timeout_s: Seconds = 60
    embedder: str = "Xenova/all-MiniLM-L6-v2"
    min_similarity: float = Field(default=0.28, ge=-1, le=1)
    update_every_s: Seconds = 8
    finish_within_s: Seconds = 30


class TtsSettings(Section):
    model: str = "rhasspy/piper-voices"
    voices: list[str] = Field(default=["en_US-ljspeech-medium"], min_length=1)
    speed: float = Field(default=1.0, ge=0.5, le=2)
    pronunciations: dict[str, str] = {}


class TurnSettings(Section):
    eagerness: Eagerness = "medium"
    silence_s: float | None = Field(default=None, ge=0, le=10)
    push_to_talk: bool = False
    interruptible: bool = True
    noise_suppression: bool = False
    ignore_side_speech: bool = True
    listening_sounds: bool = False
    still_there_after_s: float = Field(default=90, ge=0)
    still_there: str = "Are you still there?"
    hang_up_after_s: Seconds = 45
    goodbye: str = "I haven't heard anything, so I'll end the call. Goodbye."


class ClientSettings(Section):
    may_override: set[Override] = {"instructions", "tools", "voice"}
    voices: dict[str, str] = {}
    instruction_characters: int = Field(default=12_000, ge=0)
    tool_timeout_s: Seconds = 600


class IceServer(Section):
    url: str = Field(pattern=r"^(stun|turns?):")
    username: str | None = None
    credential: SecretStr | None = None


class WebRtcSettings(Section):
    ice_servers: list[IceServer] = []
    addresses: list[IPvAnyAddress] = []
    connect_timeout_s: Seconds = 10


class BillingSettings(Section):
    price_per_minute: Decimal = Field(default=Decimal("0.05"), ge=0, max_digits=20)
    currency: str = Field(default="USD", pattern=r"^[A-Z]{3}$")


class ToolOptions(Section):
    """How one tool behaves in a conversation."""

    behavior: Behavior = "non_blocking"
    scheduling: Scheduling = "when_idle"
    status: str | None = None
    timeout_s: Seconds = 60
    confirm: bool = False
    side_effects: bool = False
    examples: tuple[str, ...] = ()
    catch_all: bool = False
    update_every_s: Seconds | None = None


class HttpTool(ToolOptions):
    name: str = Field(pattern=r"^[\w-]{1,64}$")
    description: str
    url: str = Field(pattern=r"^https?://[^/{}?#]+(/|\?|$)")  # an argument can never choose the host
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    headers: dict[str, SecretStr] = {}
    parameters: dict[str, Any] = {"type": "object", "properties": {}}


class McpServer(Section):
    command: list[str] = []
    env: dict[str, SecretStr] = {}
    url: HttpUrl | None = None
    headers: dict[str, SecretStr] = {}
    tools: dict[str, ToolOptions] = {}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANTIPHON_", env_nested_delimiter="__", extra="forbid")

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    data_dir: UserPath = user_data_path("antiphon")
    models_dir: UserPath = user_cache_path("antiphon") / "models"
    tls_cert: UserPath | None = None
    tls_key: UserPath | None = None
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    max_calls: int = Field(default=8, ge=1)
    peer_timeout_s: Seconds = 10
    shutdown_notice_s: float = Field(default=2, ge=0)

    asr: AsrSettings = AsrSettings()
    talker: TalkerSettings = TalkerSettings()
    reasoner: ReasonerSettings = ReasonerSettings()
    tts: TtsSettings = TtsSettings()
    turns: TurnSettings = TurnSettings()
    clients: ClientSettings = ClientSettings()
    webrtc: WebRtcSettings = WebRtcSettings()
    billing: BillingSettings = BillingSettings()
    http_tools: list[HttpTool] = []
    mcp_servers: list[McpServer] = []


def load_settings(file: Path | None = None, **flags: Any) -> Settings:
    from_file = _read(file) if file else {}

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(cls, settings_cls: Any, init_settings: Any, env_settings: Any, **_: Any) -> Any:  # type: ignore[override]
            return init_settings, env_settings, InitSettingsSource(settings_cls, from_file)

    try:
        return Layered(**{name: value for name, value in flags.items() if value is not None})
    except (ValidationError, SettingsError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else f"{error}: expected JSON"
        raise SetupError(f"In an ANTIPHON_* variable or a flag: {cause}") from error


def _read(file: Path) -> dict[str, Any]:
    class FileAlone(Settings):
        @classmethod
        def settings_customise_sources(cls, settings_cls: Any, init_settings: Any, **_: Any) -> Any:  # type: ignore[override]
            return (init_settings,)

    try:
        values = tomllib.loads(file.read_text("utf-8-sig"))
        FileAlone(**values)
    except ValidationError as error:
        raise SetupError(f"{file}: {explain(error)}") from error
    except (OSError, ValueError) as error:
        raise SetupError(f"{file}: cannot be read as UTF-8 TOML: {error}") from error
    return values
