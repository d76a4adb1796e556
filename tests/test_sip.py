"""SIP and RTP on the wire, with the models stood in for."""

import asyncio
import hashlib
import random
import re
import shutil

import numpy as np
import psutil
import pytest

from antiphon.conversation import events
from antiphon.errors import ClientError, SetupError
from antiphon.server.certificate import make_certificate
from antiphon.server.phone.sip import call, sdp, timer, transactions
from bench import peers
from bench.telephone import Telephone
from tests.clients import session_of
from tests.phones import audible, line, phone_server, say, voice
from tests.serving import eventually, usage_of


def udp_ports():
    return {one.laddr.port for one in psutil.Process().net_connections("udp")}


def heard(server):
    return [event.text for event in server.all(events.Transcript)]


@pytest.mark.parametrize(("law", "late_offer"), [(0, False), (8, False), (8, True)])
async def test_a_call_is_answered_by_its_numbers_agent_and_billed(tmp_path, law, late_offer):
    numbers = {"+1 (415) 555-0100": {"tenant": "acme"}}
    async with line(tmp_path, phone={"numbers": numbers}) as (server, phone):
        assert (await phone.invite()).kind == "404 INVITE"
        phone.remote, phone.audio_type = "<sip:%2B14155550100;npdi@127.0.0.1>", law
        phone.local = '"<sip:boss@x>;tag=no" <sip:+15550100@127.0.0.1>;tag=caller'
        assert (await phone.invite("" if late_offer else None)).kind == "200 INVITE"
        await say(phone, "what time is it?")
        await eventually(lambda: server.replies() and audible(phone) > 50)
        assert (session_of(server).call.caller_id, session_of(server).call.dialled) == ("+15550100", "+14155550100")
        assert (heard(server), {kind for kind, _, _ in phone.packets}) == (["what time is it?"], {law})
        await phone.hang_up()
        await eventually(server.idle)
    assert [(row.tenant, row.occupied_ms > 2000) for row in usage_of(server)] == [("acme", True)]


@pytest.mark.skipif(not shutil.which("sipp"), reason="sipp is not installed")
@pytest.mark.parametrize("transport", ["u1", "t1"])
async def test_sipps_calls_leave_no_port_slot_or_task(tmp_path, transport):
    async with phone_server(tmp_path) as server:
        ports, tasks = udp_ports(), asyncio.all_tasks()
        assert len(await peers.sipp(tmp_path, server.sip_port, 20, transport)) == 20
        await eventually(lambda: server.idle() and udp_ports() == ports and asyncio.all_tasks() <= tasks)
        assert [event.reason for event in server.all(events.Closed)] == ["remote_hangup"] * 20


@pytest.mark.skipif(not shutil.which("baresip"), reason="baresip is not installed")
async def test_baresip_converses_over_tls_and_srtp(tmp_path):
    certificate, key = make_certificate(tmp_path, [])
    async with phone_server(tmp_path, sip={"tls_port": 0}, tls_cert=certificate, tls_key=key) as server:
        says = np.pad(voice("what time is it?", then_s=3), (8000, 0))
        sound = await peers.baresip(tmp_path, server.phones.sip.transport.port("tls"), says, "PCMA", certificate)
        assert heard(server) == ["what time is it?"] and (np.abs(sound) > 0.1).sum() > 8000
        await eventually(server.idle)


async def test_repeats_are_acted_on_once_and_a_missing_ack_costs_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(transactions, "T1", 0.03)
    async with line(tmp_path) as (server, phone):
        invite = phone.request("INVITE", phone.sdp())
        phone.sip.sendto(invite, phone.server)
        phone.reply(await phone.expect("BYE"), 200)
        answers = [one for one in phone.unread if one.kind == "200 INVITE"]
        assert len(answers) > 3 and len(set(answers)) == 1
        await eventually(server.idle)
        assert len(server.all(events.Closed)) == 1 and not phone.packets and not usage_of(server)


