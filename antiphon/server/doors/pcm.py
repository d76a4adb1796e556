"""/v1/pcm: raw 16 kHz audio both ways, with a few JSON events."""

from collections.abc import Iterator

from antiphon.conversation import events
from antiphon.conversation.audio import from_pcm16, to_pcm16
from antiphon.errors import ClientError
from antiphon.server.call.session import Session
from antiphon.server.doors.dialect import Outgoing


class Pcm:
    def __init__(self, session: Session) -> None:
        self._session = session

    def opening(self) -> Iterator[Outgoing]:
        yield {"type": "ready", "session_id": self._session.call.id}

    def receive(self, message: str | bytes) -> list[Outgoing]:
        if isinstance(message, str):
            raise ClientError("invalid_audio", "Expected binary frames of 16 kHz PCM16 audio, not text.")
        if len(message) % 2:
            raise ClientError(
                "invalid_audio", f"PCM16 has two bytes a sample, but this frame has an odd count: {len(message)}."
            )
        self._session.hear(from_pcm16(message))
        return []

    def translate(self, event: events.Event) -> Iterator[Outgoing]:
        match event:
            case events.Audio(samples=samples):
                yield to_pcm16(samples)
            case events.Transcript(text=text):
                yield {"type": "transcript", "text": text}
            case events.PhraseStarted(text=text):
                yield {"type": "reply", "text": text}
            case events.ReplyEnded(interrupted=interrupted):
                yield {"type": "clear"} if interrupted else {"type": "face", "state": "idle"}
            case events.TaskChanged(state=state) if state != "running" or not event.detail:
                state = "failed" if state == "cancelled" else state
                yield {"type": "job_status", "id": event.task_id, "job_kind": event.name, "state": state}
            case events.Failure(message=message):
                yield {"type": "error", "message": message}

    @staticmethod
    def refusal(error: ClientError) -> Outgoing:
        return {"type": "error", "message": str(error)}
