"""The compose files and the Helm chart, through the real tools, and what an operator runs before serving."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile

import kubernetes_validate
import pytest
import yaml
from typer.main import get_command
from typer.testing import CliRunner

from antiphon.cli import app
from antiphon.errors import SetupError
from antiphon.models.loading import check_models, prepare_models
from antiphon.models.whisper.ct2_engine import cuda_devices
from antiphon.server.doctor import examine
from antiphon.settings import Settings, load_settings
from bench.servers import ROOT, free_port

CHART = str(ROOT / "deploy/helm/antiphon")
VALUES = ["--set", "image=example/antiphon:0.1.0,cudaImage=example/antiphon:0.1.0-cuda,secret=keys"]
EXTRAS = [f"--file={path}" for path in ("docker-compose.yml", *sorted((ROOT / "deploy/compose").iterdir()))]
CHOSEN = {
    "POSTGRES_PASSWORD": "p",
    "TURN_SECRET": "s" * 16,
    "PUBLIC_IP": "192.0.2.1",
    "DOMAIN": "a.example",
    "TLS": "internal",
}


def tool(name, *arguments, **environment):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    environment |= {"PATH": os.environ["PATH"]}
    return subprocess.run([name, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)


def settings_of(arguments, environment, monkeypatch):
    """What a container of ours would start with. Its command line must parse."""
    command = get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    config = command.make_context("antiphon", list(arguments)).params["config"]
    with monkeypatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        check_models(settings := load_settings(config and ROOT / "configs" / os.path.basename(config)))
    return settings


@pytest.mark.parametrize(
    ("profile", "own"), [([], {"antiphon"}), (["--profile=gpu"], {"antiphon-gpu", "vllm", "whisper"})]
)
def test_each_compose_profile_is_valid_pinned_unprivileged_and_has_no_default_password(profile, own, monkeypatch):
    assert set(tool("docker-compose", *profile, "config", "--services").stdout.split()) == own
    for secret in ("POSTGRES_PASSWORD", "TURN_SECRET"):
        assert secret in tool("docker-compose", *EXTRAS, *profile, "config", **CHOSEN | {secret: ""}).stderr
    services = json.loads(tool("docker-compose", *EXTRAS, *profile, "config", "--format=json", **CHOSEN).stdout)[
        "services"
    ]

    assert set(services) == own | {"postgres", "coturn", "caddy"}
    for name, service in services.items():
        assert re.search(r":v?\d+\.\d+", service["image"]) and service["healthcheck"]["test"], name
        assert "build" in service or service["user"] not in ("0", "root"), name
        if "build" in service:
            settings = settings_of(service["command"], service.get("environment", {}), monkeypatch)
        if name.startswith("antiphon"):
            media = [port["target"] for port in service["ports"] if port["protocol"] == "udp"]
            assert (min(media), max(media)) == settings.webrtc.ports and settings.webrtc.turn and settings.store.url


@pytest.mark.parametrize(
    "values",
    [
        "media.hostNetwork=false,postgres.url=postgresql://antiphon@db/antiphon",
        "autoscaling.enabled=true,media.agentConfigMap=agent,media.modelsClaim=models,media.env.ANTIPHON_WORKERS=2,"
        "media.env.ANTIPHON_ASR__VOCABULARY={Antiphon}",
    ],
)
def test_the_chart_passes_lint_and_kubernetes_schemas_and_configures_us_rightly(values, monkeypatch):
    assert tool("helm", "lint", "--strict", CHART, *VALUES, "--set", values).returncode == 0
    assert "Secret" in tool("helm", "template", CHART, "--set", "image=a,cudaImage=b").stderr
    objects = list(yaml.safe_load_all(tool("helm", "template", "voice", CHART, *VALUES, "--set", values).stdout))

    assert {"Deployment", "StatefulSet", "Job", "PodDisruptionBudget", "Service"} <= {one["kind"] for one in objects}
    for one in (one for one in objects if one["kind"] != "PodMonitor"):
        kubernetes_validate.validate(one, "1.32", strict=True)
        pod = one["spec"].get("template", {}).get("spec")
        if pod and (container := pod["containers"][0])["image"].startswith("example/"):
            environment = {variable["name"]: variable.get("value", "192.0.2.1") for variable in container["env"]}
            settings = settings_of(container["args"], environment, monkeypatch)
            assert pod.get("terminationGracePeriodSeconds", 1e9) > settings.shutdown_notice_s


def test_the_images_own_install_step_finds_all_it_needs_in_what_is_copied(tmp_path):
    for line in re.findall(r"(?m)^COPY (.*) /source", (ROOT / "Dockerfile").read_text()):
        for name in line.split():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, tmp_path], check=True)

    [wheel] = tmp_path.glob("*.whl")
    source = {str(path.relative_to(ROOT)) for path in (ROOT / "antiphon").rglob("*.*") if path.suffix != ".pyc"}
    assert source <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.skipif(cuda_devices() > 0, reason="this machine has a GPU")
def test_cuda_where_there_is_none_is_an_error_before_anything_is_downloaded(tmp_path):
    with pytest.raises(SetupError, match="no CUDA device"):
        prepare_models(load_settings(models_dir=tmp_path, asr={"engine": "faster-whisper", "device": "cuda"}))
    with pytest.raises(SetupError, match="faster-whisper"):
        load_settings(asr={"device": "cuda"})
    assert not list(tmp_path.iterdir())


def test_the_doctor_names_each_fault_with_its_fix_and_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTIPHON_MODELS_DIR", str(tmp_path / "models"))
    monkeypatch.setenv("ANTIPHON_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setattr("logging.disable", lambda: None)
    healthy = CliRunner().invoke(app, ["doctor"])
    assert healthy.exit_code == 0 and "antiphon models pull" in healthy.stdout and not list(tmp_path.iterdir())

    with socket.create_server(("127.0.0.1", 0)) as busy:
        faults = {"PORT": busy.getsockname()[1], "STORE__URL": f"postgresql://127.0.0.1:{free_port()}/none"}
        faults |= {"TALKER__BASE_URL": f"http://127.0.0.1:{free_port()}/v1", "WEBRTC__ADDRESSES": '["192.0.2.1"]'}
        sick = CliRunner().invoke(app, ["doctor"], env={f"ANTIPHON_{name}": str(one) for name, one in faults.items()})

    assert sick.exit_code == 1
    for finding in (
        "warn +ports.*--port",
        "fail +media.*webrtc.addresses",
        "fail +store.*running",
        "fail +model s.*running",
    ):
        assert re.search(finding, sick.stdout), sick.stdout


@pytest.mark.parametrize(
    ("setting", "kind"), [("port", socket.SOCK_DGRAM), ("port", socket.SOCK_STREAM), ("tls_port", socket.SOCK_STREAM)]
)
def test_the_doctor_finds_a_sip_port_that_is_taken(tmp_path, setting, kind):
    def findings(**sip):
        settings = Settings(data_dir=tmp_path, models_dir=tmp_path, webrtc={"addresses": ["127.0.0.1"]}, sip=sip)
        return [finding for subject, finding in examine(settings) if subject == "SIP"]

    sip = {"port": 0, setting: free_port()}
    with socket.socket(type=kind) as busy:
        busy.bind(("127.0.0.1", sip[setting]))
        [taken] = findings(**sip)

    assert taken.verdict == "warn" and f"sip.{setting}" in taken.text
    assert [finding.verdict for finding in findings(**sip)] == ["ok"] and not findings()
