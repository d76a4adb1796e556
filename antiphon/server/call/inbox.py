"""What reaches a call other than by voice: a client's own messages, typed turns, keys, and requests to speak."""

from collections.abc import Callable

from antiphon.conversation import events
from antiphon.conversation.announcement import Announcement
from antiphon.conversation.floor import Agent
from antiphon.conversation.history import Message
from antiphon.delegation import intents
from antiphon.delegation.board import TELL_RESULT
from antiphon.errors import ClientError
from antiphon.server.call.answering import Answering
from antiphon.server.call.hearing import Hearing
from antiphon.server.call.lulls import Lulls

MOST_ADDED = 5000  # messages from the client in one call
MOST_WAITING = 32  # things to say
MOST_JOINED = 3  # earlier messages that count as part of one request


class Inbox:
    def __init__(
        self, answering: Answering, hearing: Hearing, lulls: Lulls, greeting: str, show_state: Callable[[], None]
    ) -> None:
        self.unanswered: list[Message] = []  # the caller's, since the agent last spoke
        self._answering, self._hearing, self._lulls = answering, hearing, lulls
        self._greeting, self._show_state = greeting, show_state
        self._memory, self._speaker, self._board = answering.talker.memory, answering.speaker, answering.desk.board
        self._added = 0

    def heard(self, turn_id: str) -> None:
        spoken = None if self._hearing.answers else self._memory.find(turn_id)
        self.unanswered = [*self.unanswered[-MOST_JOINED:], spoken] if spoken else []

    def add(self, message: Message) -> None:
        """The client's own addition to the history. It starts no reply."""
        self._added += 1
        if self._added > MOST_ADDED:
            raise ClientError("too_many_items", f"A client may add at most {MOST_ADDED} items to a call.")
        for picture in message.pictures:
            self._answering.desk.reasoner.see(picture)
        message.text = message.text or "What is in this picture?" * bool(message.pictures)
        message.pictures = ()
        self._memory.messages.append(message)
        if message.role == "user":
            self._lulls.caller_spoke()
        if message.role != "note":
            self.unanswered = [*self.unanswered[-MOST_JOINED:], message] if message.role == "user" else []
        self._hearing.redraft()

    def answer_text(self, text: str) -> None:
        """A whole turn in writing. It stops the agent, as speech would."""
        if self._board.keypad.listening:
            return self._board.keypad.hear(text)
        if self._speaker.state is Agent.UNINTERRUPTIBLE:
            raise ClientError("uninterruptible", "The agent is saying something that must be heard to its end.", 409)
        self.add(message := Message("user", text))
        self._speaker.stop()
        now_ms = self._answering.now_ms()
        self._answering.emit(events.Transcript(message.id, text, now_ms, now_ms, self._hearing.audio_ms, ""))
        self._hearing.answer(message, earlier="")
        self._show_state()

    def press(self, key: str) -> None:
        """A key stops the agent, as speech would. A hash only ends a number, whose answer may have begun."""
        self._lulls.caller_spoke()
        if key != "#" and self._speaker.state is Agent.ANSWERING:
            self._speaker.stop()
        self._board.keypad.press(key)

    def answer_keys(self, keys: str) -> None:
        if keys and self._hearing.answers:
            self._memory.messages.append(message := Message("user", keys))
            self._hearing.answer(message, earlier="")

    def announce(self, announcement: Announcement) -> None:
        if len(self._board.announcements) >= MOST_WAITING:
            raise ClientError("too_much_to_say", f"{MOST_WAITING} things are already waiting to be said.")
        self._board.announcements.append(announcement)

    def prompt(self, instruction: str) -> None:
        """Act on an instruction now, if it is one to say something."""
        if intents.calls_for_speech(instruction):
            self.announce(Announcement(cue=instruction, interrupts=True))

    def respond(self, cue: str = "") -> None:
        """The client asks for speech: an answer, the results that it has given, or whatever comes next."""
        asked = [message for message in self.unanswered if message.text and message in self._memory.messages]
        results, self._board.on_request, self.unanswered = self._board.on_request, [], []
        if cue:
            self._hearing.note(cue)
        if asked:
            self._hearing.answer(asked[-1], earlier=" ".join(message.text for message in asked[:-1]))
        else:
            if len(results) == 1 and not cue:
                announcement = results[0]
            elif results:
                announcement = Announcement(cue=TELL_RESULT, kind="result")
            else:
                greeting = self._greeting if len(self._memory.prompt()) == 1 else ""
                announcement = Announcement(greeting, fleeting=True, kind="answer")
            quiet = self._speaker.state is Agent.QUIET
            self._speaker.announce(announcement) if quiet else self.announce(announcement)
        self._show_state()
