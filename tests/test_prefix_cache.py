import asyncio
import math
import threading

from hypothesis import given
from hypothesis import strategies as st

from antiphon.models.embedded.prefix_cache import BLOCK, PrefixCache
from antiphon.models.processor import Processor, due_in

prompts = st.lists(st.tuples(st.integers(0, 2), st.integers(1, 40)), min_size=1, max_size=4).map(
    lambda runs: [token for token, count in runs for _ in range(count)]
)


@given(st.lists(st.tuples(prompts, st.integers(1, 70), st.integers(1, 8)), max_size=30))
def test_blocks_always_hold_the_tokens_that_a_step_takes_them_for(steps):
    pages = [[None] * BLOCK for _ in range(7)]
    cache = PrefixCache(len(pages), lambda source, target: pages[target].__setitem__(slice(None), pages[source]))
    for tokens, most, fresh in steps:
        span = cache.extend(tokens, most, min(fresh, len(tokens)))
        for at in range(span.start, span.end):
            pages[span.blocks[at // BLOCK]][at % BLOCK] = tokens[: at + 1]
        assert [pages[span.blocks[at // BLOCK]][at % BLOCK] for at in range(span.end)] == [
            tokens[: at + 1] for at in range(span.end)
        ]
        assert span.start < span.end
        cache.retract(tokens[: span.end], min(fresh - 1, (span.end - 1) % BLOCK))


def test_only_what_follows_the_shared_prefix_is_computed():
    cache = PrefixCache(8, lambda source, target: None)
    cache.extend(list(range(70)), 100)

    span = cache.extend([*range(50), 7, 7], 100)
    assert (span.start, span.end) == (50, 52) and cache.holds(list(range(70)))


async def test_the_processor_runs_the_earliest_deadline_first_and_skips_the_cancelled():
    processor, gate, order = Processor(), threading.Event(), []

    async def ask(name, seconds):
        due_in(seconds)
        await processor.run(lambda: gate.wait() and order.append(name))

    asked = [("busy", -1), ("reasoner", math.inf), ("rest", 2), ("dropped", 0), ("opening", 0.5)]
    tasks = {name: asyncio.create_task(ask(name, seconds)) for name, seconds in asked}
    await asyncio.sleep(0.02)
    tasks["dropped"].cancel()
    await asyncio.sleep(0.02)
    gate.set()
    await asyncio.wait(tasks.values())

    assert order == ["busy", "opening", "rest", "reasoner"]
