"""Compaction on a processor with little or no time to spare between turns."""

import asyncio
from contextlib import suppress

import pytest

from antiphon.conversation.history import Message
from antiphon.server.call.memory import Memory
from tests.fakes import fake_models

pytestmark = pytest.mark.looptime


class SlowCache:
    """Takes a second for each message that it has not seen after the same ones."""

    def __init__(self):
        self.known = set()

    def missing(self, messages):
        prefixes = [tuple(one.text for one in messages[: end + 1]) for end in range(len(messages))]
        return [prefix for prefix in prefixes if prefix not in self.known]

    async def warm(self, messages, tools=(), keep=False):
        for prefix in self.missing(messages[:-1]):
            await asyncio.sleep(1)
            self.known.add(prefix)


async def read_on_each_turn(idle_s):
    cache, counts = SlowCache(), []
    memory = Memory(cache, fake_models().embedder, [], budget_tokens=600)
    for turn in range(200):
        memory.messages.append(Message("user", f"What is {turn} and one?"))
        counts.append(len(cache.missing(prompt := memory.prompt())))
        memory.messages.append(reply := Message("assistant", f"It is {turn + 1}."))
        cache.known.update(cache.missing([*prompt, reply]))
        with suppress(TimeoutError):
            await asyncio.wait_for(memory.tidy(), idle_s)
    return counts[1:]


async def test_a_shorter_prompt_is_cached_over_several_short_pauses():
    assert set(await read_on_each_turn(idle_s=3.5)) == {1}


async def test_with_no_pause_at_all_only_the_odd_turn_reads_its_prompt_anew():
    slow = [count for count in await read_on_each_turn(idle_s=0.5) if count > 1]

    assert 1 <= len(slow) <= 2 and max(slow) < 25


@pytest.mark.parametrize(
    ("earlier", "now", "recalled"),
    [
        ("The planet Saturn is the codename.", "Which planet is the codename?", True),
        ("Describe the planet Saturn.", "Which planet is Saturn?", False),
        ("A fox crossed the road.", "A dog crossed the road.", False),
    ],
)
async def test_a_line_delays_an_answer_only_if_it_is_a_fact_and_is_asked_about(earlier, now, recalled):
    past = [Message("user", text) for text in (earlier, *["Hello there?"] * 40)]
    memory = Memory(SlowCache(), fake_models().embedder, past, budget_tokens=200)

    assert bool(await memory.recall(now)) is recalled
