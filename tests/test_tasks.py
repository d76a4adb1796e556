"""Tools and the reasoner in conversation, as scripts on a virtual clock."""

import asyncio

import looptime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon import Agent, Task, ToolError
from antiphon.conversation import events
from antiphon.delegation import functions, updates
from antiphon.delegation.tool import Tool
from antiphon.models.protocols import ToolSpec
from tests import fakes
from tests.scripted import ScriptedCall
from tests.test_conversation import COUNTING

pytestmark = pytest.mark.looptime
ASK = "Find a table for Friday."


def table_tool(call, seconds=10, outcome="table nine", **options):
    runs = []

    @call.agent.tool(status="Checking tables for {day}", **options)
    async def find_table(day: str, task: Task) -> str:
        """Find a table."""
        runs.append(task)
        await asyncio.sleep(seconds)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    call.llm.calls |= {day: [("find_table", {"day": day})] for day in ("Friday", "Monday")}
    return runs


async def test_the_talker_keeps_answering_while_a_tool_runs_and_its_result_is_spoken(call):
    table_tool(call)
    ordinary = call.sound_after(await call.says("Where do I park?", then_s=3))
    await call.says(ASK, then_s=3)
    follow_up = call.sound_after(await call.says("Where do I park?", then_s=12))

    assert call.replies[1:] == ["Checking tables for Friday.", "Here is my answer.", "The result is table nine."]
    assert follow_up == pytest.approx(ordinary, abs=33)
    assert [event.status for event in call.all(events.StatusChanged)] == ["in_progress", "idle"] * 2


async def test_a_draft_never_starts_a_tool(call):
    runs = table_tool(call)
    await call.says(ASK, then_s=0.2)
    await call.says("No, Monday.", then_s=3)

    assert [task.arguments for task in runs] == [{"day": "Monday"}]


async def test_updates_carry_progress_and_elapsed_time_and_vary(call):
    runs = table_tool(call, seconds=45)
    call.start(turns={"still_there_after_s": 3})
    await call.says(ASK, then_s=3)
    runs[0].progress("The terrace is full")
    await call.waits(29)

    assert call.replies[:2] == ["Checking tables for Friday.", "The terrace is full."]
    assert all("seconds" in text and "Friday" in text for text in call.replies[2:])
    assert len(call.replies) == len({text[:5] for text in call.replies}) == 4


async def test_how_long_is_answered_from_the_tools_past_durations(call):
    table_tool(call, seconds=20)
    await call.says(ASK, then_s=3)
    await call.says("How long will that take?", then_s=30)
    assert call.replies[1].startswith("I can't tell yet how long")

    await call.says("Find a table for Monday.", then_s=4)
    await call.says("How long will that take?", then_s=7)
    assert call.replies[-1].startswith("About 15 seconds more")


async def test_a_silent_tool_saves_a_mentioned_value_and_is_never_announced(call):
    saved = []

    @call.agent.tool(scheduling="silent")
    async def note_allergy(allergy: str) -> None:
        """Note an allergy."""
        saved.append(allergy)

    call.llm.calls = {"peanuts": [("note_allergy", {"allergy": "peanuts"})]}
    await call.says("I am allergic to peanuts.", then_s=15)

    assert (saved, call.replies) == (["peanuts"], ["Here is my answer."])
    assert any("peanuts" in text for role, text in call.history if role == "note")


@pytest.mark.parametrize(("remark", "expected"), [("My age is forty.", ["forty"]), ("The ice age was long.", [])])
async def test_a_silent_tool_is_given_what_the_caller_calls_their_own(call, remark, expected):
    saved = []

    @call.agent.tool(scheduling="silent")
    async def record(age: str) -> None:
        """Record demographics."""
        saved.append(age)

    call.llm.calls = {"": [("record", {"age": remark.split()[-1][:-1]})]}
    await call.says(remark, then_s=5)

    assert saved == expected


async def test_a_blocking_tool_holds_the_next_reply_and_says_so_when_slow(call):
    table_tool(call, seconds=8, behavior="blocking")
    await call.says(ASK, then_s=4.5)
    await call.says("Where do I park?", then_s=10)

    assert call.replies == ["Checking tables for Friday.", "The result is table nine.", "Here is my answer."]
    assert "Where do I park?" in call.llm.prompts[-1][-1].text


