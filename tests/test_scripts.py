"""antiphon test, its pytest plugin, scripts made from stored calls, and serve --reload."""

import asyncio
import os
import subprocess
import sys
import tomllib

import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from antiphon.conversation.audio import RATE
from antiphon.conversation.events import WordSpoken
from antiphon.errors import SetupError
from antiphon.server.agent_file import load_agent
from antiphon.server.roster import follow_edits
from antiphon.settings import Settings
from antiphon.testing.lines import Live, over_socket, running
from antiphon.testing.rehearsal import Rehearsal
from antiphon.testing.script import Script, find_scripts, read_script, script_of
from bench.servers import ROOT
from tests.fakes import fake_models, sound_of
from tests.serving import eventually, serving, usage_of

AGENT = '''
from antiphon import Agent, Task
agent = Agent(greeting="Hello there.", can_hang_up=True)

@agent.tool
def find_table(day: str, task: Task) -> str:
    """Find a table."""
    assert day != "Monday"
    return f"One is free for {task.call.caller_id or 'you'}."

@agent.tool
async def unlock_account(task: Task) -> str:
    """Unlock an account."""
    return f"It has {len(await task.collect_digits('Your PIN?', 4, secret=True))} digits."
'''
FRIDAY = 'say = "Find a table on Friday."\n'


@pytest.fixture
def stand_ins():
    models = fake_models()
    models.talker.calls = {day: [("find_table", {"day": day})] for day in ("Friday", "Monday")}
    models.talker.replies = {"story": "Once upon a time " + "and then some more " * 20 + "it ended."}
    return models


@pytest.fixture
def rehearse(tmp_path, stand_ins):
    (tmp_path / "agent.py").write_text(AGENT)

    async def rehearse(*turns, head="", settings=None, **options):
        script = tmp_path / "a.call.toml"
        script.write_text(f'agent = "agent.py"\n{head}\n' + "".join(f"[[turn]]\n{turn}\n" for turn in turns))
        return await Rehearsal(settings or Settings(), models=stand_ins, **options).run(script)

    return rehearse


async def test_a_script_that_holds_passes_and_shows_the_call(rehearse):
    outcome = await rehearse(
        FRIDAY + 'tools = [{ name = "find_table", arguments = { day = "friday" } }]\nreply_has = ["FREE for Ann"]',
        'say = "Tell me a story."\ntools = []\nreply_has = "once upon"\nreply_lacks = ["ended", "on"]',
        'say = "Who are you?"\ninterrupt_after_words = 4',
        'say = "Find a table on Monday."\ntools = { name = "find_table", fails = true }',
        head='caller_id = "Ann"',
    )

    assert outcome.problems == []
    assert outcome.lines[:3] == [
        "  Agent: Hello there.",
        "  Caller: Find a table on Friday.",
        "  Tool: find_table(day='Friday') running",
    ]
    assert [line for line in outcome.lines if "Once upon" in line and line.endswith("…")]


@pytest.mark.parametrize(
    ("turns", "problem"),
    [
        ([FRIDAY + 'reply_has = "full"'], "Turn 1: expected the reply to have 'full'"),
        ([FRIDAY + 'reply_lacks = "is free"'], "Turn 1: expected the reply to lack 'is free'"),
        ([FRIDAY + "tools = []"], "Turn 1: did not expect find_table(day='Friday') to run"),
        ([FRIDAY + 'tools = ["find_table", "find_table"]'], "Turn 1: expected find_table() to run"),
        ([FRIDAY + 'tools = { name = "find_table", arguments = { day = "Sunday" } }'], "(day='Sunday') to run"),
        ([FRIDAY + 'tools = { name = "find_table", fails = true }'], "Turn 1: expected find_table to fail"),
        (['say = "Find a table on Monday."'], "Turn 1: find_table failed"),
        (['say = "Hello."', FRIDAY + "interrupt_after_words = 50"], "after 50 words, but the agent said 4"),
        (['say = "Goodbye."', FRIDAY], "Turn 2: the call had already ended"),
    ],
)
async def test_each_departure_from_the_script_is_named(rehearse, turns, problem):
    assert problem in (await rehearse(*turns)).problems[0]


