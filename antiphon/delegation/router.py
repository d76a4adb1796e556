"""Decides whether a turn asks for a tool, without slowing the turns that do not.

A sentence embedding, a few milliseconds, rules out most turns. Wording rules out thanks, refusals and
mere mentions. Only what is left, and not already plain, is put to the model as a yes or no question.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from antiphon.conversation.history import Message
from antiphon.delegation import intents
from antiphon.delegation.tool import Tool
from antiphon.models.protocols import LLM, Embedder, Vectors

PLAINLY = 0.6  # a request this similar to a tool needs no second opinion
LIKE_AN_EXAMPLE = 0.7
ALIKE = 0.5
BRIEFLY = 0.45  # a word or two must be this similar, since the model says yes to any fragment
RUNNER_UP = 0.12  # tools this close to the best are offered to the reasoner too
MOST_OFFERED = 4
# The model's log odds of "Yes" and the similarity make up for each other.
SIMILARITY_WEIGHT, ENOUGH = 4, 0.3
CATCH_ALL = 0.3  # stands in for the similarity of a tool that covers too much to resemble any one request
MOST_CHARACTERS = 600

_RULE = (
    "You decide whether a function should be called for a request. Answer Yes only if the user wants it done now "
    "and the function does exactly that. Otherwise answer No."
)
_EXAMPLES = (
    ("send_email: Send an email to someone.", "Could you, um, email Priya that I'm running late?", "Yes"),
    ("send_email: Send an email to someone.", "Thanks for sending that email.", "No"),
    ("get_stock_price: Get the current price of a stock.", "Who founded Apple?", "No"),
    ("area_of_circle: Calculate the area of a circle.", "How big is a circle with a radius of 3?", "Yes"),
    ("cancel_subscription: Cancel a subscription.", "Don't cancel my subscription.", "No"),
    ("area_of_circle: Calculate the area of a circle.", "What is the volume of a cube with sides of 2?", "No"),
    ("find_hotel: Find a hotel room.", "I need somewhere to stay in Porto.", "Yes"),
    ("find_hotel: Find a hotel room.", "We stayed at a nice hotel in May.", "No"),
    ("lookup_recipe: Find a recipe for a dish.", "How many calories are in a banana?", "No"),
    ("get_score: Get the score of a sports match.", "Did the Tigers win last night, and what's the time?", "Yes"),
)
_vectors: WeakKeyDictionary[Tool, Vectors] = WeakKeyDictionary()  # its description, then its examples


@dataclass
class Route:
    wanted: list[Tool] = field(default_factory=list)  # the best for each thing asked
    offered: list[Tool] = field(default_factory=list)  # those, and their close rivals
    silent: list[Tool] = field(default_factory=list)  # that may have something to note
    mentioned: list[Tool] = field(default_factory=list)


class Router:
    def __init__(self, embedder: Embedder, judge: LLM, min_similarity: float) -> None:
        self._embedder, self._judge, self._least = embedder, judge, min_similarity

    async def warm(self, tools: Sequence[Tool]) -> None:
        await self._learn(tools)
        if any(not tool.silent and not tool.trigger for tool in tools):
            await self._judge.warm([*_primer(), Message("user", "Function:")], keep=True)

    async def route(self, text: str, tools: Sequence[Tool]) -> Route:
        route = Route()
        text = text[-MOST_CHARACTERS:]
        described = [tool for tool in tools if not tool.trigger]
        if described and (clauses := _clauses(text)) and not intents.small_talk(text):
            await self._learn(described)
            for clause, vector in zip(clauses, await self._embedder.embed(list(clauses)), strict=True):
                await self._add(route, clause, clauses[clause], {tool: _vectors[tool] @ vector for tool in described})
        if not route.wanted:
            route.wanted += [tool for tool in tools if not tool.silent and await self._catches(tool, text)][:1]
        route.offered = list(dict.fromkeys([*route.wanted, *route.offered]))[: max(MOST_OFFERED, len(route.wanted))]
        return route

    async def _add(self, route: Route, clause: str, is_request: bool, scores: dict[Tool, Vectors]) -> None:
        near = {tool: float(found.max()) for tool, found in scores.items() if found.max() >= self._least}
        ranked = sorted(near, key=near.__getitem__, reverse=True)
        route.mentioned += ranked
        if not intents.asks(clause):
            noting = [tool for tool in scores if tool.silent and (tool in near or _gives_argument(clause, tool))]
            route.silent += [tool for tool in noting if tool not in route.silent]
        harmless = intents.only_enquires(clause)  # a question about something must not do it
        ranked = [tool for tool in ranked if not tool.silent and not (harmless and tool.options.side_effects)]
        if not ranked or (best := ranked[0]) in route.wanted:
            return
        if not intents.orders(clause) and any(_vectors[best][0] @ _vectors[tool][0] >= ALIKE for tool in route.wanted):
            return  # part of the same request, which fits a sibling tool as well
        by_example = scores[best][1:].max(initial=0) >= LIKE_AN_EXAMPLE
        enough_said = len(clause.split()) > 2 or near[best] >= BRIEFLY or intents.starts_something(clause)
        if by_example or (is_request and enough_said and await self._wants(best, clause, near[best])):
            route.wanted.append(best)
            route.offered += [tool for tool in ranked if near[tool] >= near[best] - RUNNER_UP]

    async def _catches(self, tool: Tool, text: str) -> bool:
        if tool.trigger:
            return tool.trigger(text)
        if not tool.options.catch_all or intents.small_talk(text) or intents.says_goodbye(text):
            return False
        if tool.takes_request:
            return any(_clauses(text).values()) and await self._wants(tool, text, CATCH_ALL)
        return bool(_clauses(text))

    async def _wants(self, tool: Tool, request: str, similarity: float) -> bool:
        if similarity >= PLAINLY:
            return True
        question = _question(f"{tool.name}: {_summary(tool)}", request)
        yes, no = await self._judge.choose([*_primer(), question], ["Yes", "No"])
        return math.log(max(yes, 1e-9) / max(no, 1e-9)) + SIMILARITY_WEIGHT * similarity >= ENOUGH

    async def _learn(self, tools: Sequence[Tool]) -> None:
        for tool in tools:
            if tool not in _vectors:
                name = re.sub(r"[_.]+", " ", tool.name)
                _vectors[tool] = np.asarray(
                    await self._embedder.embed([f"{name}: {_summary(tool)}", *tool.options.examples])
                )


def _clauses(text: str) -> dict[str, bool]:
    """The text without what the caller refused, then each of its parts, with whether it is a request."""
    statements = [part for sentence in intents.sentences(text) for part in re.split(r",? but |, just ", sentence)]
    statements = [statement for statement in statements if not intents.refuses(statement)]
    clauses = {" ".join(statements): any(map(intents.requests, statements))} if statements else {}
    for statement in statements:
        for part in re.split(r",? (?:and then|and also|and|then) ", statement):
            if len(part.split()) > 1 and not intents.refuses(part):
                clauses.setdefault(part, intents.requests(statement))
    return clauses


def _gives_argument(clause: str, tool: Tool) -> bool:
    """In "my age is 43" the value pulls the embedding away from the tool, but the wording is plain."""
    names = (re.escape(name.rpartition("_")[2]) for name in tool.properties)
    return any(re.search(rf"(?i)\b(?:my|our) (?:\w+ )?{name}\b", clause) for name in names if name)


def _summary(tool: Tool) -> str:
    return " ".join(tool.spec.description.split("\n\n")[0].split())[:300]


def _question(function: str, request: str) -> Message:
    return Message(
        "user", f'Function: {function}\nUser: "{request}"\nIs the user asking for exactly what this function does?'
    )


def _primer() -> list[Message]:
    pairs = [(_question(function, request), Message("assistant", answer)) for function, request, answer in _EXAMPLES]
    return [Message("system", _RULE), *(message for pair in pairs for message in pair)]
