"""A tool collects a number, on the virtual clock."""

import numpy as np
import pytest

from antiphon import Task
from antiphon.conversation import events
from antiphon.delegation.keypad import spoken_digits

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize(
    ("said", "digits"),
    [
        ("It's 4-8-2-1.", "4821"),
        ("four eight two one", "4821"),
        ("Oh, double five oh seven", "5507"),
        ("twenty one forty", "2140"),
        ("4 8 3, no, 4821", "4821"),
        ("What do you mean?", ""),
    ],
)
def test_spoken_digits(said, digits):
    assert spoken_digits(said) == digits


@pytest.fixture
def given(call):
    pins = []

    @call.agent.tool
    async def unlock_account(task: Task) -> str:
        """Unlock account."""
        pins.append(await task.collect_digits("Your PIN please?", 4, secret=True))
        return "Your account is open."

    return pins


@pytest.mark.parametrize("by_keys", [False, True])
async def test_a_secret_reaches_its_tool_and_nothing_else(call, given, by_keys):
    sounds, warmed, warm = [], [], call.llm.warm
    call.llm.warm = lambda messages, *more, **named: warmed.append(messages) or warm(messages, *more, **named)
    await call.says("Unlock account please.")
    await call.waits_for("PIN please?")
    call.session.ears.record = sounds.append
    call.session.ears.tap = lambda samples, rate: sounds.append(samples)
    if by_keys:
        for key in "4821#" + "4821" * 3:  # impatient
            call.session.inbox.press(key)
            await call.waits(0.3)
    else:
        await call.says("it is four eight", then_s=2)
        await call.says("two one.")
        assert "two" not in str(call.session.status.captions)
    assert not np.concatenate(sounds).any()
    await call.waits(5)
    assert given == ["4821"] and call.states("unlock_account")[-1] == "completed"
    await call.says("Thanks a lot.", then_s=3)
    assert call.turns == ["Unlock account please.", "Thanks a lot."] and not call.all(events.KeyPressed)
    texts = [getattr(event, name, "") for _, event in call.log for name in ("text", "detail")]
    texts += [message.text for prompt in (*warmed, *call.llm.prompts) for message in prompt]
    assert not [text for text in texts if any(part in text for part in ("4821", "eight", "two one"))]


async def test_a_short_number_is_asked_for_again_and_never_mind_ends_it(call, given):
    await call.says("Unlock account please.")
    await call.waits_for("PIN please?")
    for key in "48#":
        call.session.inbox.press(key)
    await call.waits_for("I need 4 digits. Your PIN please?")
    await call.says("Never mind.")
    await call.waits_for("left it there.")
    assert not given and call.states("unlock_account") == ["running", "failed"]


async def test_keys_pressed_ahead_count_and_a_hang_up_ends_the_wait(call):
    codes = []

    @call.agent.tool(side_effects=True)
    async def unlock_account(task: Task) -> None:
        """Unlock account."""
        call.session.inbox.press("4")
        while True:
            codes.append(await task.collect_digits("Your PIN please?", 2, secret=True))

    await call.says("Unlock account please.")
    await call.waits_for("PIN please?")
    call.session.inbox.press("8")
    await call.waits(4)
    began = call.now
    await call.hang_up()
    assert codes == ["48"] and call.now - began < 100 and ("user", "4") not in call.history


async def test_a_silent_caller_is_asked_three_times(call, given):
    await call.says("Unlock account please.")
    await call.waits_for("didn't get the number.")
    assert call.spoken.count("Your PIN please?") == 3 and "Still" not in call.spoken
