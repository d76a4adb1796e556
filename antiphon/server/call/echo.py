"""Removes the agent's own voice from the microphone, on lines where it comes back.

WebRTC's canceller also muffles a caller who has no echo, for seconds at a time. So it runs whenever we
play, to stay converged, but its output is used only while the microphone is seen to correlate with what we played.
It also lets echo through whenever a late packet shifts the delay, so what is plainly echo is silenced outright.
"""

import numpy as np
from pywebrtc_audio import AudioProcessor

from antiphon.conversation.audio import RATE, Resampler, Samples, loudness, silence

BLOCK = RATE // 100  # what the canceller takes at a time
WINDOW, REACH = 1280, 8960  # the last 80 ms heard are looked for in the last 640 ms played
CHECK_EVERY = 3  # blocks
ALIKE, DRIFT = 0.6, 2  # a correlation, and samples
MOSTLY_ECHO = 0.7  # half the energy
AUDIBLE = 3e-4
BELIEF_BLOCKS = 200  # of the agent's speech without a match, after which the line is taken to be clean


class EchoCanceller:
    def __init__(self, noise_suppression: bool) -> None:
        self._canceller = AudioProcessor(RATE, echo_cancellation=True)
        self._denoiser = AudioProcessor(RATE, noise_suppression=True) if noise_suppression else None
        self._resampler = Resampler()
        self._unprocessed = self._to_play = silence(0)
        self._heard, self._played = silence(WINDOW), silence(WINDOW + REACH)
        self._blocks = self._belief = 0
        self._lag: int | None = None  # of the last check's match
        self._since_played = len(self._played)

    def played(self, samples: Samples, rate: int) -> None:
        self._to_play = np.concatenate([self._to_play[-RATE // 4 :], self._resampler(samples, rate)])

    def clean(self, samples: Samples) -> Samples:
        if not (self._denoiser or len(self._to_play) or len(self._unprocessed) or self._may_echo):
            self._heard = np.concatenate([self._heard, samples])[-WINDOW:]
            return samples
        samples = np.concatenate([self._unprocessed, samples])
        whole = len(samples) // BLOCK * BLOCK
        self._unprocessed = samples[whole:]
        return np.concatenate([silence(0), *map(self._clean, samples[:whole].reshape(-1, BLOCK))])

    @property
    def _may_echo(self) -> bool:
        return self._since_played < len(self._played)

    def _clean(self, near: Samples) -> Samples:
        far = silence(BLOCK)
        far[: len(self._to_play)], self._to_play = self._to_play[:BLOCK], self._to_play[BLOCK:]
        self._heard = np.concatenate([self._heard[BLOCK:], near])
        self._played[:-BLOCK], self._played[-BLOCK:] = self._played[BLOCK:], far
        sounding = bool(np.count_nonzero(far))
        self._since_played = 0 if sounding else self._since_played + BLOCK
        if self._may_echo:
            cancelled = self._canceller.process(near, far)
            self._blocks += 1
            self._belief = max(0, self._belief - sounding)
            if self._blocks % CHECK_EVERY == 0 and self._belief < BELIEF_BLOCKS // 2 and self._matches():
                self._belief = BELIEF_BLOCKS
            if self._belief:
                leaks = loudness(cancelled) > AUDIBLE and self._best_lag(MOSTLY_ECHO) is not None
                near = silence(BLOCK) if leaks else cancelled
        return self._denoiser.process(near) if self._denoiser else near

    def _matches(self) -> bool:
        """An echo keeps its delay from one check to the next. A chance likeness does not."""
        before, self._lag = self._lag, self._best_lag(ALIKE)
        return before is not None and self._lag is not None and abs(self._lag - before) <= DRIFT

    def _best_lag(self, least: float) -> int | None:
        if loudness(self._heard) < AUDIBLE:
            return None
        # Differencing flattens the spectrum, so that two voices of one pitch do not pass for each other.
        heard, played = np.diff(self._heard), np.diff(self._played)
        size = len(self._played)
        products = np.fft.irfft(np.fft.rfft(played, size) * np.fft.rfft(heard, size).conj(), size)[:REACH]
        running = np.cumsum(np.square(np.pad(played, (1, 0)), dtype=np.float64))
        energies = running[len(heard) :][:REACH] - running[:REACH]
        likeness = np.abs(products) / np.sqrt((energies + 1e-5) * (heard @ heard))
        return int(likeness.argmax()) if likeness.max() > least else None
