"""Turn-taking, as scripts on a virtual clock."""

import asyncio

import numpy as np
import pytest

from antiphon import Uninterruptible
from antiphon.conversation import events
from antiphon.conversation.history import Message
from antiphon.errors import ClientError
from antiphon.server.call.options import Options
from antiphon.server.call.reply import APOLOGY
from tests.fakes import sound_of, tone

pytestmark = pytest.mark.looptime
COUNTING = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen."


async def test_a_question_is_answered_with_its_wait_split_by_stage(call):
    ended = await call.says("When are you open?", then_s=3)

    assert call.history == [("user", "When are you open?"), ("assistant", "Here is my answer.")]
    [waited] = call.all(events.Waited)
    assert list(waited.stages) == ["silence", "recognition", "first_token", "opening_words", "synthesis", "end_of_turn"]
    assert sum(waited.stages.values()) == pytest.approx(call.sound_after(ended), abs=35)
    assert [event.holder for event in call.all(events.FloorChanged) if event.holder != "thinking"] == [
        "nobody",
        "caller",
        "agent",
        "nobody",
    ]


async def test_the_reply_is_drafted_while_the_end_of_the_turn_is_undecided(call):
    ended = await call.says("I went to the shops today.", then_s=3)

    assert 820 <= call.sound_after(ended) <= 890  # the patience alone, with no model time added to it


async def test_a_draft_is_dropped_without_trace_when_the_caller_goes_on(call):
    call.llm.replies = {"shops.": "Too soon.", "open?": "Until nine."}
    await call.says("I went to the shops.", then_s=0.5)
    await call.says("Are they open?", then_s=3)

    assert call.history == [("user", "I went to the shops. Are they open?"), ("assistant", "Until nine.")]


async def test_a_client_that_stops_at_its_last_speech_sample_is_answered(call):
    await call.sends(sound_of("When are you open?")[:-77])
    ended = call.now
    await asyncio.sleep(3)

    assert call.turns == ["When are you open?"]
    assert call.sound_after(ended) < 450


@pytest.mark.parametrize("packet", [160, 1600, 4000, 100_000])
async def test_packet_size_does_not_change_the_turns(call, packet):
    await call.sends(np.concatenate([sound_of("Is it open on Sunday?"), np.zeros(40_000, "f4")]), packet)
    await asyncio.sleep(4)

    assert (call.turns, call.replies) == (["Is it open on Sunday?"], ["Here is my answer."])


async def test_f1_a_quick_yes_is_a_turn_and_a_click_is_not(call):
    call.agent.greeting = "Are you ready?"
    await call.waits(2)
    await call.sends(tone(0.9, 0.03))
    await call.waits(2)
    assert call.turns == []

    await call.sends(sound_of("Yes.")[:2400])
    ended = call.now
    await call.waits(2)
    assert call.turns == ["Yes."]
    assert call.sound_after(ended) < 400


async def test_f2_the_recogniser_gets_the_first_sound_however_late_the_detector_fires(call):
    frames = iter([0.0] * 12 + [1.0] * 25)
    call.models.vad.detector = lambda: lambda frame: asyncio.sleep(0, next(frames, 0.0))
    await call.says("one two three four five", then_s=3)

    assert call.turns == ["one two three four five"]


async def test_a_turn_longer_than_whispers_window_keeps_every_word(call):
    words = [f"w{number}" for number in range(200)]
    for at in range(0, 200, 20):
        await call.says(" ".join(words[at : at + 20]), then_s=0.2)
    await call.waits(3)

    assert call.turns == [" ".join(words)]
    assert max(call.models.asr.heard_s) < 16
    stable = [event.stable for event in call.all(events.Partial)]
    assert all(" ".join(words).startswith(text) for text in stable) and len(stable[-1].split()) > 180


async def test_endless_speech_ends_at_the_limit(call):
    await call.sends(np.tile(sound_of("on and over"), 175))

    assert max(call.models.asr.heard_s) < 16
    assert 120_000 <= call.times(events.Transcript)[0] < 121_000


@pytest.mark.parametrize("length", [1, 20])
async def test_f6_sound_stops_promptly_and_nothing_of_the_reply_comes_later(call, length):
    call.llm.replies = {"story": " ".join([COUNTING] * length), "Stop": "Stopped."}
    await call.says("Tell me a story.")
    await call.waits_for("six")
    began = call.now
    await call.says("Stop that now.", then_s=4)

    story = [
        at
        for at, event in call.log
        if isinstance(event, events.Audio) and event.reply_id == call.all(events.ReplyStarted)[0].reply_id
    ]
    assert story[-1] - began < 70
    assert call.replies[-1] == "Stopped." and call.spoken.endswith("six Stopped.")


async def test_f7_history_keeps_only_the_words_that_were_played(call):
    call.llm.replies = {"Count": COUNTING}
    await call.says("Count to sixteen.")
    await call.waits_for("five")
    await call.says("Wait.", then_s=3)

    cut = call.session.talker.memory.messages[1]
    assert (cut.text, cut.interrupted) == ("one two three four five", True)
    assert call.llm.prompts[-1][2].text == "one two three four five…"


