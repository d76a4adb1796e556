"""What an operator meets before the first call: files, settings, ports, downloads and the database."""

import errno
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from antiphon.errors import SetupError
from antiphon.models import hub
from antiphon.server.agent_file import load_agent
from antiphon.settings import Settings, load_settings

ROOT = Path(__file__).parents[1]


def antiphon(*arguments):
    return subprocess.run([sys.executable, "-m", "antiphon", *map(str, arguments)], capture_output=True, text=True)


def test_flags_beat_variables_beat_the_file_beats_defaults(tmp_path, monkeypatch):
    file = tmp_path / "a.toml"
    file.write_bytes(b'\xef\xbb\xbfport = 1\r\nhost = "file"\r\n[talker]\r\nmodel = "file"\r\nreply_tokens = 20\r\n')
    monkeypatch.setenv("ANTIPHON_PORT", "2")
    monkeypatch.setenv("ANTIPHON_TALKER__MODEL", "variable")
    settings = load_settings(file, port=3, host=None)

    assert (settings.port, settings.host, settings.max_calls) == (3, "file", 8)
    assert (settings.talker.model, settings.talker.reply_tokens) == ("variable", 20)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[turns]\neagerness = "fast"', "turns.eagerness: Input should be 'low', 'medium' or 'high'"),
        ("[talker]\nmodle = 1", "talker.modle: unknown field"),
        ('[tenants.acme]\nagents = ["sales"]', "tenants: expected an agent from .*'sales'"),
        ("[[billing.rates]]\nprice_per_minute = 1", "billing.rates: expected each to name a tenant"),
        ('[[webhooks]]\nurl = "http://a/"\nsecret = "whsec_not base64 at all"', "webhooks.0: .*expected base64"),
        ("port = ", "cannot be read as UTF-8 TOML"),
        ('[[http_tools]]\nname = "a"\ndescription = "b"\nurl = "http://{host}/x"', "http_tools.0.url"),
    ],
)
def test_a_mistake_in_the_config_names_the_file_and_the_field(tmp_path, text, expected):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(SetupError, match=f"a.toml: {expected}"):
        load_settings(tmp_path / "a.toml")


def test_the_sample_config_holds_the_defaults():
    assert load_settings(ROOT / "configs/cpu.toml").model_dump() == Settings().model_dump()


def test_the_reference_names_every_setting():
    def names(model, prefix=""):
        for name, value in model:
            yield from names(value, f"{name}.") if isinstance(value, BaseModel) else [prefix + name]

    reference = (ROOT / "docs/configuration.md").read_text()
    assert [name for name in names(Settings()) if f"`{name}`" not in reference] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('@agent.tool(scheduling="soon")\ndef f():\n "d"', "line 3: .*tool f: scheduling: Input should be 'when_idle'"),
        (
            '@agent.tool(status="{dya}")\ndef f(day: str):\n "d"',
            r"line 3: .*status: \{dya\} is not one of its arguments \(day\)",
        ),
        ('@agent.tool\ndef f(day):\n "d"', "line 3: .*day: expected a named parameter with a type"),
        ("@agent.tool\ndef f(): pass", "line 3: .*expected a docstring"),
        ("Agent(greeting=3)", "line 3: .*greeting: expected text"),
        ('Agent(timezone="Mars")', "line 3: .*timezone: expected a name"),
        ("def (", "line 3: SyntaxError"),
        ("del agent", "agent: expected a line such as"),
    ],
)
def test_a_mistake_in_the_agent_names_the_file_and_the_field(tmp_path, text, expected):
    (tmp_path / "agent.py").write_text(f"from antiphon import Agent\nagent = Agent()\n{text}")
    with pytest.raises(SetupError, match=f"agent.py[,:] {expected}"):
        load_agent(tmp_path / "agent.py")


def test_a_busy_port_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        result = antiphon("serve", "--port", busy.getsockname()[1], "--data-dir", tmp_path)

    assert result.returncode == 1 and "already in use" in result.stderr and "Traceback" not in result.stderr


def recipe(source, convert):
    return hub.Recipe("asr.model", str(source), ("*.bin",), "test-1", convert)


def test_an_interrupted_conversion_is_redone_and_a_finished_one_is_not(tmp_path):
    (tmp_path / "weights.bin").write_text("one")
    runs = []

    def convert(source, target, advance):
        runs.append(shutil.copy(source / "weights.bin", target))
        if len(runs) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hub.prepare([recipe(tmp_path, convert)], tmp_path / "models")
    for _ in range(2):
        hub.prepare([recipe(tmp_path, convert)], tmp_path / "models")
    assert len(runs) == 2

    (tmp_path / "weights.bin").write_text("edited")
    hub.prepare([recipe(tmp_path, convert)], tmp_path / "models")
    assert (recipe(tmp_path, convert).target(tmp_path / "models") / "weights.bin").read_text() == "edited"


def test_a_full_disk_is_named_before_or_during_conversion(tmp_path, monkeypatch):
    def convert(source, target, advance):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "weights.bin").write_bytes(bytes(1000))
    with pytest.raises(SetupError, match="the disk is full"):
        hub.prepare([recipe(tmp_path, convert)], tmp_path / "models")
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=10))
    with pytest.raises(SetupError, match=r"The models need .* GB is free"):
        hub.prepare([recipe(tmp_path, convert)], tmp_path / "models")


def test_a_failed_download_names_the_setting_and_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("ANTIPHON_MODELS_DIR", str(tmp_path))
    result = antiphon("serve", "--port", 0, "--data-dir", tmp_path)

    assert "asr.model: 'openai/whisper-base' is not a folder, and downloading it" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_hub_timeout_of_years_does_not_overflow_a_download(monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    asked = "from antiphon.models.hub import constants; print(constants.HF_HUB_ETAG_TIMEOUT)"
    assert int(subprocess.check_output([sys.executable, "-c", asked])) * 1000 < 2**31  # as poll() takes it
