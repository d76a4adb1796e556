"""A tool as the rest of the server sees it, whatever its source."""

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from string import Formatter
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from referencing import Registry

from antiphon.delegation.task import Task
from antiphon.models.protocols import ToolSpec
from antiphon.settings import ToolOptions

MOST_DEPTH = 32


@dataclass(eq=False)
class Tool:
    spec: ToolSpec
    run: Callable[[Task], Awaitable[Any]] | None  # None if the client runs it
    options: ToolOptions = field(default_factory=ToolOptions)
    takes_request: bool = False  # its one argument is the caller's own words, so no model need fill it in
    trigger: Callable[[str], bool] | None = None  # the wording that asks for it, in place of its description
    first_update_s: float | None = None
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=20))

    def __post_init__(self) -> None:
        if _depth(self.spec.parameters) > MOST_DEPTH:
            raise ValueError(f"tool {self.name}: parameters: expected at most {MOST_DEPTH} levels of nesting")
        try:
            Draft202012Validator.check_schema(self.spec.parameters)
        except SchemaError as error:
            raise ValueError(f"tool {self.name}: parameters: expected a JSON Schema: {error.message}") from error
        for _, name, _, _ in Formatter().parse(self.options.status or ""):
            if name is not None and name not in self.properties:
                known = ", ".join(self.properties) or "it has none"
                raise ValueError(f"tool {self.name}: status: {{{name}}} is not one of its arguments ({known})")

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def properties(self) -> dict[str, Any]:
        found: dict[str, Any] = self.spec.parameters.get("properties", {})
        return found

    @property
    def silent(self) -> bool:
        return self.options.scheduling == "silent"

    @property
    def quotes_caller(self) -> bool:
        """Whether it takes any request, and has just one argument to put that in."""
        types = [isinstance(one, dict) and "enum" not in one and one.get("type") for one in self.properties.values()]
        return (self.options.catch_all or self.name == "think") and types == ["string"]

    def check(self, arguments: dict[str, Any]) -> None:
        # The empty registry keeps a $ref in a schema from being fetched.
        validator = Draft202012Validator(self.spec.parameters, registry=Registry())
        if problem := best_match(validator.iter_errors(arguments)):
            raise InvalidArguments(f"{problem.json_path}: {problem.message}")


class InvalidArguments(Exception):
    """The tool was not run."""


def _depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, children), default=0)