async def test_f8_an_uninterruptible_utterance_plays_to_its_end_and_the_next_does_not(call):
    call.agent.greeting = Uninterruptible(COUNTING)
    call.llm.replies = {"hurry": COUNTING}
    await call.waits(1)
    await call.says("Please hurry up.", then_s=6)
    await call.says("Stop right there.", then_s=3)

    assert [event.interrupted for event in call.all(events.ReplyEnded)] == [False, True, False]
    assert call.history[:2] == [("assistant", COUNTING), ("user", "Please hurry up.")]


@pytest.mark.parametrize("sound", ["Mm-hm.", "Okay.", "Right, yeah.", "*", "* " * 12])
async def test_f9_a_murmur_or_noise_only_pauses_the_reply(call, sound):
    call.llm.replies = {"Count": COUNTING}
    await call.says("Count to sixteen.")
    await call.waits_for("five")
    await call.says(sound, then_s=6)

    assert (call.turns, call.spoken) == (["Count to sixteen."], COUNTING)
    assert call.audio_s == pytest.approx(16 * 0.3)
    assert 300 < max(np.diff(call.times(events.Audio))) < 1700


@pytest.mark.parametrize("word", ["Stop.", "Wait.", "No."])
async def test_one_word_can_take_the_floor(call, word):
    call.llm.replies = {"Count": COUNTING}
    await call.says("Count to sixteen.")
    await call.waits_for("five")
    await call.says(word, then_s=3)

    assert call.turns[-1] == word and "sixteen." not in call.spoken


async def test_okay_over_the_end_of_a_question_is_its_answer(call):
    call.agent.greeting = "Shall I go ahead and book it?"
    await call.waits_for("book")
    await call.says("Okay.", then_s=3)

    assert call.turns == ["Okay."]


async def test_a_wrong_guess_becomes_one_turn_with_one_answer(call):
    call.llm.replies = {"Paris?": COUNTING, "Monday?": "Yes on Monday."}
    await call.says("Can I fly to Paris?")
    await call.waits_for("one")
    await call.says("And can it be Monday?", then_s=3)

    assert [message.text for message in call.llm.prompts[-1][1:]] == ["Can I fly to Paris? And can it be Monday?"]
    assert [text for role, text in call.history if role == "assistant"] == ["Yes on Monday."]


async def test_f10_a_stuck_final_reading_is_answered_from_the_partial_once(call):
    await call.says("Is there any parking nearby at all?")
    call.models.asr.delay_s = 6
    ended = call.now
    await call.waits(12)

    assert call.turns[0].startswith("Is there any parking") and len(call.turns) == len(call.replies) == 1
    assert call.sound_after(ended) < 2500


async def test_a_slow_final_reading_is_waited_for_when_the_partial_lacks_half_the_turn(call):
    asyncio.get_running_loop().call_later(0.7, setattr, call.models.asr, "delay_s", 4)
    await call.says("By the way I am allergic to peanuts.", then_s=8)

    assert call.turns == ["By the way I am allergic to peanuts."]


@pytest.mark.parametrize("failure", [RuntimeError("secret"), ""])
async def test_a_failed_talker_is_apologised_for_and_the_call_goes_on(call, failure):
    call.llm.replies = {"first": failure}
    await call.says("What is the first?", then_s=6)
    await call.says("What comes next?", then_s=3)

    assert call.replies == [APOLOGY, "Here is my answer."]
    assert [event.code for event in call.all(events.Failure)] == ["model_failed"]


async def test_a_failed_recogniser_is_apologised_for(call):
    call.models.asr.delay_s = "not a number"
    await call.says("Hello?", then_s=6)

    assert (call.turns, call.replies) == ([], [APOLOGY])


async def test_audio_is_never_more_than_100_ms_ahead_and_never_late(call):
    call.llm.replies = {"Count": COUNTING}
    await call.says("Count to sixteen.", then_s=7)

    sent_ms = np.cumsum([len(event.samples) / 16 for event in call.all(events.Audio)])
    ahead = sent_ms - (np.array(call.times(events.Audio)) - call.times(events.Audio)[0])
    assert 20 <= ahead.min() <= ahead.max() <= 100
    assert call.all(events.ReplyEnded)[0].underruns == 0


@pytest.mark.parametrize("token_s", [0.14, 0.17, 0.19])
async def test_models_that_only_just_outrun_speech_leave_no_gap(call, token_s):
    call.llm.replies, call.llm.token_s = {"Count": COUNTING}, token_s
    call.models.voices["english"].delay_s = 0.25
    await call.says("Count to sixteen.", then_s=9)

    assert call.all(events.ReplyEnded)[0].underruns == 0


async def test_a_talker_slower_than_speech_is_counted_as_underruns(call):
    call.llm.replies, call.llm.token_s = {"Count": COUNTING}, 0.5
    await call.says("Count to sixteen.", then_s=12)

    assert call.all(events.ReplyEnded)[0].underruns > 0


