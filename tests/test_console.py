"""The console, and the page's reconnection, in Chromium."""

import contextlib
import shutil
import threading

import pytest
from playwright.async_api import expect

from antiphon import Agent
from antiphon.conversation.audio import RATE, silence
from antiphon.conversation.history import Message
from bench.browser import browser_page
from tests import test_live
from tests.clients import history, session_of
from tests.serving import eventually, new_key, serving, usage_of
from tests.test_doors import first_event
from tests.test_resuming import RESULT, slow_agent

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
expect.set_options(timeout=30_000)
TENANT, WORDS = "<i>acme</i>", "Find <b>a</b> table."


async def test_an_administrator_watches_ends_reviews_and_deletes_a_call_and_manages_keys(tmp_path):
    admin, caller = new_key(tmp_path, None, "admin"), new_key(tmp_path, TENANT)
    (finished := threading.Event()).set()
    async with (
        serving(tmp_path, slow_agent(finished)) as server,
        browser_page(f"{server.url}/console", silence(1)) as page,
    ):
        server.models.talker.calls = {"": [("find_table", {})]}
        page.on("dialog", lambda dialog: dialog.accept())
        for key, shown in [(caller, "admin scope"), (admin, "")]:
            await page.fill("#key", key)
            await page.keyboard.press("Enter")
            await expect(page.locator("#problem")).to_contain_text(shown)

        async with test_live.started(server, caller) as client:
            await client.until("antiphon.reply_ended")
            for text in (WORDS, "When do you close?"):
                await test_live.say(client, text)
                await client.until("antiphon.reply_ended")
            await expect(page.locator(".lines")).to_contain_text(WORDS)
            await page.get_by_text("Hang up").click()
            assert (await client.until("session.closed"))["reason"] == "close_requested"
        await eventually(lambda: not server.exchange.keeper.accounts)

        await page.get_by_text("Past calls").click()
        await page.locator("tbody a").click()
        await expect(page.locator(".lane.caller span").first).to_have_text(WORDS)
        await expect(page.locator(".lane.tasks span")).to_have_text("find_table: completed")
        await expect(page.locator(".lane.wait span")).to_have_count(6)
        await page.get_by_text("Delete content").click()
        await page.locator("tbody a").click()
        await expect(page.get_by_role("alert")).to_contain_text("Nothing is stored")

        await page.get_by_role("link", name="Usage").click()
        await expect(page.locator("tbody")).to_contain_text(TENANT)
        await expect(page.locator(".chart span[style*='100%']")).to_have_count(2)
        async with page.expect_download() as download:
            await page.get_by_text("Download CSV").click()
        assert f"'{TENANT}" in (await (await download.value).path()).read_text()

        await page.set_viewport_size({"width": 360, "height": 700})
        await page.get_by_role("link", name="Keys").click()
        await page.get_by_label("Tenant").fill("globex")
        await page.get_by_text("Create key").click()
        made = await page.locator("#made code").inner_text()
        assert (await first_event(server, f"?key={made}"))["type"] == "ready"
        await page.get_by_role("row", name="globex").get_by_text("Revoke").click()
        await expect(page.locator("#view")).to_contain_text("key.revoked")
        assert "not valid" in (await first_event(server, f"?key={made}"))["message"]
        assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_the_page_reconnects_by_itself_after_a_drop_and_after_a_restart(tmp_path):
    finished = threading.Event()
    async with contextlib.AsyncExitStack() as first:
        server = await first.enter_async_context(serving(tmp_path, slow_agent(finished)))
        server.models.talker.calls = {"": [("find_table", {})]}
        async with browser_page(server.url, silence(RATE)) as page:
            await page.click("#talk")
            await expect(page.locator("#captions .agent")).to_have_text("Hello.")
            await page.click("#mute")
            [slot] = server.exchange.slots.values()
            slot.session.inbox.add(Message("user", "Find a table."))
            slot.session.inbox.respond()
            await expect(page.locator("#tasks .badge")).to_have_text("running")
            slot.door.drop()
            finished.set()
            await expect(page.locator("#captions .agent").last).to_have_text(RESULT)
            await expect(page.locator("#tasks .badge")).to_have_text("completed")
            assert session_of(server) is slot.session and slot.session.ears.muted

            await first.aclose()
            await expect(page.locator("#floor")).to_have_text("Reconnecting…")
            async with serving(tmp_path, Agent(), port=int(server.url.rpartition(":")[2])) as server:
                await expect(page.locator("#floor")).to_have_text("Listening")
                assert ("user", "Find a table.") in history(server)
                await page.click("#talk")
                await eventually(lambda: not server.exchange.slots, 5)

    assert len(usage_of(server)) == 2