async def test_a_failed_model_or_an_endless_reply_fails_the_script(rehearse, stand_ins):
    stand_ins.talker.replies |= {"Hello": RuntimeError()}
    assert "Turn 1: A model failed" in (await rehearse('say = "Hello."')).problems[0]
    assert "still busy after 1 s" in (await rehearse('say = "Tell me a story."', head="timeout_s = 1")).problems[0]


async def test_a_script_answers_a_tool_that_asks_for_a_secret_and_goes_on(rehearse, stand_ins):
    stand_ins.talker.calls |= {"Unlock": [("unlock_account", {})]}
    outcome = await rehearse(
        'say = "Unlock my account."\nreply_has = "your pin"',
        'say = "7 3 9 1"\nreply_has = "4 digits"',
        FRIDAY + 'tools = "find_table"',
    )
    assert outcome.problems == [] and "7 3 9 1" not in str(outcome)


async def test_a_call_that_dies_in_its_last_turn_fails(rehearse, tmp_path, stand_ins):
    async with serving(tmp_path, models=stand_ins) as server:
        server.exchange.observers.append(
            lambda slot, event: slot.session.close("connection_lost") if isinstance(event, WordSpoken) else None
        )
        assert (await rehearse('say = "Hello."', url=server.url)).problems == ["Turn 1: the call was cut off"]


async def test_two_agents_with_neighbours_of_one_name_each_get_their_own(tmp_path, stand_ins):
    rehearsal = Rehearsal(Settings(), models=stand_ins)
    for name in ("one", "two"):
        (tmp_path / name / "its_parts").mkdir(parents=True)
        (tmp_path / name / "its_parts/words.py").write_text(f"GREETING = 'Agent {name}.'")
        (tmp_path / name / "agent.py").write_text(
            "from antiphon import Agent\nfrom its_parts import words\nagent = Agent(greeting=words.GREETING)"
        )
        (script := tmp_path / name / "a.call.toml").write_text('agent = "agent.py"\n[[turn]]\nsay = "Hello."')
        assert (await rehearsal.run(script)).lines[0] == f"  Agent: Agent {name}."


async def test_a_recording_is_played_from_beside_the_script(rehearse, tmp_path):
    soundfile.write(tmp_path / "friday.wav", sound_of("Find a table on Friday."), RATE)
    outcome = await rehearse('play = "friday.wav"\ntools = "find_table"\nreply_has = "free"', audio=True)

    assert outcome.problems == []
    for unreadable in ("missing.wav", "agent.py"):
        with pytest.raises(SetupError, match=f"play: .*{unreadable} cannot be read as audio"):
            await rehearse(f'play = "{unreadable}"')


async def test_a_rehearsal_leaves_the_real_store_alone(rehearse, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTIPHON_DATA_DIR", str(tmp_path / "real"))
    monkeypatch.setenv("ANTIPHON_STORE__URL", "postgresql://127.0.0.1:1/real")

    assert (await rehearse(FRIDAY)).problems == [] and not (tmp_path / "real").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "turn: Field required"),
        ("[[turn]]\nsay = 'a'\n[[turn]]\ntools = []", "turn 2: expected say or play"),
        ("[[turn]]\nsay = 'a'\nreply_have = 'b'", "turn 1 reply_have: unknown field"),
        ("[[turn]]\nsay = 'a'\nreply_has = '?'", "turn 1 reply_has"),
        ("[turn]\nsay = 'a'", "turn: Input should be a valid list"),
        ("say = ", "cannot be read as UTF-8 TOML"),
    ],
)
def test_a_mistake_in_a_script_names_the_file_and_the_turn(tmp_path, text, expected):
    (tmp_path / "a.call.toml").write_text(text)
    with pytest.raises(SetupError, match=f"a.call.toml: {expected}"):
        find_scripts([tmp_path])


def test_a_script_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "a.call.toml").write_bytes(b'\xef\xbb\xbf[[turn]]\r\nsay = " Caf\xc3\xa9? "\r\n')
    assert read_script(tmp_path / "a.call.toml").turn[0].say == "Café?"