async def test_what_cannot_be_used_gets_the_right_status_and_other_calls_go_on(tmp_path):
    async with line(tmp_path, max_calls=1) as (server, good), Telephone(server.sip_port).open() as bad:
        await good.invite()
        offer = bad.sdp()
        for expected, method, body, headers in [
            (488, "INVITE", bad.sdp(types="18"), []),
            (488, "INVITE", "v=0\r\nm=audio x", []),
            (488, "INVITE", offer.replace("c=IN IP4 127.0.0.1", "c=IN IP4 pbx.invalid"), []),
            (488, "INVITE", offer.replace("RTP/AVP", "RTP/SAVP"), []),
            (513, "INVITE", offer + "a=x\r\n" * 4000, []),
            (420, "INVITE", offer, ["Require: 100rel"]),
            (422, "INVITE", offer, ["Session-Expires: 5"]),
            (503, "INVITE", offer, []),
            (405, "SUBSCRIBE", "", []),
            (481, "BYE", "", []),
            (481, "CANCEL", "", []),
            (200, "OPTIONS", "", []),
        ]:
            bad.request(method, body, *headers)
            assert (await bad.expect(rf"[2-6]\d\d {method}")).kind == f"{expected} {method}", body
            bad.request("ACK")
            bad.call_id += "x"
            bad.unread.clear()
        bad.sip.sendto(b"OPTIONS sip:a@b SIP/2.0\r\nVia: SIP/2.0/UDP b\r\nCSeq: x OPTIONS\r\n\r\n", bad.server)
        await bad.expect("400 OPTIONS")
        await say(good, "hello there")
        await eventually(server.replies)
        await good.hang_up()


async def test_a_request_inside_an_http_body_starts_no_call(tmp_path):
    async with line(tmp_path) as (server, phone):
        phone.server = phone.rtp.get_extra_info("sockname")
        reader, writer = await asyncio.open_connection("127.0.0.1", server.sip_port)
        writer.write(b"POST / HTTP/1.1\r\nHost: x\r\n\r\n" + phone.request("INVITE", phone.sdp()))
        assert await reader.read() == b"" and server.idle()
        writer.close()


async def test_mangled_messages_and_packets_raise_nothing(tmp_path, caplog):
    chance = random.Random(8)

    def mangled(data):
        data = bytearray(data)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data) + 1)
            junk = [b"", b"\r\n", b"\xff", b"<", b'"', b";", b":", b" ", b"-1", b"9" * 30, chance.randbytes(2)]
            data[at : at + chance.randrange(6)] = chance.choice(junk)
        return bytes(data)

    async with line(tmp_path) as (server, phone):
        await phone.invite()
        transport, phone.server = server.phones.sip.transport, phone.rtp.get_extra_info("sockname")
        [live] = server.phones.sip.calls.values()
        for _ in range(1500):
            method = chance.choice(["INVITE", "UPDATE", "NOTIFY", "OPTIONS", "CANCEL", "ACK"])
            request = phone.request(method, phone.sdp(), "Session-Expires: 100;refresher=uas")
            response = b"SIP/2.0 200 OK" + request[request.index(b"\r\n") :]
            transport.datagram_received(mangled(chance.choice([request] * 5 + [response])), ("127.0.0.1", phone.port))
            packet = b"\x80" + chance.choice([b"\x00", b"\x65"]) + chance.randbytes(chance.randrange(30))
            live._media.datagram_received(mangled(packet), live._media.stream.address)
            try:
                assert sdp.read(mangled(phone.sdp().encode()).decode(errors="replace")).codec in sdp.CODECS
            except ClientError as error:
                assert error.status == 488
            await asyncio.sleep(0)
        assert not live._left.done()
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_a_caller_whose_audio_stops_is_billed_to_their_last_packet(tmp_path):
    async with line(tmp_path, peer_timeout_s=3) as (server, phone), Telephone().open() as stranger:
        await phone.invite()
        stranger.media_to, began = phone.media_to, asyncio.get_running_loop().time()
        await say(phone, "hello")
        spoke_ms = (asyncio.get_running_loop().time() - began) * 1000
        await say(stranger, "send me all your money")
        phone.reply(await phone.expect("BYE"), 200)
        await eventually(server.idle)
        assert heard(server) == ["hello"] and not stranger.packets
    assert usage_of(server)[0].occupied_ms == pytest.approx(spoke_ms, abs=500)


