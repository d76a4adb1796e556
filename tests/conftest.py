import asyncio
import os
from pathlib import Path

import pytest
from hypothesis import settings

from antiphon.delegation import functions
from antiphon.models.loading import load_models, prepare_models
from antiphon.settings import Settings
from bench import postgres
from tests import fakes
from tests.scripted import ScriptedCall

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"models", "speech"} & set(item.fixturenames):
            item.add_marker("real")


@pytest.fixture(autouse=True)
def _fresh(monkeypatch):
    fakes.VOCABULARY.clear()
    for name in [name for name in os.environ if name.startswith("ANTIPHON_") and name != "ANTIPHON_MODELS_DIR"]:
        monkeypatch.delenv(name)


@pytest.fixture
async def call(monkeypatch):
    """Fails the test if any task outlives the call."""
    monkeypatch.setattr(functions, "run_apart", asyncio.ensure_future)  # keeps tools on the virtual clock
    scripted = ScriptedCall()
    yield scripted
    await scripted.hang_up()
    for _ in range(10):
        await asyncio.sleep(0)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.fixture(scope="session")
def speech():
    if not (SHARED / "speech").is_dir():
        pytest.skip("the recordings in ../shared/speech are not there")
    return SHARED / "speech"


@pytest.fixture(scope="session")
def models():
    """The real ones. The first run downloads them."""
    prepare_models(Settings())
    return asyncio.run(load_models(Settings()))


@pytest.fixture(scope="session")
def cluster():
    if not postgres.BINARIES:
        pytest.skip("PostgreSQL is not installed")
    with postgres.cluster() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, monkeypatch, tmp_path):
    """Points every server and command in the test at one empty database."""
    monkeypatch.setenv("ANTIPHON_DATA_DIR", str(tmp_path))
    if request.param == "postgresql":
        monkeypatch.setenv("ANTIPHON_STORE__URL", request.getfixturevalue("cluster").new_database())
    return request.param
