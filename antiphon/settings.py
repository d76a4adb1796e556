"""Every setting. Defaults, then a TOML file, then ANTIPHON_* variables, then flags."""

import base64
import ipaddress
import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_cache_path, user_data_path
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    IPvAnyAddress,
    IPvAnyNetwork,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict, SettingsError

from antiphon.conversation.cues import Eagerness
from antiphon.errors import SetupError, explain

Depth = Literal["low", "medium", "high"]
Behavior = Literal["non_blocking", "blocking"]
Scheduling = Literal["when_idle", "interrupt", "silent"]
Override = Literal["instructions", "tools", "voice"]
WebhookEvent = Literal[
    "call.started", "call.ended", "call.transfer", "call.outcome", "live.transport.incoming", "realtime.call.incoming"
]
SipTransport = Literal["udp", "tcp", "tls"]
Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(gt=0)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Name = Annotated[str, Field(max_length=200, pattern=r"^[^\s\p{Cc}](?:\P{Cc}*[^\s\p{Cc}])?$")]  # of a tenant or an agent
Price = Annotated[Decimal, Field(ge=0, le=1_000_000, max_digits=20)]
DEFAULT = "default"  # tenant, and agent


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def bare_number(written: str) -> str:
    """Without the spaces, dashes and brackets that people write a number with. A name stays as it is."""
    bare = re.sub(r"[\s().\u2010-\u2015-]", "", written)
    return bare if re.fullmatch(r"\+?[0-9*]+", bare) else written


def _is_a_range(ports: tuple[int, int]) -> tuple[int, int]:
    if not 0 < ports[0] <= ports[1] <= 65535:
        raise ValueError("expected the first and the last, such as [40000, 40099]")
    return ports


PortRange = Annotated[tuple[int, int], AfterValidator(_is_a_range)]
Dialled = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(bare_number)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Fallback(Section):
    base_url: HttpUrl
    api_key: SecretStr | None = None
    model: str | None = None


class Endpoint(Section):
    base_url: HttpUrl | None = None
    api_key: SecretStr | None = None
    timeout_s: Seconds = 20
    fallback: Fallback | None = None

    @model_validator(mode="after")
    def _falls_back_from_a_server(self) -> Self:
        if self.fallback and not self.base_url:
            raise ValueError("fallback: expected base_url as well")
        return self


class AsrSettings(Endpoint):
    model: str = "openai/whisper-base"
    engine: Literal["openvino", "faster-whisper"] = "openvino"
    device: Literal["cpu", "cuda"] = "cpu"
    batch: int | None = Field(default=None, ge=1, le=256)
    timeout_s: Seconds = 5
    languages: list[str] = Field(default=["en"], min_length=1)
    vocabulary: list[str] = []

    @model_validator(mode="after")
    def _engine_can(self) -> Self:
        if self.engine == "openvino" and (self.device == "cuda" or (self.batch or 1) > 1):
            raise ValueError('engine: expected "faster-whisper" for CUDA or for batches')
        return self


class LlmEndpoint(Endpoint):
    server: Literal["vllm", "llama.cpp", "other"] = "other"
    extra_body: dict[str, Any] = {}


class TalkerSettings(LlmEndpoint):
    model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    history_tokens: int = Field(default=600, ge=200)
    reply_tokens: int = Field(default=300, ge=16)
    cache_tokens: int = Field(default=5120, ge=1024)


class ReasonerSettings(LlmEndpoint):
    model: str | None = None
    depth: Depth = "medium"
    vision: bool = False
    timeout_s: Seconds = 60
    embedder: str = "Xenova/all-MiniLM-L6-v2"
    min_similarity: float = Field(default=0.28, ge=-1, le=1)
    update_every_s: Seconds = 8
    finish_within_s: Seconds = 30


class SpeechServer(Endpoint):
    base_url: HttpUrl
    model: str
    voices: dict[str, str] = Field(min_length=1)  # ours, to the server's
    timeout_s: Seconds = 3


class TtsSettings(Section):
    model: str = "rhasspy/piper-voices"
    voices: list[str] = Field(default=["en_US-ljspeech-medium"], min_length=1)
    speed: float = Field(default=1.0, ge=0.5, le=2)
    pronunciations: dict[str, str] = {}
    pool: int = Field(default=0, ge=0, le=256)
    server: SpeechServer | None = None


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


