"""Headless Chromium with a recording as its microphone, noting what goes in and what comes back."""

import asyncio
import contextlib
import json
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import numpy as np
import soundfile
from playwright.async_api import Page, async_playwright

from antiphon.conversation.audio import RATE, Samples, silence
from antiphon.testing.caller import AUDIBLE
from antiphon.testing.clips import Clip

LEAD_S = 4  # for the call to connect and the browser to settle
# Taps the page's loudspeaker and its microphone, on one clock.
_TAP = """
window.heard = [];
window.said = [];
const { addTrack } = RTCPeerConnection.prototype;
RTCPeerConnection.prototype.addTrack = function (track) {
  window.microphone = new MediaStream([track]);
  return addTrack.call(this, track);
};
addEventListener("play", ({ target }) => {
  const context = new AudioContext({ sampleRate: 16000 });
  const [both, tap] = [context.createChannelMerger(2), context.createScriptProcessor(4096, 2, 1)];
  tap.onaudioprocess = ({ inputBuffer }) => [heard, said].map((all, at) => all.push(...inputBuffer.getChannelData(at)));
  [target.srcObject, microphone].map((stream, at) => context.createMediaStreamSource(stream).connect(both, 0, at));
  both.connect(tap).connect(context.destination);
}, true);
"""


@contextlib.asynccontextmanager
async def browser_page(url: str, microphone: Samples, allowed: bool = True) -> AsyncIterator[Page]:
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(recording := Path(folder, "microphone.wav"), microphone, RATE)
        flags = [
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-audio-capture={recording}%noloop",
            "--use-fake-ui-for-media-stream" if allowed else "--deny-permission-prompts",
        ]
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
            page = await browser.new_page(viewport={"width": 1120, "height": 780}, ignore_https_errors=True)
            await page.add_init_script(_TAP)
            await page.goto(url)
            yield page


async def wait_in_browser(url: str, clip: Clip) -> float:
    """In milliseconds, from the page's microphone to its loudspeaker."""
    async with browser_page(url, np.concatenate([silence(LEAD_S * RATE), clip.samples, silence(RATE)])) as page:
        await page.click("#talk")
        await page.wait_for_selector("#captions .agent", timeout=60_000)
        await asyncio.sleep(1)
        heard, said = np.array(json.loads(await page.evaluate("JSON.stringify([heard, said])")), "f4")
        await page.click("#talk")  # or its server would go on replying, and slow whatever is timed next
        await asyncio.sleep(0.5)
    ours, its = (np.abs(sound[: len(sound) // 80 * 80]).reshape(-1, 80).mean(1) for sound in (clip.samples, said))
    began = np.correlate(np.pad(its, (0, len(ours))), ours - ours.mean()).argmax() * 80  # by their loudness
    ended = began + round(clip.end_s * RATE)
    return float(next(iter(np.flatnonzero(np.abs(heard[ended:]) > AUDIBLE)), np.inf) / RATE * 1000)
