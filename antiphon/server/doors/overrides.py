"""What a client brings to its call, checked against what the operator allows."""

import asyncio
import json
import re
from collections.abc import Sequence

from antiphon.delegation.agent import request_tool
from antiphon.delegation.tool import Tool
from antiphon.errors import ClientError
from antiphon.models.protocols import ToolSpec
from antiphon.server.doors.dialect import Json
from antiphon.settings import DEFAULT, Behavior, Depth, Override, Settings, ToolOptions

MOST_TOOLS, MOST_TOOL_BYTES = 128, 128 * 1024
MOST_PICTURE_BYTES = 2 << 20
_PICTURE = re.compile(r"data:image/(?:jpeg|jpg|png|webp);base64,[A-Za-z0-9+/]+={0,2}")
_DEPTHS: dict[str, Depth] = {"none": "low", "minimal": "low", "low": "low", "medium": "medium"}
Declared = tuple[str, str | None, Json | None, Behavior]  # a tool's name, description, schema and behaviour


class Overrides:
    def __init__(self, settings: Settings) -> None:
        self.agents = {DEFAULT, *settings.agents}
        self._settings = settings
        self._tools: dict[str, Tool] = {}  # a tool that is declared again keeps its past

    def instructions(self, text: str | None) -> str | None:
        if not text or not text.strip():
            return None
        self.allow("instructions")
        if len(text) > (most := self._settings.clients.instruction_characters):
            problem = f"Instructions may have {most} characters (clients.instruction_characters), not {len(text)}."
            raise ClientError("instructions_too_long", problem, param="instructions")
        return text

    def voice(self, name: str | None) -> str | None:
        """A vendor's name that the operator has not mapped gets the default voice."""
        if name:
            self.allow("voice")
        mapped = {vendors.lower(): ours for vendors, ours in self._settings.clients.voices.items()}
        return name and mapped.get(name.lower(), name)

    def language(self, code: str | None) -> str | None:
        language, allowed = code and re.split("[-_]", code)[0].lower(), self._settings.asr.languages
        if language and language not in allowed:
            raise ClientError("unsupported_language", f"This server speaks {', '.join(allowed)}, not {language[:20]}.")
        return language

    async def tools(self, declared: Sequence[Declared]) -> list[Tool]:
        if not declared:
            return []
        self.allow("tools")
        keys = [json.dumps(one) for one in declared]
        if len(keys) > MOST_TOOLS or sum(map(len, keys)) > MOST_TOOL_BYTES:
            raise ClientError("invalid_tools", f"Expected at most {MOST_TOOLS} tools in {MOST_TOOL_BYTES} bytes.")
        if len({name for name, *_ in declared}) < len(declared):
            raise ClientError("invalid_tools", "Expected each tool to have a name of its own.")

        def build() -> dict[str, Tool]:
            return {key: self._tools.get(key) or self._tool(*one) for key, one in zip(keys, declared, strict=True)}

        self._tools = await asyncio.to_thread(build)  # checking many schemas would stall the audio
        return list(self._tools.values())

    def reasoner(self) -> Tool:
        """The client's own, which takes whole requests."""
        self.allow("tools")
        return request_tool(None, timeout_s=self._settings.clients.tool_timeout_s)

    def picture(self, url: str) -> str:
        if not self._settings.reasoner.vision:
            raise ClientError("no_vision", "No model on this server can see pictures (reasoner.vision).")
        if len(url) * 3 // 4 > MOST_PICTURE_BYTES:
            raise ClientError("image_too_large", f"A picture may have at most {MOST_PICTURE_BYTES} bytes.")
        if not _PICTURE.fullmatch(url):  # any other address would be fetched by the model's server
            raise ClientError("invalid_image", "Expected a JPEG, PNG or WebP picture inline, in base64.")
        return url

    def allow(self, what: Override) -> None:
        if what not in self._settings.clients.may_override:
            problem = f"This server's operator does not let clients set {what} (clients.may_override)."
            raise ClientError("override_not_allowed", problem, 403, what)

    def _tool(self, name: str, description: str | None, schema: Json | None, behavior: Behavior) -> Tool:
        spec = ToolSpec(name, description or name, schema or {"type": "object", "properties": {}})
        try:
            return Tool(spec, None, ToolOptions(behavior=behavior, timeout_s=self._settings.clients.tool_timeout_s))
        except ValueError as error:
            raise ClientError("invalid_tools", str(error)[:400], param="tools") from error


def depth(effort: str | None) -> Depth | None:
    return _DEPTHS.get(effort.lower(), "high") if effort else None
