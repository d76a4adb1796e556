"""Opens the database and brings it up to this version's format."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Engine, create_engine
from sqlalchemy.exc import DBAPIError

from antiphon.errors import SetupError

FILE = "antiphon.db"


def open_database(data_dir: Path) -> Engine:
    path = data_dir / FILE
    try:
        data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        engine = create_engine(URL.create("sqlite", database=str(path)))
        with engine.begin() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "antiphon.server.store:migrations")
            command.upgrade(config, "head")
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # reports then never block a call
    except CommandError as error:
        raise SetupError(f"{path} was written by a newer version of Antiphon, and has been left as it is.") from error
    except (OSError, DBAPIError) as error:
        raise SetupError(f"Cannot open {path}: {getattr(error, 'orig', error)}") from error
    return engine