async def test_a_quick_blocking_tool_says_only_its_result(call):
    table_tool(call, seconds=1, behavior="blocking")
    await call.says(ASK, then_s=5)

    assert call.replies == ["The result is table nine."]


@pytest.mark.parametrize("text", ["Thanks for finding a table.", "Don't find a table.", "We found a table on Friday."])
async def test_thanks_a_refusal_or_a_mention_starts_nothing(call, text):
    runs = table_tool(call)
    call.llm.calls[""] = [("find_table", {"day": "Friday"})]
    await call.says(text, then_s=4)

    assert (runs, call.replies) == ([], ["Here is my answer."])


async def test_a_missing_argument_is_asked_for_and_never_invented(call):
    call.llm.calls = {"": [("find_table", {"day": "Sunday"})]}
    runs = table_tool(call)
    await call.says("Find a table.", then_s=4)
    assert (runs, call.replies) == ([], ["Could you tell me the day?"])

    await call.says("Friday.", then_s=3)
    assert [task.arguments for task in runs] == [{"day": "Friday"}]


@pytest.mark.parametrize(
    ("answer", "days"), [("Yes please.", ["Friday"]), ("No.", []), ("Yes, but wait.", []), ("Who is this?", [])]
)
async def test_confirmation_needs_a_plain_yes(call, answer, days):
    runs = table_tool(call, confirm=True)
    await call.says(ASK, then_s=6)
    assert (runs, call.replies) == ([], ["I'll be finding a table, with day Friday. Shall I go ahead?"])

    await call.says(answer, then_s=4)
    assert [task.arguments["day"] for task in runs] == days


async def test_a_yes_over_the_last_word_of_the_question_confirms(call):
    runs = table_tool(call, confirm=True)
    await call.says(ASK)
    await call.waits_for("I go")
    await call.says("Yes.", then_s=3)

    assert len(runs) == 1


async def test_never_mind_cancels_and_make_it_amends(call):
    runs = table_tool(call, seconds=20)
    await call.says(ASK, then_s=3)
    await call.says("Make it Monday.", then_s=3)
    await call.says("Never mind.", then_s=25)

    assert [(task.arguments["day"], task.state) for task in runs] == [("Friday", "cancelled"), ("Monday", "cancelled")]
    assert call.replies[-1] == "I've stopped checking tables for Monday."


@pytest.mark.parametrize("seconds", [0, 20])
@pytest.mark.parametrize("change", ["Never mind.", "Make it Monday."])
async def test_the_caller_is_told_when_it_is_too_late(call, change, seconds):
    runs = table_tool(call, seconds, side_effects=True)
    await call.says(ASK, then_s=4)
    await call.says(change, then_s=20)

    assert [task.state for task in runs] == ["completed"] and "too late" in call.replies[1]


async def test_f11_an_interrupted_confirmation_does_not_book_twice(call):
    runs = table_tool(call, seconds=0, outcome=COUNTING, side_effects=True)
    await call.says(ASK)
    await call.waits_for("three")
    await call.says("Wait, find a table for Friday.", then_s=5)

    assert len(runs) == 1 and call.replies[-1] == "I've already finished checking tables for Friday."
    assert any(COUNTING in text for role, text in call.history if role == "note")


async def test_a_failed_side_effect_is_retried_only_on_request_and_with_the_same_key(call):
    runs = table_tool(call, seconds=0, outcome=OSError(), side_effects=True)
    await call.says(ASK, then_s=10)
    assert len(runs) == 1

    await call.says(ASK, then_s=10)
    await call.says("Find a table for Monday.", then_s=3)
    assert runs[0].idempotency_key == runs[1].idempotency_key != runs[2].idempotency_key


async def test_f12_a_request_made_while_a_tool_runs_shows_it_as_pending(call):
    table_tool(call)
    await call.says(ASK, then_s=3)
    await call.says("Where do I park?", then_s=1)

    assert "no result yet" in call.llm.prompts[-1][1].text  # the stand-in itself rejects an ill-formed request
    assert call.states("find_table") == ["running"]


