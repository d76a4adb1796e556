"""Prices, the ledger and its reports, on both stores."""

import csv
import io
import json
import shutil
from datetime import UTC, date, datetime
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy.exc import DBAPIError
from typer.testing import CliRunner

from antiphon.cli import app
from antiphon.errors import SetupError
from antiphon.server.store import audit, contents, keys, ledger, reports
from antiphon.server.store.database import FILE, Database
from antiphon.server.store.tab import DAY_MS, Share, Tab, amount, union
from antiphon.server.store.tables import FORMAT, Base
from antiphon.settings import Rate, Settings
from tests.serving import writing

FEBRUARY = round(datetime(2027, 2, 1, tzinfo=UTC).timestamp() * 1000)
RELEASED = Path(__file__).parent / "formats"


def tab(call_id, seconds, before_february_s=3600, tenant="acme", agent="default", **rate):
    rate = Rate(**{"price_per_minute": "0.60"} | rate)
    return Tab(call_id, tenant, agent, FEBRUARY - before_february_s * 1000, rate, [(0, round(seconds * 1000))])


def settle(connection, *tabs):
    for one in tabs:
        ledger.append(connection, ledger.owed(connection, one))


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def usage(*arguments):
    return json.loads(command("usage", "--json", *arguments))


@pytest.mark.parametrize(
    ("seconds", "rate", "billed_ms", "cost"),
    [
        (90, {"price_per_minute": "0.05"}, 90_000, "0.075"),
        (0.001, {"price_per_minute": 0.03}, 1, "0.000001"),
        (60, {"increment_s": 60}, 60_000, "0.60"),
        (60.001, {"increment_s": 60}, 120_000, "1.20"),
        (7, {"increment_s": 6, "minimum_s": 30}, 30_000, "0.30"),
        (31, {"increment_s": 6, "minimum_s": 30}, 36_000, "0.36"),
    ],
)
def test_time_is_rounded_up_to_the_increment_and_the_minimum(seconds, rate, billed_ms, cost):
    [share] = tab("a", seconds, **rate).by_day().values()

    assert (share.billed_ms, amount(share.micros)) == (billed_ms, Decimal(cost))


def test_a_call_over_a_months_end_is_split_there_and_rounded_once():
    assert tab("a", 70, before_february_s=20, increment_s=60).by_day() == {
        date(2027, 1, 31): Share(20_000, 20_000, 200_000),
        date(2027, 2, 1): Share(50_000, 100_000, 1_000_000),
    }


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20)), max_size=8))
def test_overlapping_time_is_counted_once(pieces):
    spans = union((start, start + length) for start, length in pieces)

    assert sum(end - start for start, end in spans) == len({at for s, n in pieces for at in range(s, s + n)})


