"""The pure text rules."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.conversation import cues
from antiphon.conversation.cues import Patience
from antiphon.conversation.history import Message, dialogue
from antiphon.conversation.phrases import Phrases
from antiphon.conversation.pronounce import pronounce
from antiphon.delegation import intents
from antiphon.delegation.repair import tidy, with_dates


def phrases_of(pieces, hurry=False):
    phrases, found = Phrases(drop_filler=True), []
    for piece in pieces:
        phrases.add(piece)
        while words := phrases.take(hurry):
            found.append(" ".join(words))
    while words := phrases.take(False, ended=True):
        found.append(" ".join(words))
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Yes, Dr. Lee is in at 9.30. Come early!", ["Yes,", "Dr. Lee is in at 9.30.", "Come early!"]),
        ("No. It is shut.", ["No.", "It is shut."]),
        ("Sure! it opens at nine.", ["It opens at nine."]),
        ("## Menu\n- **Soup** 🍲\n- [Fish](http://x.y/z) `pie`", ["Menu.", "Soup Fish pie"]),
    ],
)
def test_phrases(text, expected):
    assert phrases_of(text) == expected


@given(
    st.lists(st.sampled_from(["we", "open", "at", "9", "daily,", "Mr.", "Lee.", "why?"]), max_size=40), st.booleans()
)
def test_phrasing_loses_and_repeats_no_word(words, hurry):
    assert " ".join(phrases_of(" ".join(words), hurry)).split() == words


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("$12.50, £1 or €0.05", "12 dollars and 50 cents, 1 pound or 5 cents"),
        ("$2.5 million", "2.5 million dollars"),
        ("2027-01-08", "January eighth, twenty twenty-seven"),
        ("June 4, 2026.", "June fourth, twenty twenty-six."),
        ("9:05 am, 19:30 or 7pm", "9 oh 5 eigh em, 7 30 pee em or 7 pee em"),
        ("(415) 555-0132", "4 1 5, 5 5 5, 0 1 3 2"),
        ("code 4521 or XK42", "code 4 5 2 1 or X K 4 2"),
        ("It is 4521 km, 1 kg and -3°C", "It is 4521 kilometres, 1 kilogram and -3 degrees Celsius"),
        ("Dr. Lee, 12 Elm St. near St. Paul", "Doctor Lee, 12 Elm Street near Saint Paul"),
        ("jo@example.com", "jo at example dot com"),
        ("Ask Siobhan.", "Ask shivawn."),
    ],
)
def test_pronunciation(written, said):
    assert " ".join(pronounce(written.split(), {"siobhan": "shivawn"})) == said


@given(st.lists(st.text("0123456789$£.,:-+apmk°CS@/(٣²", min_size=1, max_size=11), max_size=5))
def test_pronunciation_has_one_entry_for_each_word(words):
    assert len(pronounce(words, {})) == len(words)


@pytest.mark.parametrize(
    ("text", "agent_said", "expected"),
    [
        ("When do you open?", "", cues.SURE),
        ("Yes.", "Is that right?", cues.SURE),
        ("Monday.", "Which day?", cues.LIKELY),
        ("I moved house last year.", "", cues.OPEN),
        ("I'd like a table and", "", cues.UNFINISHED),
        ("It was, um.", "", cues.UNFINISHED),
        ("415 555.", "What is your phone number?", cues.UNFINISHED),
        ("415 555 0132.", "What is your phone number?", cues.OPEN),
    ],
)
def test_patience(text, agent_said, expected):
    waits = [Patience(eagerness).seconds(text, agent_said) for eagerness in ("high", "medium", "low")]

    assert waits[0] < waits[1] == expected < waits[2]


def test_patience_adapts_to_a_slow_caller_where_the_words_leave_it_open():
    patience = Patience()
    for _ in range(3):
        patience.paused_for(0.96)

    assert patience.seconds("I moved house last year.", "") == pytest.approx(1.2)
    assert patience.seconds("When do you open?", "") == cues.SURE


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("Um, a table on Tuesday, no, Wednesday, for two.", "a table on Wednesday, for 2."),
        ("Pay Acme thirty dollars, actually make it thirty five.", "Pay Acme 35 dollars."),
        ("A cab to the zoo, no wait, the harbour.", "A cab to the harbour."),
        ("Can you, can you find 100 million?", "Can you find 100000000?"),
        ("I have 2 cats and no dogs.", "I have 2 cats and no dogs."),
        ("I have 3 bags, no 4 wheel drive.", "I have 3 bags, no 4 wheel drive."),
        ("Rain in Oslo? No, thanks.", "Rain in Oslo? No, thanks."),
    ],
)
def test_tidy(said, meant):
    assert tidy(said) == meant


@given(
    st.lists(
        st.sampled_from(["no,", "wait", "Friday", "4", "the", "Paris,", "um", "to", "zoo,", "I mean"]), max_size=14
    )
)
def test_tidy_never_adds_a_word(words):
    assert set(cues.plain(tidy(" ".join(words))).split()) <= set(cues.plain(" ".join(words)).split())


def test_days_get_their_dates():
    dated = with_dates("tomorrow, Monday or last Friday", date(2027, 1, 4))

    assert dated == "tomorrow (2027-01-05), Monday (2027-01-11) or last Friday (2027-01-01)"


@pytest.mark.parametrize(
    ("text", "hard"),
    [
        ("Please think it through carefully before you answer.", True),
        ("If 40 seats cost 12 dollars each and we get 15 percent off, how much do we pay in a year?", True),
        ("What is the capital of Peru?", False),
        ("I think it's over there.", False),
        ("Where can I work out?", False),
    ],
)
def test_hard_questions(text, hard):
    assert intents.needs_thought(text) is hard


@given(st.lists(st.builds(Message, st.sampled_from(["user", "assistant", "note"]), st.sampled_from(["", "a", "b"]))))
def test_a_prompt_alternates_and_grows_only_at_its_end(messages):
    prompt, shorter = dialogue("s", messages), dialogue("s", messages[:-1])

    assert [message.role for message in prompt[1:]] == (["user", "assistant"] * len(prompt))[: len(prompt) - 1]
    assert "|".join(message.text for message in prompt).startswith("|".join(message.text for message in shorter))
