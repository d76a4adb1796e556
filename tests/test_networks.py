"""Media through a few forwarded ports, NATs and a relay, and requests through a TLS proxy."""

import asyncio
import base64
import hmac
import os
import re
import shutil
import ssl
import time
from functools import partial

import httpx2
import pytest

from antiphon.testing.clips import spoken
from antiphon.testing.lines import over_webrtc
from bench import network, servers
from bench.race import play
from tests.clients import LIVE, REALTIME, connected
from tests.serving import eventually, new_key, serving
from tests.test_doors import offer
from tests.test_tenants import as_holder


async def test_f18_media_keeps_to_its_ports_which_run_out_clearly_and_come_back(tmp_path):
    port = servers.free_port()
    async with serving(tmp_path, webrtc={"addresses": ["127.0.0.1"], "ports": [port, port]}) as server:
        async with over_webrtc(server.url) as caller:
            assert set(re.findall(r"(\d+) typ host", caller.peer.remoteDescription.sdp)) == {str(port)}
            with pytest.raises(httpx2.HTTPStatusError) as refused:
                await over_webrtc(server.url).__aenter__()
            assert refused.value.response.status_code == 503 and "webrtc.ports" in refused.value.response.text
        await eventually(lambda: not server.exchange.slots and not server.exchange._background)
        async with over_webrtc(server.url) as caller:
            assert caller.got("session.started")


async def test_a_relays_credentials_need_a_key_expire_and_never_show_its_secret(tmp_path):
    turn = {"urls": ["turn:127.0.0.1:3478"], "secret": "a secret of some length", "ttl_s": 60}
    async with serving(tmp_path, webrtc={"turn": turn}) as server, as_holder(server, new_key(tmp_path)) as http:
        [relay] = (await http.get("/v1/ice_servers")).json()["ice_servers"]
        assert (await http.get("/v1/ice_servers", headers={"Authorization": ""})).status_code == 401

    assert int(relay["username"].partition(":")[0]) == pytest.approx(time.time() + 60, abs=10)
    assert base64.b64decode(relay["credential"]) == hmac.digest(
        turn["secret"].encode(), relay["username"].encode(), "sha1"
    )


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("turnserver"), reason="needs root, coturn and nftables")
def test_f17_a_caller_behind_a_nat_is_answered_through_forwarded_ports_and_through_nothing_but_the_relay(models):
    def ask(question):
        clip = spoken(question)  # out here, where its voice can be downloaded
        with network.inside("caller"):
            return asyncio.run(play(site.url, partial(over_webrtc, key=site.key), [clip], False))[0]

    with network.site() as site:
        network.run("router", "nft -f -", network.ONLY_THE_RELAY.replace("!=", ""))
        direct = ask("What is the capital of France?")
        network.run("router", "nft delete table ip wall")
        network.run("router", "nft -f -", network.ONLY_THE_RELAY)
        relayed = ask("What is the capital of Italy?")

    assert "France" in direct.transcript and "Italy" in relayed.transcript and direct.wait_ms and relayed.wait_ms


@pytest.mark.skipif(not shutil.which("caddy"), reason="Caddy is not installed")
async def test_behind_the_tls_proxy_callers_need_a_key_and_its_own_pages_may_call(tmp_path, capfd):
    url = f"https://localhost:{(port := servers.free_port())}"
    caddyfile = (
        (servers.ROOT / "deploy/Caddyfile").read_text().replace("admin off", "admin off\nauto_https disable_redirects")
    )
    (tmp_path / "Caddyfile").write_text(caddyfile)
    async with serving(tmp_path) as server:
        settings = {
            "DOMAIN": "localhost",
            "PORT": str(port),
            "TLS": "internal",
            "SERVER": server.url,
            "XDG_DATA_HOME": str(tmp_path),
        }
        starting = servers.program(
            ["caddy", "run", "--config", f"{tmp_path}/Caddyfile"], url, **settings, XDG_CONFIG_HOME=str(tmp_path)
        )
        proxy = await asyncio.to_thread(starting.__enter__)
        try:
            trust = ssl.create_default_context(cafile=tmp_path / "caddy/pki/authorities/local/root.crt")
            body = {"session": {"model": "any"}, "transport": {"type": "webrtc", "sdp": await offer()}}
            async with httpx2.AsyncClient(base_url=url, verify=trust, headers={"Origin": url}) as http:
                assert (await http.post(LIVE, json=body)).status_code == 401
                http.headers["Authorization"] = f"Bearer {(key := new_key(tmp_path))}"
                assert (await http.post(LIVE, json=body)).status_code == 200
                assert (
                    await http.post(LIVE, json=body, headers={"Origin": "https://other.example"})
                ).status_code == 403
                async with connected(proxy, f"{REALTIME}?key={key}", ssl=trust) as client:
                    await client.until("session.created")
                server.should_exit = True
                await eventually(lambda: not server.servers[0].is_serving())
                assert (await http.get(f"/v1/ice_servers?key={key}")).status_code == 502
        finally:
            starting.__exit__(None, None, None)

    assert key not in capfd.readouterr().err
