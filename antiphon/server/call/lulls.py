"""What to do when nobody speaks: ask whether the caller is there, then end the call politely."""

from collections.abc import Callable

from antiphon.conversation.announcement import Announcement
from antiphon.conversation.audio import FRAME_S
from antiphon.settings import TurnSettings


class Lulls:
    def __init__(self, settings: TurnSettings, hang_up: Callable[[], None]) -> None:
        self.quiet_s = 0.0
        self.settings, self._hang_up = settings, hang_up
        self._idle_s = 0.0  # quiet, with no work running either
        self._asked = False

    def step(self, quiet: bool, working: bool) -> None:
        self.quiet_s = self.quiet_s + FRAME_S if quiet else 0
        self._idle_s = self._idle_s + FRAME_S if quiet and not working else 0

    def caller_spoke(self) -> None:
        self._asked, self._idle_s = False, 0

    def due(self) -> Announcement | None:
        settings = self.settings
        if not settings.still_there_after_s or self._idle_s < (
            settings.hang_up_after_s if self._asked else settings.still_there_after_s
        ):
            return None
        asked, self._asked = self._asked, True
        return (
            Announcement(settings.goodbye, then=self._hang_up, fleeting=True)
            if asked
            else Announcement(settings.still_there, fleeting=True)
        )
