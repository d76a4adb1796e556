"""The antiphon command. Heavy modules are imported by the subcommand that needs them."""

import asyncio
import getpass
import logging
import shlex
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from rich.cells import cell_len
from sqlalchemy.exc import SQLAlchemyError

from antiphon.errors import ClientError, SetupError, explain
from antiphon.server.ops.logs import start_logging
from antiphon.server.store import audit, contents, keys, reports
from antiphon.server.store.database import Database, cause
from antiphon.server.store.ledger import Row
from antiphon.settings import DEFAULT, is_loopback, load_settings

app = typer.Typer(
    help="A self-hosted, full-duplex voice agent server.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
key_commands = typer.Typer(help="Keys for callers and administrators.", no_args_is_help=True)
app.add_typer(key_commands, name="keys")
model_commands = typer.Typer(help="Fetch the models, or serve Whisper to other servers.", no_args_is_help=True)
app.add_typer(model_commands, name="models")

Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
DataDir = Annotated[Path | None, typer.Option(help="Where the ledger and the keys are kept.")]
Key = Annotated[str, typer.Option(envvar="ANTIPHON_API_KEY", show_default=False, help="For that server.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def serve(
    agent_file: Annotated[
        Path | None, typer.Argument(metavar="[AGENT.py]", help="Without one, a built-in assistant.")
    ] = None,
    config: Config = None,
    host: Annotated[str | None, typer.Option(help="Loopback by default. Any other address requires keys.")] = None,
    port: Annotated[int | None, typer.Option(help="8000 by default.")] = None,
    data_dir: DataDir = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate, to serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key.")] = None,
    sip_port: Annotated[int | None, typer.Option(help="Answer SIP calls on this port, such as 5060.")] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Pick up edits to the agent, keeping the models.")] = False,
) -> None:
    """Serve an agent. The first start downloads the models."""
    sip = None if sip_port is None else {"port": sip_port}
    settings = load_settings(
        config, host=host, port=port, data_dir=data_dir, tls_cert=tls_cert, tls_key=tls_key, sip=sip
    )
    start_logging(settings)

    from antiphon.models.loading import load_models, prepare_models
    from antiphon.server.roster import agent_files, load_agents
    from antiphon.server.serving import Server

    if not (files := agent_files(settings, agent_file)) and reload:
        raise SetupError("--reload: expected an agent file to watch.")
    server = Server(settings, load_agents(files))
    prepare_models(settings)
    server.start(lambda: load_models(settings), files if reload else None)


@app.command()
def test(
    paths: Annotated[list[Path] | None, typer.Argument(help="NAME.call.toml files, or folders of them.")] = None,
    audio: Annotated[bool, typer.Option("--audio", help="Speak and listen in real time, in place of text.")] = False,
    url: Annotated[str | None, typer.Option(help="Call this running server, whose models are loaded already.")] = None,
    key: Key = "none",
    config: Config = None,
) -> None:
    """Play scripted calls against your agent."""
    from antiphon.testing.rehearsal import Rehearsal
    from antiphon.testing.script import find_scripts

    scripts, failed = find_scripts(paths or [Path()]), 0
    start_logging(settings := load_settings(config))
    logging.disable(logging.INFO)
    rehearsal = Rehearsal(settings, audio, url, key)
    with asyncio.Runner() as runner:
        for path in scripts:
            outcome = runner.run(rehearsal.run(path))
            print(f"{'FAIL' if outcome.problems else 'PASS'} {path}\n{outcome}", flush=True)
            failed += bool(outcome.problems)
    print(f"{len(scripts) - failed} passed, {failed} failed.")
    raise typer.Exit(bool(failed))


@app.command()
def script(
    call_id: str,
    agent: Annotated[str | None, typer.Option(help="The agent's file, from where the script will be.")] = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Print a stored call as a script for 'antiphon test'."""
    from antiphon.testing.script import script_of

    with _database(config, data_dir).reading() as connection:
        print(script_of(contents.record_of(connection, call_id, None), agent), end="")


@app.command()
def call(
    number: str,
    goal: Annotated[str, typer.Argument(help="""What follows "I'm calling to", such as "book a table".""")],
    voicemail: Annotated[str | None, typer.Option(help="A message to leave. Without one, it hangs up.")] = None,
    find: Annotated[list[str] | None, typer.Option(help="A detail to report, such as time. Can be repeated.")] = None,
    url: Annotated[str, typer.Option(help="The running server.")] = "http://127.0.0.1:8000",
    key: Key = "none",
) -> None:
    """Have a running server place a call, and print its outcome as JSON."""
    import httpx2

    details = {"type": "object", "properties": {name: {"type": "string"} for name in find}} if find else None
    errand = {"to": number, "goal": goal, "voicemail": voicemail, "details": details}
    headers, timeout = {"Authorization": f"Bearer {key}"}, httpx2.Timeout(10, read=None)
    try:
        response = httpx2.post(f"{url.rstrip('/')}/v1/phone/calls", json=errand, headers=headers, timeout=timeout)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise SetupError(f"No answer from a server at {url}: {error}") from error
    if response.is_error:
        raise SetupError("That server has no SIP port." if response.status_code == 404 else response.text)
    print(response.text)


@app.command()
def doctor(config: Config = None, data_dir: DataDir = None) -> None:
    """Check the processor, GPU, models, ports, store and model servers, and say how to fix what is wrong."""
    from antiphon.server.doctor import examine

    logging.disable()  # each fault is a finding already
    failed = False
    for subject, finding in examine(load_settings(config, data_dir=data_dir)):
        print(f"{finding.verdict:<5} {subject:<14} {finding.text}")
        failed |= finding.verdict == "fail"
    raise typer.Exit(failed)


@app.command()
def migrate(config: Config = None, data_dir: DataDir = None) -> None:
    """Bring the database up to this version's format, as serving also does."""
    print(f"The database is at format {Database(load_settings(config, data_dir=data_dir)).format}.")


@model_commands.command()
def pull(
    folder: Annotated[Path | None, typer.Argument(help="By default, where serving looks.")] = None,
    config: Config = None,
) -> None:
    """Download and convert the configured models. With a copy of the folder, a machine needs no internet."""
    from antiphon.models.hub import prepare
    from antiphon.models.loading import asr_recipe, check_models, recipes

    check_models(settings := load_settings(config, models_dir=folder))
    prepare([*(recipes(settings) | {"asr": asr_recipe(settings.asr)}).values()], settings.models_dir)
    print(f"The models are in {settings.models_dir}. On another machine, set models_dir to a copy of it.")


@model_commands.command("serve")
def serve_models(
    config: Config = None,
    host: Annotated[str, typer.Option(help="Any but loopback requires asr.api_key.")] = "127.0.0.1",
    port: int = 8001,
    private_network: Annotated[
        bool, typer.Option("--private-network", help="Only trusted servers can reach it, so it needs no key.")
    ] = False,
) -> None:
    """Run Whisper for the servers whose asr.base_url points here."""
    settings = load_settings(config)
    if not (settings.asr.api_key or is_loopback(host) or private_network):
        raise SetupError(f"asr.api_key: expected one, to serve on {host}")
    start_logging(settings)

    from antiphon.server.model_server import serve_whisper

    serve_whisper(settings, host, port)


@app.command()
def usage(
    by: Annotated[list[str] | None, typer.Option(help="Sum by tenant, agent, day or month. Can be repeated.")] = None,
    tenant: str | None = None,
    agent: str | None = None,
    month: Annotated[str | None, typer.Option(help="Such as 2027-01.")] = None,
    since: Annotated[str | None, typer.Option(help="The first day, such as 2027-01-15. Days are UTC's.")] = None,
    until: Annotated[str | None, typer.Option(help="The last day.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """List each call's occupied time and its price, or their sums."""
    asked = {"by": by, "tenant": tenant, "agent": agent, "month": month, "since": since, "until": until}
    selection = reports.Selection.model_validate({name: value for name, value in asked.items() if value})
    with _database(config, data_dir).reading() as connection:
        rows = reports.report(connection, selection)
        reports.write_csv(rows, selection.columns, sys.stdout) if as_csv else _show(rows, as_json)


@app.command()
def erase(call_id: str, config: Config = None, data_dir: DataDir = None) -> None:
    """Delete a call's transcript, traces and recording. Its ledger entry stays."""
    asyncio.run(contents.erase(_database(config, data_dir), call_id, None, _actor()))


@app.command("audit")
def show_audit(as_json: AsJson = False, config: Config = None, data_dir: DataDir = None) -> None:
    """List administrative changes, newest first."""
    with _database(config, data_dir).reading() as connection:
        _show(audit.changes(connection, None), as_json)


@key_commands.command()
def create(
    tenant: Annotated[str | None, typer.Option(help="Whose key it is: 'default' by default.")] = None,
    scope: Annotated[list[str] | None, typer.Option(help="call (the default), read or admin. Can be repeated.")] = None,
    all_tenants: Annotated[
        bool, typer.Option("--all-tenants", help="The operator's own, which sees them all.")
    ] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Print a new key. It cannot be shown again, and from now on every caller needs one."""
    if all_tenants and tenant is not None:
        raise SetupError("Expected --tenant or --all-tenants, not both.")
    owner = None if all_tenants else DEFAULT if tenant is None else tenant
    wanted = keys.NewKey.model_validate({"tenant": owner, "scopes": scope or ["call"]})
    with Database(load_settings(config, data_dir=data_dir)).writing() as connection:
        made = keys.create(connection, wanted, _actor())
    print(made["key"])


@key_commands.command("list")
def list_keys(as_json: AsJson = False, config: Config = None, data_dir: DataDir = None) -> None:
    """List the keys, without their secrets."""
    with _database(config, data_dir).reading() as connection:
        _show(keys.listed(connection, None), as_json)


@key_commands.command()
def revoke(
    key: Annotated[str, typer.Argument(help="Its id, or the key itself.")],
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Refuse a key from now on, and the short-lived ones made with it."""
    with _database(config, data_dir).writing() as connection:
        holder = keys.holder_of(connection, key)
        keys.revoke(connection, holder.id if holder else key, None, _actor())


@app.command()
def cert(
    hosts: Annotated[list[str] | None, typer.Argument(help="Names or addresses, beside loopback's.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for cert.pem and key.pem.")] = Path(),
    port: Annotated[int, typer.Option(help="The port that you will serve on.")] = 8000,
) -> None:
    """Make a self-signed certificate, and print how to serve with it and have clients trust it."""
    from antiphon.server.certificate import make_certificate

    certificate, key = (shlex.quote(str(path)) for path in make_certificate(out, hosts or []))
    host = hosts[0] if hosts else "127.0.0.1"
    url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    print(f"# antiphon serve --port {port} --tls-cert {certificate} --tls-key {key}")
    print("# For the client. SSL_CERT_FILE replaces the whole trust store of a Python process.")
    print(f"export SSL_CERT_FILE={certificate}\nexport NODE_EXTRA_CA_CERTS={certificate}")
    print(f"export GOOGLE_GEMINI_BASE_URL={shlex.quote(url)}\nexport OPENAI_BASE_URL={shlex.quote(f'{url}/v1')}")


def _database(config: Path | None, data_dir: Path | None) -> Database:
    if data_dir and not data_dir.expanduser().is_dir():
        raise SetupError(f"--data-dir: {data_dir} is not a folder.")
    return Database(load_settings(config, data_dir=data_dir))


def _actor() -> str:
    return f"command line ({getpass.getuser()})"


def _show(rows: Iterable[Row], as_json: bool) -> None:
    if as_json:
        return reports.write_json(rows, sys.stdout)
    lines: list[list[str]] = []
    for row in rows:
        lines += [[name.removesuffix("_ms").replace("_", " ").capitalize() for name in row]] * (not lines)
        lines.append([_cell(name, value) for name, value in row.items()])
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines or [["Nothing to show."]]:
        print(
            "  ".join(
                cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths or [0], strict=True)
            ).rstrip()
        )


def _cell(name: str, value: Any) -> str:
    if name in ("occupied_ms", "billed_ms"):
        return f"{value / 1000:.1f} s"
    if name.endswith("_ms") and value:
        value = datetime.fromtimestamp(value / 1000, UTC)
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S} UTC"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return " ".join(value) if isinstance(value, list) else "(all)" * (name == "tenant") if value is None else str(value)


def main() -> None:
    try:
        app()
    except (SetupError, ClientError) as error:
        sys.exit(f"antiphon: {error}")
    except ValidationError as error:
        sys.exit(f"antiphon: {explain(error)}")
    except SQLAlchemyError as error:
        sys.exit(f"antiphon: The database cannot be used: {cause(error)}")