async def test_f13_interrupting_the_update_leaves_one_final_state_and_the_tool_usable(call):
    table_tool(call, seconds=4)
    await call.says(ASK)
    await call.waits_for("Checking")
    await call.says("Where do I park?", then_s=8)
    await call.says(ASK, then_s=8)

    assert call.states("find_table") == ["running", "completed"] * 2


async def test_f14_a_remark_on_running_work_gets_no_made_up_outcome(call):
    runs = table_tool(call)
    call.llm.replies = {"window": "I found one by the window.", "that result": "It is table nine."}
    await call.says(ASK, then_s=3)
    await call.says("I hope the table has a window.", then_s=12)

    assert "window" not in call.spoken and call.spoken.count("table nine") == len(runs) == 1


@pytest.mark.parametrize("scheduling", ["when_idle", "interrupt"])
async def test_f15_a_result_waits_for_the_caller_and_is_then_spoken_unprompted(call, scheduling):
    table_tool(call, seconds=4, scheduling=scheduling)
    await call.says(ASK, then_s=3)
    began = call.now
    ended = await call.says("* " * 16, then_s=5)

    assert not [at for at in call.times(events.Audio) if began < at < ended]
    assert call.replies[-1] == "The result is table nine."


async def test_invalid_arguments_never_reach_the_function(call):
    runs = table_tool(call)
    call.llm.calls = {"": [("find_table", {"day": 4})]}
    await call.says("Find a table for 4.", then_s=5)

    assert (runs, call.states("find_table")) == ([], ["running", "failed"])


async def test_a_reasoner_that_fails_or_is_slow_leaves_no_silence(call):
    table_tool(call)
    call.llm.calls, call.llm.plan_s = {"": ConnectionError("secret")}, 5
    await call.says(ASK, then_s=12)

    assert [text.split()[:3] for text in call.replies] == [["I'm", "working", "out"], ["Sorry,", "I", "ran"]]


async def test_one_sentence_starts_two_tools_and_a_later_step_uses_an_earlier_result(call):
    table_tool(call, seconds=2)
    orders = []

    @call.agent.tool
    async def order_flowers(place: str) -> None:
        """Order flowers."""
        orders.append(place)

    call.llm.calls["table nine"] = [("order_flowers", {"place": "table nine"})]
    await call.says("Find a table for Friday and then order flowers.", then_s=10)

    assert orders == ["table nine"]


async def test_the_reasoner_recovers_from_an_error_unless_its_depth_is_low(call):
    days = []

    @call.agent.tool
    async def find_table(day: str) -> str:
        """Find a table."""
        days.append(day)
        if day != "friday":
            raise ToolError("Use lower case")
        return "found"

    call.llm.calls = {"": [("find_table", {"day": "Friday"})], "lower case": [("find_table", {"day": "friday"})]}
    await call.says(ASK, then_s=10)
    call.session.desk.reasoner.depth = "low"
    await call.says(ASK, then_s=10)

    assert days == ["Friday", "friday", "Friday"]


async def test_a_request_to_think_becomes_a_task_named_think(call):
    call.llm.replies = {"carefully": COUNTING * 4, "final answer": "Take the annual plan."}
    await call.says("Think carefully about annual pricing.", then_s=8)

    assert call.states("think") == ["running", "completed"]
    assert call.replies == ["Working on your request: annual pricing.", "Take the annual plan."]


async def test_a_teams_own_reasoner_gets_the_request_and_the_calls_context(call):
    @call.agent.reasoner
    async def backend(request, task):
        return f"{request[:-1]} for {task.call.caller_id}"

    await call.says("Where is my parcel?", then_s=5)

    assert call.replies == ["The result is Where is my parcel for +15550100."]


async def test_the_built_in_tool_ends_the_call_after_its_goodbye(call):
    call.agent = Agent(can_hang_up=True)
    call.llm.calls = {"": [("end_call", {})]}
    await call.says("Goodbye.", then_s=4)

    assert (call.replies, call.session.closed) == (["Goodbye."], "close_requested")


@pytest.mark.parametrize(
    ("side_effects", "seconds", "state"), [(False, 9, "cancelled"), (True, 9, "completed"), (True, 50, "cancelled")]
)
async def test_on_hang_up_only_side_effects_finish_and_within_a_limit(call, side_effects, seconds, state):
    runs = table_tool(call, seconds, side_effects=side_effects)
    await call.says(ASK, then_s=3)
    await call.hang_up()

    assert runs[0].state == state


