"""Gemini's own Schema form as JSON Schema, with nothing left out."""

from typing import Any

from pydantic.alias_generators import to_camel, to_snake

from antiphon.server.doors.dialect import Json

_RENAMED = {"ref": "$ref", "defs": "$defs"}
_COUNTS = {f"{bound}{what}" for bound in ("min", "max") for what in ("Items", "Length", "Properties")}


def json_schema(schema: Any) -> Any:
    """What is not in the form expected passes through, for the JSON Schema check to name."""
    if not isinstance(schema, dict):
        return schema
    given = {
        to_camel(to_snake(key)) if "_" in key else key: value for key, value in schema.items() if value is not None
    }
    converted: Json = {_RENAMED.get(key, key): _value(key, value) for key, value in given.items()}
    if converted.get("type") == "type_unspecified":
        del converted["type"]
    if converted.get("type") in ("integer", "number") and isinstance(converted.get("enum"), list):
        converted["enum"] = [_number(choice) for choice in converted["enum"]]  # Gemini lists them as text
    return {"anyOf": [converted, {"type": "null"}]} if converted.pop("nullable", False) else converted


def _value(key: str, value: Any) -> Any:
    match key, value:
        case "type", str():
            return value.lower()
        case "ref", str():
            return value.replace("#/defs/", "#/$defs/")
        case "properties" | "defs", dict():  # their keys are the user's own names
            return {name: json_schema(one) for name, one in value.items()}
        case "anyOf", list():
            return list(map(json_schema, value))
        case "items" | "additionalProperties", _:
            return json_schema(value)
    return _number(value) if key in _COUNTS else value  # 64-bit integers travel as text


def _number(value: Any) -> Any:
    return int(value) if isinstance(value, str) and len(value) < 20 and value.removeprefix("-").isdecimal() else value