async def test_a_stored_call_becomes_a_script_that_passes_from_the_command_and_from_pytest(
    rehearse, tmp_path, stand_ins
):
    def run(*arguments):
        command = [sys.executable, "-m", *map(str, arguments)]
        return asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, cwd=tmp_path)

    async with serving(tmp_path, load_agent(tmp_path / "agent.py"), stand_ins) as server:
        await rehearse('say = "Tell me a story."', FRIDAY + "interrupt_after_words = 4", url=server.url)
        await eventually(lambda: not server.exchange.keeper.accounts)
        written = (await run("antiphon", "script", usage_of(server)[0].id, "--data-dir", tmp_path)).stdout
        (tmp_path / "a.call.toml").write_text(written)
        (tmp_path / "b.call.toml").write_text(written.replace('day = "Friday"', 'day = "Sunday"'))
        command = await run("antiphon", "test", "--url", server.url)
        plugin = await run("pytest", "--antiphon-url", server.url, "-p", "no:cacheprovider")

    story, table = tomllib.loads(written)["turn"]
    assert story == {"say": "Tell me a story.", "tools": []} and table["interrupt_after_words"] >= 4
    assert table["tools"] == [{"name": "find_table", "arguments": {"day": "Friday"}}]
    assert command.returncode == 1 and "PASS a.call.toml" in command.stdout and "FAIL b.call.toml" in command.stdout
    assert "1 failed, 1 passed" in plugin.stdout and "expected find_table(day='Sunday')" in plugin.stdout


@given(st.text(st.characters(codec="utf-8")), st.text(st.characters(codec="utf-8")))
def test_whatever_was_said_stays_text_in_the_script(said, answered):
    task = {"type": "task_changed", "task_id": "t", "name": "f", "state": "running", "detail": ""}
    record = {
        "agent": "default",
        "transcript": [{"id": "a", "role": "user", "text": f"a{said}a"}],
        "events": [
            {"type": "transcript", "turn_id": "a"},
            task | {"arguments": {said: f"a{answered}" * 40, "day ": "2027-01-15", "none ": None}},
            {"type": "reply_ended", "text": answered, "interrupted": False},
        ],
    }
    [turn] = Script.model_validate(tomllib.loads(script_of(record, None))).turn
    assert turn.say == f"a{said}a" and turn.tools[0].arguments == {said: f"a{answered}" * 40}


async def test_the_example_script_passes_in_text_and_another_aloud(models, tmp_path, monkeypatch):
    monkeypatch.setenv("BOOKINGS_DB", str(tmp_path / "bookings.db"))
    (aloud := tmp_path / "a.call.toml").write_text(
        '[[turn]]\nsay = "Which city is the capital of Italy?"\nreply_has = "Rome"'
    )
    for script, audio in ((ROOT / "examples/restaurant.call.toml", False), (aloud, True)):
        outcome = await Rehearsal(Settings(), audio, models=models).run(script)
        assert outcome.problems == [], str(outcome)


async def test_an_edit_reaches_new_calls_and_a_broken_one_changes_nothing(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (folder := tmp_path / "agent").mkdir()
    (words := folder / "its_words.py").write_text('GREETING = "First version."')
    os.utime(words, (0, 0))  # a server's start lies between the first version and any edit
    (file := folder / "agent.py").write_text(
        "from antiphon import Agent\nfrom its_words import GREETING\nagent = Agent(greeting=GREETING)"
    )

    async def greeting():
        async with over_socket(Live(text_only=True), server.url) as caller:
            await caller.until(lambda: caller.got("face"))
            return caller.text("reply")

    async def edit(text, logged):
        caplog.clear()
        async with asyncio.timeout(15):
            while logged not in caplog.text:  # the watcher may not have started yet
                words.write_text(text)
                await asyncio.sleep(0.5)

    caplog.set_level("INFO", "antiphon")
    async with (
        serving(tmp_path, load_agent(file)) as server,
        running(follow_edits(server.exchange, {"default": file})),
        over_socket(Live(text_only=True), server.url) as earlier,
    ):
        await edit('GREETING = "Other version."', "Reloaded")
        assert await greeting() == "Other version."
        await edit("GREETING = ", "SyntaxError")
        assert await greeting() == "Other version."
        await edit('GREETING = "Third version."', "Reloaded")
        assert await greeting() == "Third version."
        await earlier.send({"type": "antiphon.text", "text": "Who are you?"})
        assert await earlier.until(lambda: earlier.text("reply") == "First version. Here is my answer.")
