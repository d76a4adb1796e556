"""Makes a tool of an HTTP endpoint declared in the configuration."""

import json
import re
from typing import Any
from urllib.parse import quote

import httpx2

from antiphon.delegation.task import Task
from antiphon.delegation.tool import InvalidArguments, Tool
from antiphon.models.protocols import ToolSpec
from antiphon.settings import HttpTool

MOST_BYTES = 65_536  # read of a response; the models see far less
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def http_tool(declared: HttpTool, client: httpx2.AsyncClient) -> Tool:
    in_url = set(_PLACEHOLDER.findall(declared.url))
    if unknown := in_url - set(declared.parameters.get("required", [])):
        raise ValueError(f"tool {declared.name}: url: expected {{{unknown.pop()}}} among the required parameters")

    async def run(task: Task) -> str:
        url = httpx2.URL(_PLACEHOLDER.sub(lambda found: _segment(task.arguments[found[1]]), declared.url))
        rest = {name: value for name, value in task.arguments.items() if name not in in_url}
        has_body = declared.method not in ("GET", "DELETE")
        if not has_body:  # a parameter that the operator fixed in the URL stays as it is
            url = url.copy_merge_params({name: _text(value) for name, value in rest.items() if name not in url.params})
        headers = {name: value.get_secret_value() for name, value in declared.headers.items()}
        headers["Idempotency-Key"] = task.idempotency_key
        async with client.stream(declared.method, url, json=rest if has_body else None, headers=headers) as response:
            if not response.is_success:
                raise RuntimeError(f"the endpoint answered {response.status_code}")
            return await anext(response.aiter_text(MOST_BYTES), "")

    # Whatever is not a GET is taken to change something, unless the operator says otherwise.
    assumed = {} if "side_effects" in declared.model_fields_set else {"side_effects": declared.method != "GET"}
    return Tool(
        ToolSpec(declared.name, declared.description, declared.parameters), run, declared.model_copy(update=assumed)
    )


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _segment(value: Any) -> str:
    if _text(value) in ("", ".", ".."):
        raise InvalidArguments(f"{value!r} cannot be part of a path")
    return quote(_text(value), safe="")
