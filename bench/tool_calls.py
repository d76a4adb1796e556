"""How often a request leads to exactly the right tool calls, through the real router and reasoner."""

import asyncio
import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from antiphon.delegation.reasoner import Job, Reasoner
from antiphon.delegation.repair import tidy
from antiphon.delegation.router import Router
from antiphon.delegation.tool import Tool
from antiphon.models.loading import load_models, prepare_models
from antiphon.models.processor import due_in
from antiphon.models.protocols import Models, Tokens, ToolSpec
from antiphon.settings import Settings
from antiphon.testing.clips import VOICES, spoken
from bench import concierge

REQUESTS = Path(__file__).parent / "data" / "spoken_requests.jsonl"
TODAY = datetime(2027, 1, 4, tzinfo=UTC)  # the day that the requests' labels assume
Calls = list[tuple[str, dict[str, Any]]]
app = typer.Typer()


async def calls_for(text: str, tools: Sequence[Tool], models: Models, settings: Settings) -> Calls:
    due_in(0)
    request = tidy(text)
    route = await Router(models.embedder, models.talker, settings.reasoner.min_similarity).route(request, tools)
    if not route.wanted:
        return []
    reasoner = Reasoner(models.reasoner, bool(settings.reasoner.base_url), lambda: TODAY, lambda event: None, Tokens())
    try:
        step = await reasoner.step(Job(request, route.wanted, route.offered), tools)
    except ValueError as error:
        return [("error", {"cause": str(error)})]
    return [(tool.name, arguments) for tool, arguments in step.calls]


def matches(value: Any, accepted: Any) -> bool:
    """As the Berkeley leaderboard scores: case, spaces and punctuation aside, and "" for "may be left out"."""
    if isinstance(accepted, dict):
        return (
            isinstance(value, dict)
            and set(value) <= set(accepted)
            and all(any(matches(value.get(key, ""), one) for one in options) for key, options in accepted.items())
        )
    if isinstance(accepted, list):
        return (
            isinstance(value, list) and len(value) == len(accepted) and all(map(matches, value, accepted, strict=True))
        )
    if isinstance(accepted, str) and isinstance(value, str):
        return re.sub(r"[ ,./_*^'-]", "", value.lower()) == re.sub(r"[ ,./_*^'-]", "", accepted.lower())
    return bool(value == accepted)


def exact(calls: Calls, answers: list[dict[str, Any]]) -> bool:
    found = [
        any(name in answer and matches(arguments, answer[name]) for name, arguments in calls) for answer in answers
    ]
    return len(calls) == len(answers) and all(found)


def score(cases: Sequence[tuple[Any, Sequence[Tool], list[dict[str, Any]]]]) -> None:
    async def run() -> None:
        models = await load_models(settings)
        right: dict[str, list[bool]] = {}
        for request, tools, answers in cases:
            text = request if isinstance(request, str) else (await models.asr.transcribe(request, ["en"])).text
            calls = await calls_for(text, tools, models, settings)
            right.setdefault("exact calls" if answers else "rightly none", []).append(exact(calls, answers))
            if not exact(calls, answers):
                print("miss:", text, calls, flush=True)
        for kind, results in right.items():
            print(f"{kind}: {sum(results)} of {len(results)}")

    prepare_models(settings := Settings())
    asyncio.run(run())


@app.command()
def written(cases: Path, half: Annotated[int, typer.Option(help="0 was tuned on; 1 is reported.")] = 1) -> None:
    """Cases in the Berkeley Function Calling Leaderboard's form."""
    rows = sorted(map(json.loads, cases.read_text("utf-8").splitlines()), key=lambda row: (row["category"], row["id"]))
    specs = [[ToolSpec(f["name"], f["description"], f["parameters"]) for f in row["functions"]] for row in rows]
    tools = [[Tool(spec, lambda task: asyncio.sleep(0)) for spec in some] for some in specs]
    score([(row["question"], offered, row["answers"]) for row, offered in zip(rows, tools, strict=True)][half::2])


@app.command()
def aloud(requests: Path = REQUESTS) -> None:
    """Disfluent requests, spoken by Piper and heard by Whisper."""
    rows = map(json.loads, requests.read_text("utf-8").splitlines())
    score(
        [
            (
                spoken(row["text"], VOICES[index % len(VOICES)]).samples,
                concierge.agent.tools,
                [{call["name"]: {key: [value] for key, value in call["arguments"].items()}} for call in row["calls"]],
            )
            for index, row in enumerate(rows)
        ]
    )


if __name__ == "__main__":
    app()
