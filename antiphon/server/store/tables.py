"""The stored format. Any change here needs a migration beside it. Times named _ms are Unix milliseconds or lengths."""

from datetime import date
from typing import Any

from sqlalchemy import JSON, BigInteger, Index, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

FORMAT = "0001"  # the latest migration


class Base(DeclarativeBase):
    type_annotation_map = {int: BigInteger, str: Text, dict[str, Any]: JSON(none_as_null=True)}  # noqa: RUF012


class OpenCall(Base):
    """A call's latest heartbeat. Settling it turns it into charges."""

    __tablename__ = "open_calls"

    id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    beat: Mapped[int]
    tab: Mapped[dict[str, Any]]


class Seat(Base):
    """Where a call in progress is, so that any node can count it and find it."""

    __tablename__ = "seats"

    call_id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str] = mapped_column(index=True)
    machine: Mapped[str]  # the same for all of one server's workers
    node: Mapped[str | None]  # the URL of its process, if others can reach it
    handle: Mapped[str | None]  # the digest of what resumes it
    taken: Mapped[bool]  # whether it counts towards limits


class Charge(Base):
    """What one call owes for one UTC day. The database refuses to change or delete these."""

    __tablename__ = "charges"
    __table_args__ = (Index("ix_charges_tenant", "tenant", "started_ms"),)

    call_id: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    agent: Mapped[str]
    started_ms: Mapped[int] = mapped_column(index=True)
    day: Mapped[date] = mapped_column(index=True)
    occupied_ms: Mapped[int]
    billed_ms: Mapped[int]
    price_per_minute: Mapped[str]  # as text, since SQLite would keep a NUMERIC as a float
    currency: Mapped[str]
    micros: Mapped[int]  # millionths of the currency


class Total(Base):
    """The sum of the charges, kept up in the transaction that adds them."""

    __tablename__ = "totals"

    day: Mapped[date] = mapped_column(primary_key=True)
    tenant: Mapped[str] = mapped_column(primary_key=True)
    agent: Mapped[str] = mapped_column(primary_key=True)
    currency: Mapped[str] = mapped_column(primary_key=True)
    calls: Mapped[int]
    occupied_ms: Mapped[int]
    billed_ms: Mapped[int]
    micros: Mapped[int]


class Content(Base):
    """A call whose entries are kept. Once this row is gone, no more of them are written."""

    __tablename__ = "contents"

    call_id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    agent: Mapped[str]
    parent: Mapped[str | None] = mapped_column(index=True)  # the call that it was forked or resumed from
    written_ms: Mapped[int] = mapped_column(index=True)  # 0 while it is being deleted
    handle: Mapped[str | None] = mapped_column(index=True)  # the digest of what resumes it
    setup: Mapped[dict[str, Any] | None]  # in its protocol's terms, if the client asked for it to be stored


class Entry(Base):
    __tablename__ = "entries"

    call_id: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    at_ms: Mapped[int]  # into the call
    kind: Mapped[str]
    data: Mapped[dict[str, Any]]
    audio: Mapped[bytes | None]  # PCM16 at 16 kHz, compressed with zlib


class Key(Base):
    __tablename__ = "keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(index=True, unique=True)
    tenant: Mapped[str | None]  # None for every tenant
    scopes: Mapped[str]  # separated by spaces
    created_ms: Mapped[int]
    revoked_ms: Mapped[int | None]


class ShortKey(Base):
    __tablename__ = "short_keys"

    digest: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str] = mapped_column(index=True)
    maker: Mapped[str]  # the id of the key that made it
    settings: Mapped[dict[str, Any]]  # what its maker fixed, in its protocol's terms
    expires_ms: Mapped[int] = mapped_column(index=True)
    starts_by_ms: Mapped[int]
    uses_left: Mapped[int | None]
    handles: Mapped[str]  # digests, separated by spaces, of its own calls, which it may resume without a use


class Change(Base):
    """The audit log, which is append-only too."""

    __tablename__ = "changes"

    id: Mapped[str] = mapped_column(primary_key=True)
    at_ms: Mapped[int] = mapped_column(index=True)
    actor: Mapped[str]
    action: Mapped[str]
    tenant: Mapped[str | None]
    subject: Mapped[str]


class Letter(Base):
    """A webhook that has yet to be accepted."""

    __tablename__ = "outbox"

    id: Mapped[str] = mapped_column(primary_key=True)
    target: Mapped[str] = mapped_column(primary_key=True)  # a digest, as a URL may hold a secret
    body: Mapped[str]
    attempts: Mapped[int]
    due_ms: Mapped[int] = mapped_column(index=True)
