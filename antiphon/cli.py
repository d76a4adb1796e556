"""The antiphon command. Heavy modules are imported by the subcommand that needs them."""

import logging
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_json
from rich.console import Console
from rich.table import Table
from rich.text import Text

from antiphon.errors import SetupError
from antiphon.server.store.database import FILE, open_database
from antiphon.server.store.keys import Keys
from antiphon.server.store.ledger import Ledger
from antiphon.settings import load_settings

app = typer.Typer(
    help="A self-hosted, full-duplex voice agent server.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
keys = typer.Typer(help="Keys for callers.", no_args_is_help=True)
app.add_typer(keys, name="keys")

Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.")]
DataDir = Annotated[Path | None, typer.Option(help="Where the ledger and the keys are kept.")]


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
) -> None:
    """Serve an agent. The first start downloads the models."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("antiphon").setLevel(logging.INFO)
    settings = load_settings(config, host=host, port=port, data_dir=data_dir, tls_cert=tls_cert, tls_key=tls_key)

    import uvloop

    from antiphon.models.loading import load_models, prepare_models
    from antiphon.server import assistant
    from antiphon.server.agent_file import load_agent
    from antiphon.server.serving import Server

    server = Server(settings, load_agent(agent_file) if agent_file else assistant.agent)
    prepare_models(settings)
    uvloop.run(server.run_with(lambda: load_models(settings)))


@app.command()
def usage(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """List each call's occupied time and its price."""
    folder = load_settings(config, data_dir=data_dir).data_dir
    if data_dir and not folder.is_dir():
        raise SetupError(f"--data-dir: {folder} is not a folder.")
    sessions = Ledger(open_database(folder)).usage() if (folder / FILE).exists() else []
    if as_json:
        print(to_json(sessions, indent=2).decode())
        return
    table = Table("Call", "Tenant", "Started (UTC)", "Seconds", "Amount", box=None)
    for session in sessions:
        started, seconds = f"{session.started_at:%Y-%m-%d %H:%M:%S}", f"{session.occupied_ms / 1000:.1f}"
        table.add_row(session.id, Text(session.tenant), started, seconds, f"{session.amount} {session.currency}")
    Console(width=200).print(table)


@keys.command()
def create(
    tenant: Annotated[str, typer.Option(help="Whose calls these will be.")] = "default",
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Print a new key. It cannot be shown again, and from now on every caller needs one."""
    print(Keys(open_database(load_settings(config, data_dir=data_dir).data_dir)).create(tenant))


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


def main() -> None:
    try:
        app()
    except SetupError as error:
        sys.exit(f"antiphon: {error}")
