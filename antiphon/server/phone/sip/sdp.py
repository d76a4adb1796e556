"""Offers and answers (RFC 3264) for one G.711 stream, with keys (RFC 4733) and encryption (RFC 4568)."""

import base64
import ipaddress
import re
import secrets
from dataclasses import dataclass

from aiosipua import parse_sdp

from antiphon.errors import ClientError

CODECS = {"PCMU": 0, "PCMA": 8}
_CODEC_NAMES = {number: name for name, number in CODECS.items()}
KEYS_TYPE = 101
SUITE = "AES_CM_128_HMAC_SHA1_80"
_CRYPTO = re.compile(rf"(\d+) {SUITE} inline:([A-Za-z0-9+/]{{40}})(?:\|2\^\d+)?")
_OPPOSITE = {"sendrecv": "sendrecv", "sendonly": "recvonly", "recvonly": "sendonly", "inactive": "inactive"}


@dataclass(frozen=True)
class Stream:
    """What the other side described."""

    address: tuple[str, int]
    codec: str
    audio_type: int
    keys_type: int | None
    direction: str
    profile: str
    crypto: tuple[str, bytes] | None  # its tag and key
    sections: list[str | None]  # each other stream, declined, and None in this one's place

    @property
    def on_hold(self) -> bool:
        return self.direction in ("sendonly", "inactive")

    def codec_of(self, payload_type: int) -> str | None:
        """A peer may send any type that we offered, whichever it put first in its answer."""
        return self.codec if payload_type == self.audio_type else _CODEC_NAMES.get(payload_type)


def read(text: str) -> Stream:
    try:
        description = parse_sdp(text)
        if not (audio := description.audio) or not (address := description.rtp_address):
            raise ValueError("no audio")
        host = ipaddress.ip_address(address[0])
        if not 0 < address[1] < 65536 or host.is_multicast:
            raise ValueError("no address")
    except ValueError as error:
        raise _unacceptable("an SDP audio stream at an IP address and port") from error
    usable = [codec for codec in audio.codecs if codec.clock_rate == 8000 and 0 <= codec.payload_type < 128]
    if not (codec := next((codec for codec in usable if codec.encoding_name.upper() in CODECS), None)):
        raise _unacceptable("PCMU or PCMA")
    offered = map(_CRYPTO.fullmatch, audio.attributes.get("crypto", []))
    crypto = next(((found[1], base64.b64decode(found[2])) for found in offered if found), None)
    if audio.proto != "RTP/AVP" and not (audio.proto == "RTP/SAVP" and crypto):
        raise _unacceptable(f"RTP/AVP, or RTP/SAVP with {SUITE}")
    attributes = (*audio.attributes, *description.attributes)
    direction = "inactive" if host.is_unspecified else next((one for one in attributes if one in _OPPOSITE), "sendrecv")
    keys_type = next((one.payload_type for one in usable if one.encoding_name.lower() == "telephone-event"), None)
    sections = [
        None if one is audio else f"m={one.media} 0 {one.proto} {' '.join(one.formats)}" for one in description.media
    ]
    name, where = codec.encoding_name.upper(), (str(host), address[1])
    return Stream(where, name, codec.payload_type, keys_type, direction, audio.proto, crypto, sections)


class Description:
    """Our side."""

    def __init__(self, host: str, port: int) -> None:
        self.key = secrets.token_bytes(30)
        self._address, self._port = f"IN IP{6 if ':' in host else 4} {host}", port
        self._id, self._version = secrets.randbits(31), 0
        self._lines: list[str] = []

    @property
    def text(self) -> str:
        head = ["v=0", f"o=- {self._id} {self._version} {self._address}", "s=-", f"c={self._address}", "t=0 0"]
        return "\r\n".join([*head, *self._lines, ""])

    @property
    def encrypted(self) -> bool:
        return any(line.startswith("a=crypto") for line in self._lines)

    def offer(self, secure: bool) -> str:
        profile = "RTP/SAVP" if secure else "RTP/AVP"
        return self._become(self._audio(profile, CODECS, KEYS_TYPE, "sendrecv", "1" if secure else None))

    def answer(self, offer: Stream) -> str:
        codecs, tag = {offer.codec: offer.audio_type}, offer.crypto[0] if offer.crypto else None
        audio = self._audio(offer.profile, codecs, offer.keys_type, _OPPOSITE[offer.direction], tag)
        return self._become([line for section in offer.sections for line in ([section] if section else audio)])

    def _audio(self, profile: str, codecs: dict[str, int], keys: int | None, way: str, tag: str | None) -> list[str]:
        types = codecs | ({"telephone-event": keys} if keys is not None else {})
        return [
            f"m=audio {self._port} {profile} {' '.join(map(str, types.values()))}",
            *(f"a=rtpmap:{number} {name}/8000" for name, number in types.items()),
            *[f"a=fmtp:{keys} 0-15"] * (keys is not None),
            *[f"a=crypto:{tag} {SUITE} inline:{base64.b64encode(self.key).decode()}"] * bool(tag),
            "a=ptime:20",
            f"a={way}",
        ]

    def _become(self, lines: list[str]) -> str:
        self._version += lines != self._lines
        self._lines = lines
        return self.text


def _unacceptable(expected: str) -> ClientError:
    return ClientError("not_acceptable", f"Expected {expected}.", 488)