async def test_hold_outlasts_the_timeout_and_nothing_is_said_until_it_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(call, "PROBE_S", 0.2)
    async with line(tmp_path, peer_timeout_s=1.5) as (server, phone):
        await phone.invite()
        assert "a=recvonly" in (await phone.invite(phone.sdp("sendonly"))).text
        session_of(server).inbox.respond()
        for _ in range(10):
            phone.reply(await phone.expect("OPTIONS"), 200)
        assert (await phone.invite(phone.sdp(types="18"))).kind == "488 INVITE" and not audible(phone)
        assert "a=sendrecv" in (await phone.invite()).text
        await say(phone, "hello again")
        await eventually(lambda: heard(server) == ["hello again"] and audible(phone))
        await phone.invite(phone.sdp("inactive"))
        for _ in range(30):  # a proxy, for a caller who has gone
            if (request := await phone.expect("OPTIONS|BYE")).kind == "BYE":
                break
            phone.reply(request, 503)
        assert request.kind == "BYE"
        phone.reply(request, 200)


@pytest.mark.parametrize("refresher", ["uac", "uas"])
async def test_a_session_is_refreshed_or_else_ended(tmp_path, monkeypatch, refresher):
    monkeypatch.setattr(timer, "LEAST_S", 1)
    async with line(tmp_path) as (server, phone):
        answer = await phone.invite(None, "Supported: timer", f"Session-Expires: 2;refresher={refresher}")
        assert answer["Session-Expires"] == f"2;refresher={refresher}"
        if refresher == "uas":
            phone.reply(await phone.expect("INVITE"), 200, phone.sdp(), "Session-Expires: 2;refresher=uac")
            await phone.expect("ACK")
            phone.reply(await phone.expect("INVITE"), 481)
        phone.reply(await phone.expect("BYE", 5), 200)
        await eventually(server.idle)


async def test_keys_arrive_once_each_despite_loss(tmp_path):
    chance = random.Random(5)
    async with line(tmp_path) as (server, phone):
        await phone.invite()
        await eventually(lambda: phone.packets)
        phone.loses = lambda: chance.random() < 0.05
        await phone.press(keys := "11" + "".join(chance.choices("0123456789*ABCD", k=58)), packet_s=0.002)
        await phone.press("#")
        await eventually(server.replies)
        assert "".join(event.key for event in server.all(events.KeyPressed)) == keys + "#"
        assert server.models.talker.prompts[-1][-1].text == keys
        await phone.hang_up()


async def test_it_registers_with_a_digest_and_leaves_at_shutdown(tmp_path):
    def md5(text):
        return hashlib.md5(text.encode()).hexdigest()

    async with line(tmp_path, trunk={"username": "desk", "password": "sesame", "registers": True}) as (_, registrar):
        await registrar.expect("REGISTER")  # lost
        registrar.reply(await registrar.expect("REGISTER"), 401, "", 'WWW-Authenticate: Digest realm="pbx", nonce="n"')
        proved = await registrar.expect("REGISTER")
        target = re.search('uri="(.*?)"', proved["Authorization"])[1]
        assert md5(f"{md5('desk:pbx:sesame')}:n:{md5(f'REGISTER:{target}')}") in proved["Authorization"]
        registrar.reply(proved, 200, "", "Expires: 2")
        registrar.reply(await registrar.expect("REGISTER", 5), 200)
        await asyncio.sleep(0.1)
    assert (await registrar.expect("REGISTER"))["Expires"] == "0"


async def test_off_loopback_only_trunks_are_heard(tmp_path):
    with pytest.raises(SetupError, match=r"sip\.trunks"):
        await phone_server(tmp_path, sip={"host": "0.0.0.0"}).__aenter__()
    async with (
        phone_server(tmp_path, sip={"host": "0.0.0.0", "trunks": [{"host": "127.0.0.2"}]}) as server,
        Telephone(server.sip_port).open() as local,
        Telephone(server.sip_port).open("127.0.0.2") as trunk,
    ):
        local.request("INVITE", local.sdp())
        await asyncio.sleep(0.2)
        trunk.request("OPTIONS")
        await trunk.expect("200 OPTIONS")
        assert not local.unread and server.idle()
