"""Makes a tool of an ordinary typed function."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from functools import cache, partial
from typing import Any, get_type_hints

import anyio.to_thread
from pydantic import ConfigDict, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from antiphon.delegation.task import Task
from antiphon.delegation.tool import InvalidArguments, Tool
from antiphon.errors import explain
from antiphon.models.protocols import ToolSpec
from antiphon.settings import ToolOptions


class _Untitled(GenerateJsonSchema):
    """A title only repeats its field's name, and every token is read on every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def function_tool(function: Callable[..., Any], options: ToolOptions) -> Tool:
    name, description = function.__name__, inspect.getdoc(function)
    if not description:
        raise ValueError(f"tool {name}: expected a docstring, which tells the model when to use it")
    hints = get_type_hints(function, include_extras=True)
    parameters = inspect.signature(function).parameters
    fields: dict[str, Any] = {}
    for parameter in parameters.values():
        if parameter.name not in hints or parameter.kind not in (
            parameter.POSITIONAL_OR_KEYWORD,
            parameter.KEYWORD_ONLY,
        ):
            raise ValueError(f"tool {name}: {parameter}: expected a named parameter with a type, such as 'day: str'")
        if hints[parameter.name] is not Task:
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (hints[parameter.name], default)
    try:
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema(schema_generator=_Untitled)
    except PydanticUserError as error:
        raise ValueError(f"tool {name}: expected parameter types that JSON can carry: {error.message}") from error
    del schema["title"]

    async def run(task: Task) -> Any:
        try:
            arguments = dict(model.model_validate(task.arguments))
        except ValidationError as error:
            raise InvalidArguments(explain(error)) from error
        call = partial(function, **arguments, **{key: task for key in parameters if key not in fields})
        if inspect.iscoroutinefunction(function):
            return await run_apart(call())
        return await anyio.to_thread.run_sync(call, abandon_on_cancel=True)

    return Tool(ToolSpec(name, description, schema), run, options)


async def run_apart(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run a user's coroutine on the tools' own event loop, where a blocking call cannot stall anyone's audio."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_contained(coroutine), _tools_loop()))


async def _contained(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except SystemExit as error:  # would stop the loop for every tool
        raise RuntimeError("the tool called exit()") from error


@cache
def _tools_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tools", daemon=True).start()
    return loop
