"""Reads what clients send. An unknown field is an error, so that nothing is silently ignored."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json
from starlette.requests import Request

from antiphon.errors import ClientError, explain
from antiphon.server.doors.dialect import Json

MOST_BODY_BYTES = 256 * 1024
Name = Annotated[str, Field(max_length=200)]
MOST_TEXT = 8000  # characters in one message of the history
Text = Annotated[str, Field(max_length=MOST_TEXT)]


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", val_json_bytes="base64")  # in either alphabet


def read_object(message: str | bytes) -> Json:
    try:
        value = from_json(message, allow_inf_nan=False)  # refuses nesting past 200 levels
    except (ValueError, TypeError) as error:
        raise ClientError("invalid_json", f"Invalid JSON: {error}") from error
    if not isinstance(value, dict):
        raise ClientError("invalid_json", "Expected a JSON object.")
    return value


def parse[S: BaseModel](shape: type[S], value: Any) -> S:
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        code = {"extra_forbidden": "unknown_parameter", "missing": "missing_required_parameter"}.get(first["type"])
        param = ".".join(map(str, first["loc"]))[:200]
        raise ClientError(code or "invalid_value", explain(error), param=param) from error


async def read_body(request: Request, most: int = MOST_BODY_BYTES) -> bytes:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > most:
            raise ClientError("request_too_large", f"The request is over the limit of {most} bytes.", 413)
    request.state.body = body  # in case the request has to be passed to another node
    return body


def merged(base: Json, update: Json) -> Json:
    """Objects merge field by field, unless they name different types."""

    def merges(old: Any, new: Any) -> bool:
        both = isinstance(old, dict) and isinstance(new, dict)
        return both and new.get("type", old.get("type")) == old.get("type")

    return base | {key: merged(base[key], new) if merges(base.get(key), new) else new for key, new in update.items()}


def unsupported(what: str, param: str | None = None) -> ClientError:
    return ClientError("unsupported_feature", f"This server does not support {what}.", param=param)