class Relay(Section):
    urls: list[Annotated[str, Field(pattern=r"^turns?:")]] = Field(min_length=1)
    secret: SecretStr = Field(min_length=16)
    ttl_s: int = Field(default=3600, ge=1)


class WebRtcSettings(Section):
    ice_servers: list[IceServer] = []
    addresses: list[IPvAnyAddress] = []
    advertise: list[IPvAnyAddress] = []
    ports: PortRange | None = None
    turn: Relay | None = None
    connect_timeout_s: Seconds = 10


class Number(Section):
    """What becomes of calls to one number."""

    tenant: Name = DEFAULT
    agent: Name | None = None
    transfer_to: Dialled | None = None
    wait_for_accept: bool = False


class PhoneSettings(Section):
    numbers: dict[Dialled, Number] = {"*": Number()}
    allowed_prefixes: list[Dialled] = []
    calls_per_minute: int = Field(default=6, ge=1)
    ring_s: Seconds = 30
    longest_call_out_s: Seconds = 600


class Trunk(Section):
    host: str = Field(pattern=r"^[A-Za-z0-9.:-]+$")
    port: Port = 5060
    transport: SipTransport = "udp"
    networks: list[IPvAnyNetwork] = []
    username: str | None = Field(default=None, pattern=r"^[\w.+*-]+$")
    password: SecretStr | None = None
    registers: bool = False

    @model_validator(mode="after")
    def _has_a_name(self) -> Self:
        if (self.registers or self.password) and not self.username:
            raise ValueError("username: expected one, to register or to use a password")
        return self


class SipSettings(Section):
    port: Port | None = None
    tls_port: Port | None = None
    host: IPvAnyAddress | None = None
    advertise: IPvAnyAddress | None = None
    media_ports: PortRange = (20000, 20999)
    trunks: list[Trunk] = []


class TwilioSettings(Section):
    auth_token: SecretStr = Field(min_length=16)
    public_url: HttpUrl


class ClusterSettings(Section):
    address: IPvAnyAddress | None = None
    port: int = Field(default=0, ge=0, le=65000)


class Rate(Section):
    price_per_minute: Price = Decimal("0.05")
    currency: str = Field(default="USD", pattern=r"^[A-Z]{3}$")
    increment_s: float = Field(default=0.001, ge=0.001, le=3600)
    minimum_s: float = Field(default=0, ge=0, le=3600)


class SpecialRate(Rate):
    tenant: Name | None = None
    agent: Name | None = None
    price_per_minute: Price


class BillingSettings(Rate):
    rates: list[SpecialRate] = []

    def rate(self, tenant: str, agent: str) -> Rate:
        """The most particular one. What it leaves out comes from the general rate."""
        special = {(rate.tenant, rate.agent): rate for rate in self.rates}
        found = special.get((tenant, agent)) or special.get((tenant, None)) or special.get((None, agent)) or self
        fields = set(Rate.model_fields)
        return Rate(**self.model_dump(include=fields) | found.model_dump(include=fields, exclude_unset=True))


class Tenant(Section):
    agents: list[Name] | None = Field(default=None, min_length=1)
    max_calls: int | None = Field(default=None, ge=0)
    max_call_s: float | None = Field(default=None, ge=1)
    monthly_spend: Decimal | None = Field(default=None, ge=0, max_digits=20)


class StoreSettings(Section):
    url: SecretStr | None = None
    keep_days: float = Field(default=30, ge=0, le=36_500)
    record_audio: Literal["never", "on_request", "always"] = "on_request"


class Webhook(Section):
    url: HttpUrl
    secret: SecretStr = Field(min_length=16)
    tenant: Name | None = None
    events: set[WebhookEvent] = {"call.started", "call.ended"}

    def wants(self, event: WebhookEvent, tenant: str) -> bool:
        return event in self.events and self.tenant in (None, tenant)

    @property
    def key(self) -> bytes:
        secret = self.secret.get_secret_value()
        return base64.b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else secret.encode()

    @model_validator(mode="after")
    def _has_a_key(self) -> Self:
        try:
            self.key  # noqa: B018
        except ValueError:
            raise ValueError("secret: expected base64 after whsec_") from None
        return self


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
    agent: Name = DEFAULT
    url: str = Field(pattern=r"^https?://[^/{}?#]+(/|\?|$)")  # an argument can never choose the host
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    headers: dict[str, SecretStr] = {}
    parameters: dict[str, Any] = {"type": "object", "properties": {}}