@given(
    st.lists(st.integers(0, 3 * DAY_MS), min_size=1, max_size=5),
    st.decimals(0, 100, places=5),
    st.sampled_from([0.001, 1, 6, 60]),
    st.integers(0, 60),
)
def test_however_often_and_in_whatever_order_a_call_is_settled_it_is_charged_once(lengths, price, step_s, before_s):
    charges = []
    for ms in lengths:
        charges += ledger.new_charges(
            tab("a", ms / 1000, before_s, price_per_minute=price, increment_s=step_s), charges
        )

    billed_ms = -(-max(lengths) // round(step_s * 1000)) * round(step_s * 1000)
    due = (price * billed_ms / 60_000).quantize(Decimal("0.000001"), ROUND_HALF_UP)
    assert amount(sum(charge["micros"] for charge in charges)) == due
    assert sum(charge["occupied_ms"] for charge in charges) == max(lengths)
    assert sum(total["calls"] for total in ledger.totals(charges)) == 1


def test_the_most_particular_rate_applies():
    rates = [
        {"agent": "sales", "price_per_minute": 2},
        {"tenant": "acme", "price_per_minute": 3, "currency": "EUR"},
        {"tenant": "acme", "agent": "help", "price_per_minute": 4},
    ]
    billing = Settings(agents={"sales": "a", "help": "b"}, billing={"minimum_s": 9, "rates": rates}).billing
    found = [billing.rate(*pair) for pair in [("x", "help"), ("x", "sales"), ("acme", "sales"), ("acme", "help")]]

    assert [f"{rate.price_per_minute} {rate.currency}" for rate in found] == ["0.05 USD", "2 USD", "3 EUR", "4 USD"]
    assert {rate.minimum_s for rate in found} == {9}


def test_usage_by_call_period_tenant_and_agent_includes_calls_in_progress(store, tmp_path):
    with writing(tmp_path) as connection:
        settle(connection, tab("a", 10), tab("a", 10), tab("b", 70, 20, agent="sales"))
        settle(connection, tab("c", 5, -5, tenant="globex", currency="EUR"))
        ledger.beat(connection, [tab("d", 1, -9)])
        ledger.beat(connection, [tab("d", 2, -9)])
        assert [call["id"] for call in reports.latest(connection, None, 2, None)] == ["c", "b"]
        assert [call["id"] for call in reports.latest(connection, "acme", 2, "b")] == ["a"]

    def shown(fields, *arguments):
        return [tuple(row[name] for name in fields.split()) for row in usage(*arguments)]

    assert shown("id occupied_ms amount in_progress") == [
        ("a", 10_000, "0.100000", False),
        ("b", 70_000, "0.700000", False),
        ("c", 5000, "0.050000", False),
        ("d", 2000, "0.020000", True),
    ]
    assert shown("id occupied_ms", "--month", "2027-01") == [("a", 10_000), ("b", 20_000)]
    assert shown("id occupied_ms", "--since", "2027-02-01", "--agent", "sales") == [("b", 50_000)]
    assert shown("month tenant calls amount currency", "--by", "month,tenant") == [
        ("2027-01", "acme", 2, "0.300000", "USD"),
        ("2027-02", "acme", 1, "0.520000", "USD"),
        ("2027-02", "globex", 1, "0.050000", "EUR"),
    ]
    assert shown("agent billed_ms", "--by", "agent", "--tenant", "acme") == [("default", 12_000), ("sales", 70_000)]


def test_names_stay_text_in_a_table_and_a_spreadsheet(store, tmp_path):
    names = ["=1+1", "007", "[bold]x", 'Müller, "&" Co']
    with writing(tmp_path) as connection:
        settle(connection, *(tab(str(number), 1, tenant=name) for number, name in enumerate(names)))

    rows = csv.DictReader(io.StringIO(command("usage", "--csv")))
    assert [row["tenant"] for row in rows] == ["'=1+1", "'007", "'[bold]x", 'Müller, "&" Co']
    assert all(name in command("usage") for name in names)


@pytest.mark.parametrize("statement", ["UPDATE charges SET micros = 0", "DELETE FROM charges", "DELETE FROM changes"])
def test_the_database_itself_refuses_to_rewrite_the_past(store, tmp_path, statement):
    with pytest.raises(DBAPIError, match="append-only"), writing(tmp_path) as connection:
        settle(connection, tab("a", 1))
        keys.create(connection, keys.NewKey(), "test")
        connection.exec_driver_sql(statement)


def test_keys_are_made_listed_revoked_and_logged_from_the_command_line(store, tmp_path):
    secret = command("keys", "create", "--tenant", "acme", "--scope", "read", "--scope", "call").strip()
    command("keys", "revoke", secret)

    [key] = json.loads(command("keys", "list", "--json"))
    assert (key["tenant"], key["scopes"]) == ("acme", ["call", "read"]) and key["revoked_ms"]
    assert {change["action"] for change in json.loads(command("audit", "--json"))} == {"key.created", "key.revoked"}
    assert secret not in command("keys", "list") + command("audit")


def test_migrations_give_the_declared_tables_and_a_newer_database_is_refused_untouched(store, tmp_path):
    config = Config()
    config.set_main_option("script_location", "antiphon.server.store:migrations")
    assert ScriptDirectory.from_config(config).get_current_head() == FORMAT
    with writing(tmp_path) as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    before = [path.read_bytes() for path in tmp_path.glob(FILE)]

    with pytest.raises(SetupError, match="newer version"):
        Database(Settings())
    assert [path.read_bytes() for path in tmp_path.glob(FILE)] == before


@pytest.mark.parametrize("version", [f"{number:04}" for number in range(1, int(FORMAT) + 1)])
def test_a_database_of_each_released_format_opens_whole(store, tmp_path, version):
    if store == "sqlite":
        shutil.copy(RELEASED / f"{version}.db", tmp_path / FILE)
    else:
        with psycopg.connect(Settings().store.url.get_secret_value()) as connection:
            connection.execute((RELEASED / f"{version}.sql").read_text())

    assert [(call["id"], call["amount"]) for call in usage()] == [("ended", "0.700000"), ("open", "0.020000")]
    assert [row["amount"] for row in usage("--by", "month")] == ["0.200000", "0.520000"]
    with writing(tmp_path) as connection:
        past, wav = contents.resumable(connection, "handle", "acme"), io.BytesIO()
        contents.write_recording(connection, "ended", "acme", wav)
        assert [(message.role, message.text) for message in past.history] == [("user", "Grüß dich.")]
        assert wav.getvalue()[44:] == b"\x01\x00\x00\x00" and keys.holder_of(connection, "secret").may("read")
        assert len(audit.changes(connection, "acme")) == 1
        assert connection.exec_driver_sql("SELECT count(*) FROM outbox").scalar() == 1
