"""Errors whose message is written for the person who will read it."""

from pydantic import ValidationError


class SetupError(Exception):
    """The operator must fix something: a file, a setting, a port, the disk."""


class ClientError(Exception):
    """One client sent something that cannot be used. Other calls go on."""

    def __init__(self, code: str, message: str, status: int = 400, param: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.param = param
        self.event_id: str | None = None  # of the client's event that caused it


def explain(error: ValidationError) -> str:
    """Each wrong field and what was expected of it. Values are left out, as they may be secrets."""
    problems = [
        (
            ".".join(map(str, problem["loc"]))[:200],
            "unknown field"
            if problem["type"] == "extra_forbidden"
            else problem["msg"].removeprefix("Value error, ")[:300],
        )
        for problem in error.errors()[:5]
    ]
    return "; ".join(f"{field}: {expected}" if field else expected for field, expected in problems)