class McpServer(Section):
    agent: Name = DEFAULT
    command: list[str] = []
    env: dict[str, SecretStr] = {}
    url: HttpUrl | None = None
    headers: dict[str, SecretStr] = {}
    tools: dict[str, ToolOptions] = {}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANTIPHON_", env_nested_delimiter="__", extra="forbid")

    host: str = "127.0.0.1"
    port: Port = 8000
    data_dir: UserPath = user_data_path("antiphon")
    models_dir: UserPath = user_cache_path("antiphon") / "models"
    tls_cert: UserPath | None = None
    tls_key: UserPath | None = None
    allowed_hosts: list[str] = []
    allowed_origins: list[str] = []
    max_calls: int = Field(default=8, ge=1)
    workers: int = Field(default=1, ge=1, le=256)
    peer_timeout_s: Seconds = 10
    resume_within_s: float = Field(default=60, ge=0)
    shutdown_notice_s: float = Field(default=2, ge=0)
    log_format: Literal["text", "json"] = "text"
    traces_url: HttpUrl | None = None

    asr: AsrSettings = AsrSettings()
    talker: TalkerSettings = TalkerSettings()
    reasoner: ReasonerSettings = ReasonerSettings()
    tts: TtsSettings = TtsSettings()
    turns: TurnSettings = TurnSettings()
    clients: ClientSettings = ClientSettings()
    webrtc: WebRtcSettings = WebRtcSettings()
    phone: PhoneSettings = PhoneSettings()
    sip: SipSettings = SipSettings()
    twilio: TwilioSettings | None = None
    cluster: ClusterSettings = ClusterSettings()
    billing: BillingSettings = BillingSettings()
    http_tools: list[HttpTool] = []
    mcp_servers: list[McpServer] = []
    agents: dict[Name, UserPath] = {}
    tenants: dict[Name, Tenant] = {}
    store: StoreSettings = StoreSettings()
    webhooks: list[Webhook] = []

    def tenant(self, name: str) -> Tenant:
        return self.tenants.get(name) or Tenant()

    def agents_of(self, tenant: str) -> list[str]:
        """The first takes the calls that name none of them."""
        return self.tenant(tenant).agents or [DEFAULT, *self.agents]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        # A server on loopback needs no key, so it must open nothing wider.
        if self.cluster.address and not self.cluster.address.is_loopback and is_loopback(self.host):
            raise ValueError("cluster.address: expected a host other than loopback as well, such as 0.0.0.0")
        if DEFAULT in self.agents:
            raise ValueError(f"agents: '{DEFAULT}' is the agent given to 'antiphon serve', so expected another name")
        named = {
            "billing.rates": [rate.agent or DEFAULT for rate in self.billing.rates],
            "http_tools": [tool.agent for tool in self.http_tools],
            "mcp_servers": [server.agent for server in self.mcp_servers],
            "tenants": [agent for tenant in self.tenants.values() for agent in tenant.agents or []],
        }
        for field, names in named.items():
            if unknown := set(names) - {DEFAULT, *self.agents}:
                raise ValueError(f"{field}: expected an agent from [agents], not '{unknown.pop()}'")
        scopes = [(None, None), *((rate.tenant, rate.agent) for rate in self.billing.rates)]
        if len(set(scopes)) < len(scopes):
            raise ValueError("billing.rates: expected each to name a tenant, an agent or both, and no two the same")
        for name, tenant in self.tenants.items():
            currencies = {self.billing.rate(name, agent).currency for agent in self.agents_of(name)}
            if tenant.monthly_spend is not None and len(currencies) > 1:
                raise ValueError(f"tenants.{name}.monthly_spend: expected all of this tenant's rates in one currency")
        return self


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
        FileAlone(**(values := read_toml(file)))
    except ValidationError as error:
        raise SetupError(f"{file}: {explain(error)}") from error
    return values


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise SetupError(f"{file}: cannot be read as UTF-8 TOML: {error}") from error
