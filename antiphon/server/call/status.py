"""How a call looks from outside: who has the floor, whether more is coming, and the latest words."""

from antiphon.conversation import events
from antiphon.conversation.floor import Agent
from antiphon.server.call.answering import Answering
from antiphon.server.call.hearing import Hearing


class Status:
    def __init__(self, answering: Answering, hearing: Hearing) -> None:
        self._answering, self._hearing, self._speaker = answering, hearing, answering.speaker
        self.forget()

    @property
    def busy(self) -> bool:
        """Whether anything more will come unprompted."""
        answer_due = self._hearing.turn and self._hearing.turn.announced and self._hearing.answers
        return bool(answer_due) or self._speaker.state is not Agent.QUIET or self._answering.desk.busy

    @property
    def captions(self) -> list[tuple[str, str]]:
        """Who said what of late, up to the word being spoken."""
        turn, reply, latest = (
            self._hearing.turn,
            self._speaker.voice.reply,
            self._answering.talker.memory.messages[-20:],
        )
        lines: list[tuple[str, str]] = [(one.role, one.text) for one in latest if one.role != "note"]
        lines += [("assistant", reply.playout.heard())] if reply else []
        if turn and turn.announced and turn.utterance and not turn.for_a_tool:
            lines.append(("user", turn.utterance.latest.text))
        return [line for line in lines if line[1]]

    def forget(self) -> None:
        """For a client that has been shown nothing yet."""
        self._shown_holder, self._shown_busy, self._shown_keypad = "", False, "free"

    def show(self) -> None:
        """Whatever has changed."""
        if (holder := self._holder) != self._shown_holder:
            self._shown_holder = holder
            self._answering.emit(events.FloorChanged(holder))
        if (busy := self.busy) != self._shown_busy:
            self._shown_busy = busy
            self._answering.emit(events.StatusChanged("in_progress" if busy else "idle"))
        if (keypad := self._answering.desk.board.keypad.state) != self._shown_keypad:
            self._shown_keypad = keypad
            self._answering.emit(events.KeypadChanged(keypad))

    @property
    def _holder(self) -> events.Holder:
        voice = self._speaker.voice
        if voice.reply and voice.reply.playout.position and voice.unpaused.is_set():
            return "agent"
        if self._hearing.turn:
            return "caller"
        return "nobody" if self._speaker.state is Agent.QUIET else "thinking"
