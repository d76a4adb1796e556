"""The page, in Chromium."""

import shutil

import numpy as np
import pytest
from playwright.async_api import expect

from antiphon import Agent
from antiphon.conversation.audio import RATE, silence
from antiphon.testing.clips import VOICES, spoken
from bench.browser import browser_page
from tests.serving import eventually, new_key, serving

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
expect.set_options(timeout=30_000)


async def test_a_question_by_keyboard_and_microphone_is_answered_aloud(tmp_path, models):
    microphone = np.concatenate(
        [silence(2 * RATE), spoken("What is the capital of France?", VOICES[3]).samples, silence(RATE)]
    )
    async with serving(tmp_path, models=models) as server, browser_page(server.url, microphone) as page:
        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        await expect(page.locator("#captions .caller")).to_contain_text("capital of France")
        await expect(page.locator("#captions .agent")).to_contain_text("Paris")
        await expect(page.locator("#floor")).to_have_text("Listening")
        await expect(page.locator("#stages li")).to_have_count(6)
        await page.wait_for_timeout(500)
        heard = np.array(await page.evaluate("heard"), "f4")
        fetched = await page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
        await page.keyboard.press("Enter")
        await eventually(lambda: not server.exchange.slots, timeout_s=5)

    assert "Paris" in (await models.asr.transcribe(heard[-25 * RATE :], ["en"])).text
    assert all(url.startswith(server.url) for url in fetched)


async def test_a_denied_microphone_is_explained_at_phone_width(tmp_path):
    async with serving(tmp_path) as server, browser_page(server.url, silence(RATE), allowed=False) as page:
        await page.set_viewport_size({"width": 340, "height": 700})
        await page.click("#talk")

        await expect(page.get_by_role("alert")).to_contain_text("microphone is blocked")
        assert await page.evaluate("document.documentElement.scrollWidth") == 340


async def test_a_key_is_asked_for_markup_stays_text_and_a_lost_server_is_explained(tmp_path):
    key = new_key(tmp_path, "default")
    async with (
        serving(tmp_path, Agent(greeting="<b>Hello</b>")) as server,
        browser_page(server.url, silence(RATE)) as page,
    ):
        await page.click("#talk")
        await page.fill("#key", key)
        await page.keyboard.press("Enter")
        await expect(page.locator("#captions .agent")).to_have_text("<b>Hello</b>")

        await page.click("#mute")
        [slot] = server.exchange.slots.values()
        await eventually(lambda: slot.session.ears.muted)

        server.should_exit = True
        await expect(page.get_by_role("alert")).to_contain_text("shut down")
        await eventually(lambda: not server.servers[0].is_serving())
        await page.click("#talk")  # to stop reconnecting
        await page.click("#talk")
        await expect(page.get_by_role("alert")).to_contain_text("could not be reached")
