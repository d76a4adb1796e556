"""Headless Chromium with a recording as its microphone, noting what goes in and what comes back."""

import contextlib
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import soundfile
from playwright.async_api import Page, async_playwright

from antiphon.conversation.audio import RATE, Samples

# Taps the page's loudspeaker.
_TAP = """
window.heard = [];
addEventListener("play", ({ target }) => {
  const context = new AudioContext({ sampleRate: 16000 });
  const tap = context.createScriptProcessor(1024, 1, 1);
  tap.onaudioprocess = ({ inputBuffer }) => heard.push(...inputBuffer.getChannelData(0));
  context.createMediaStreamSource(target.srcObject).connect(tap).connect(context.destination);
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