@pytest.mark.looptime(False)
@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["start", "progress", "interrupt", "cancel", "amend", "result"]),
            st.sampled_from([0, 0.4, 1, 3]),
        ),
        max_size=7,
    ),
    st.booleans(),
)
def test_any_order_of_events_leaves_one_final_state_and_a_well_formed_history(script, side_effects):
    async def play():
        call, runs, results = ScriptedCall(), [], asyncio.Queue()

        @call.agent.tool(side_effects=side_effects)
        async def find_table(day: str, task: Task) -> str:
            """Find a table."""
            runs.append(task)
            return await results.get()

        call.llm.calls = {day: [("find_table", {"day": day})] for day in ("Friday", "Monday")}
        lines = {"start": ASK, "interrupt": "Wait a moment.", "cancel": "Never mind.", "amend": "Make it Monday."}
        call.start()
        for action, gap_s in script:
            if action in lines:
                await call.says(lines[action])
            elif action == "result":
                results.put_nowait("table nine")
            elif runs:
                runs[-1].progress("Nearly")
            await call.waits(gap_s)
        await call.hang_up()
        for task in runs:
            states = [event.state for event in call.all(events.TaskChanged) if event.task_id == task.id]
            assert task.state != "running" and set(states[:-1]) <= {"running"}
        notes = [text for role, text in call.history if role == "note"]
        assert sum(text.startswith(("Finished", "Cancelled", "Failed")) for text in notes) == len(
            call.session.desk.board.entries
        )
        assert not call.all(events.Failure)  # the stand-in talker fails on an ill-formed history
        done = [str(task.arguments) for task in runs]
        assert not side_effects or len(done) == len(set(done))

    fakes.VOCABULARY.clear()
    with pytest.MonkeyPatch.context() as patch, asyncio.Runner() as runner:
        patch.setattr(functions, "run_apart", lambda coroutine: coroutine)
        looptime.patch_event_loop(runner.get_loop())
        runner.run(play())


async def test_an_elliptical_question_repeats_the_lookup(call):
    runs = table_tool(call, seconds=0)
    await call.says(ASK, then_s=3)
    await call.says("And Monday?", then_s=3)

    assert [task.arguments["day"] for task in runs] == ["Friday", "Monday"]


async def test_a_question_that_gets_no_usable_answer_is_not_asked_for_ever(call):
    table_tool(call)
    call.llm.calls = {"": [("find_table", {"day": "Sunday"})]}
    for text in ("Find a table.", "Blue.", "Green."):
        await call.says(text, then_s=5)

    assert call.replies[:2] == ["Could you tell me the day?"] * 2 and call.replies[2].startswith("Sorry")


@pytest.mark.parametrize(
    "text", ["Hello.", "Four.", "What time do you close?", "Don't hang up.", "How do I say goodbye?"]
)
async def test_only_a_goodbye_ends_the_call(call, text):
    call.agent = Agent(can_hang_up=True)
    await call.says(text, then_s=5)

    assert not call.session.closed


def test_a_clients_own_think_tool_is_spoken_of_by_its_topic():
    tool = Tool(ToolSpec("think", "Work on it.", {"properties": {"question": {"type": "string"}}}), None)

    said = updates.doing(tool, {"question": "Think carefully about whether we should move."})
    assert said == "working on your request: whether you should move"


def test_a_status_keeps_a_topics_whole_clause_and_puts_no_full_stop_inside_its_sentence():
    topic = updates._topic("Think about whether we should charge our customers by the minute or by the call.")

    assert topic == "your request: whether you should charge your customers by the minute or by the call"
    assert updates._spoken("Is it open on Friday?") == "Is it open on Friday"


async def test_the_tools_prompts_are_cached_even_when_a_greeting_cuts_that_short(call):
    call.agent.greeting, warmed = "Hello.", []

    @call.agent.tool
    async def find_table(day: str) -> str:
        """Find a table."""

    async def warm(messages, tools=(), keep=False):
        await asyncio.sleep(1)
        warmed.extend(tool.name for tool in tools)

    call.llm.warm = warm
    await call.waits(6)
    await call.says("Who are you?", then_s=8)

    assert warmed == ["find_table"]