async def test_audio_far_faster_than_real_time_is_refused(call):
    call.start()
    call.session.hear(np.zeros(16_000 * 20, "f4"))
    with pytest.raises(ClientError, match="ahead of real time"):
        call.session.hear(np.zeros(16_000 * 20, "f4"))


async def test_a_silent_caller_is_asked_after_and_then_let_go(call):
    call.start(turns={"still_there_after_s": 5, "hang_up_after_s": 4})
    await call.waits(7)
    await call.says("Yes.", then_s=9)
    assert call.replies.count("Are you still there?") == 2 and not call.session.closed

    await call.waits(9)
    assert call.replies[-1].endswith("Goodbye.") and call.session.closed == "close_requested"


async def test_push_to_talk_waits_for_the_button_and_no_longer(call):
    call.start(Options(turns={"push_to_talk": True}))
    await call.says("Is it open?", then_s=4)
    await call.says("I mean on the")
    assert call.turns == []

    released = call.now
    await call.session.end_turn()
    await call.waits(2)
    assert call.turns == ["Is it open? I mean on the"] and call.sound_after(released) < 300


async def test_a_muted_caller_is_not_heard(call):
    call.start()
    call.session.ears.muted = True
    await call.says("Can you hear me?", then_s=2)

    assert call.turns == []


async def test_slower_please_slows_later_replies(call):
    await call.says("Slower please.", then_s=4)
    before = call.audio_s
    await call.says("Is the train slower?", then_s=4)

    assert call.replies == ["I'll speak more slowly.", "Here is my answer."]
    assert call.audio_s - before == pytest.approx(4 * 0.3 / 0.82, abs=0.01)


@pytest.mark.parametrize(("ignore", "answers"), [(True, 0), (False, 1)])
async def test_an_aside_gets_no_reply_unless_that_is_switched_off(call, ignore, answers):
    call.start(turns={"ignore_side_speech": ignore})
    await call.says("Honey, can you get the door?", then_s=3)

    assert len(call.replies) == answers


async def test_the_voice_follows_the_language_and_a_short_okay_never_flips_it(call):
    call.start(asr={"languages": ["en", "de"]})
    german = call.models.voices["german"].said
    call.models.asr.language = ("de", 0.99)
    await call.says("Wann haben Sie offen?", then_s=3)
    assert len(german) == 4 and "Answer in German" in call.llm.prompts[-1][-1].text

    call.models.asr.language = ("en", 0.99)
    await call.says("Okay.", then_s=3)
    assert len(german) == 8

    await call.says("Can we speak English?", then_s=3)
    assert [event.language for event in call.all(events.Transcript)] == ["de", "de", "en"] and len(german) == 8


@pytest.mark.parametrize("enabled", [True, False])
async def test_listening_sounds_come_in_a_long_turn_only_when_switched_on(call, enabled):
    call.start(turns={"listening_sounds": enabled})
    for _ in range(4):
        await call.says("so then we went over to see them and", then_s=0.7)
    assert bool(call.all(events.Audio)) is enabled

    await call.says("what should I do?", then_s=3)
    assert len(call.turns) == 1 and call.history[1:] == [("assistant", "Here is my answer.")]


async def test_the_prompt_stays_short_on_a_long_call_and_old_facts_come_back(call):
    call.start(talker={"history_tokens": 200})
    await call.says("The codename is Jay.", then_s=2.5)
    for number in range(30):
        await call.says(f"What about thing{number}?", then_s=2)
    await call.says("What is our codename?", then_s=2)

    assert max(sum(len(message.text) for message in prompt[1:]) for prompt in call.llm.prompts) < 800
    assert "Jay" not in str(call.llm.prompts[-2]) and "Jay" in call.llm.prompts[-1][-1].text


async def test_a_short_answer_is_kept_with_its_question_and_the_callers_name_stays_in_the_prompt(call):
    past = [("assistant", "What is your name?"), ("user", "Ada."), ("assistant", "Which branch?"), ("user", "Leeds.")]
    past += [("user", f"Please remember thing number {number}.") for number in range(60)]
    call.start(Options(history=[Message(*message) for message in past]), talker={"history_tokens": 200})
    await call.says("Which branch did I say?", then_s=3)

    system, *_, last = call.llm.prompts[-1]
    assert "Ada" in system.text and "Leeds" not in system.text and "Leeds" in last.text


async def test_a_message_that_a_client_puts_before_the_last_reply_still_gets_a_well_formed_prompt(call):
    await call.says("When are you open?", then_s=3)
    call.session.inbox.add(message := Message("user", "Hello."))
    call.session.memory.remove(message)
    call.session.memory.insert(message, after=None)
    call.session.inbox.respond()
    await call.waits(3)

    assert call.replies == ["Here is my answer."] * 2 and call.llm.prompts[-1][-1].text == "[Carry on.]"
