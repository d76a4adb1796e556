"""What a user writes: instructions, a greeting and tools."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, overload
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import ValidationError

from antiphon.delegation import functions, intents
from antiphon.delegation.task import Task
from antiphon.delegation.tool import Tool
from antiphon.errors import explain
from antiphon.models.protocols import ToolSpec
from antiphon.settings import McpServer, ToolOptions

REQUEST_SCHEMA = {"type": "object", "properties": {"request": {"type": "string"}}, "required": ["request"]}


class Agent:
    def __init__(
        self,
        instructions: str = "",
        greeting: str | None = None,
        *,
        timezone: str | None = None,
        can_hang_up: bool = False,
    ) -> None:
        for field, value in (
            ("instructions", instructions),
            ("greeting", greeting or ""),
            ("timezone", timezone or ""),
        ):
            if not isinstance(value, str):
                raise ValueError(f"{field}: expected text, not {type(value).__name__}")
        try:
            self.timezone = ZoneInfo(timezone) if timezone else None
        except ZoneInfoNotFoundError as error:
            raise ValueError(f"timezone: expected a name such as Europe/London, not {timezone!r}") from error
        self.instructions = inspect.cleandoc(instructions)
        self.greeting = greeting
        self.tools: list[Tool] = []
        self.mcp_servers: list[McpServer] = []
        if can_hang_up:
            self.add(hang_up_tool())

    @overload
    def tool[F: Callable[..., Any]](self, function: F, /) -> F: ...
    @overload
    def tool[F: Callable[..., Any]](self, /, **options: Any) -> Callable[[F], F]: ...
    def tool[F: Callable[..., Any]](self, function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
        """Offer a function as a tool. The options are those of `ToolOptions`."""

        def register(function: F) -> F:
            if not callable(function):
                raise ValueError('tool: expected options by name, such as status="Checking tables"')
            self.add(functions.function_tool(function, _options(function.__name__, options)))
            return function

        return register(function) if function else register

    def reasoner(self, function: Callable[[str, Task], Awaitable[Any]]) -> Callable[[str, Task], Awaitable[Any]]:
        """Hand delegated requests to your own agent. Its docstring says which requests those are."""
        if not inspect.iscoroutinefunction(function):
            raise ValueError(f"reasoner {function.__name__}: expected 'async def {function.__name__}(request, task)'")
        self.add(
            request_tool(
                lambda task: functions.run_apart(function(task.arguments["request"], task)), inspect.getdoc(function)
            )
        )
        return function

    def mcp(self, server: str | Sequence[str], **settings: Any) -> None:
        """Offer an MCP server's tools. Give its URL, or the command that starts it as a list."""
        try:
            self.mcp_servers.append(McpServer(**{"url" if isinstance(server, str) else "command": server}, **settings))  # type: ignore[arg-type]
        except ValidationError as error:
            raise ValueError(f"mcp: {explain(error)}") from error

    def add(self, tool: Tool) -> None:
        if any(tool.name == other.name for other in self.tools):
            raise ValueError(f"tool {tool.name}: expected a name of its own, but there are two")
        self.tools.append(tool)


def request_tool(
    run: Callable[[Task], Awaitable[Any]] | None, description: str | None = None, timeout_s: float = 300
) -> Tool:
    """A reasoner of someone else's, which takes whole requests."""
    options = ToolOptions(catch_all=True, timeout_s=timeout_s)
    trigger = None if description else intents.needs_the_world
    return Tool(ToolSpec("think", description or "", REQUEST_SCHEMA), run, options, True, trigger)


def hang_up_tool() -> Tool:
    return replace(functions.function_tool(end_call, ToolOptions()), trigger=intents.says_goodbye)


async def end_call(task: Task) -> None:
    """End the call and hang up."""
    task.hang_up()


def _options(name: str, options: dict[str, Any]) -> ToolOptions:
    try:
        return ToolOptions(**options)
    except ValidationError as error:
        raise ValueError(f"tool {name}: {explain(error)}") from error
