"""Properties of the floor under any sound and any cues."""

from hypothesis import given
from hypothesis import strategies as st

from antiphon.conversation.floor import DRAFT_WAIT, SHORTEST_WORD, Agent, Caller, Command, Cues, Floor, Words

cues = st.builds(Cues, st.sampled_from(Agent), st.sampled_from(Words), st.integers(0, 60), st.booleans())
scripts = st.lists(st.tuples(st.booleans(), cues, st.integers(1, 45)), max_size=25)


def played(floor, script):
    for voiced, cue, count in script:
        for _ in range(count):
            for command in floor.step(voiced, cue):
                yield command, voiced, cue


@given(scripts)
def test_commands_come_in_a_legal_order(script):
    turn_open = drafting = paused = False
    for command, _, cue in played(Floor(), script):
        match command:
            case Command.LISTEN:
                assert not turn_open and not paused
                turn_open = True
            case Command.DRAFT | Command.DROP_DRAFT:
                assert turn_open and drafting is (command is Command.DROP_DRAFT)
                drafting = not drafting
            case Command.COMMIT | Command.DISCARD:
                assert drafting
                turn_open = drafting = False
            case Command.PAUSE | Command.RESUME:
                assert paused is (command is Command.RESUME)
                paused = not paused
            case Command.INTERRUPT:
                assert (cue.agent, cue.words) == (Agent.ANSWERING, Words.TURN)
                paused = False


@given(scripts)
def test_a_commit_needs_real_words_enough_silence_and_a_quiet_agent(script):
    floor = Floor()
    for command, voiced, cue in played(floor, script):
        if command is Command.COMMIT:
            assert not voiced and floor.silence >= cue.patience and floor.voiced >= SHORTEST_WORD
            assert (cue.agent, cue.words) == (Agent.QUIET, Words.TURN)


@given(scripts, st.sampled_from([Words.NOTHING, Words.MURMUR, Words.TURN]), st.integers(0, 60))
def test_silence_always_frees_the_floor_in_bounded_time(script, words, patience):
    floor = Floor()
    list(played(floor, [*script, (False, Cues(words=words, patience=patience), max(patience, DRAFT_WAIT) + 1)]))

    assert floor.caller is Caller.QUIET and not floor.paused


@given(scripts)
def test_push_to_talk_never_commits_by_itself(script):
    assert Command.COMMIT not in [command for command, _, _ in played(Floor(manual=True), script)]
