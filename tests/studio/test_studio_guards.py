"""What the studio refuses: strangers, other sites, paths outside its folder, and code without consent."""

import json
import os
import re
import socket
import sys
import time
from pathlib import Path

import psutil
import pytest
from fake_runs import fake_run
from fastapi.testclient import TestClient
from helpers import SAMPLES, cli, train_tiny
from starlette.websockets import WebSocketDisconnect

from whyrl.studio.app import make_app
from whyrl.studio.guard import Tokens
from whyrl.studio.launches import Launches
from whyrl.studio.workspace import Workspace

HOME = "http://127.0.0.1:8470"


@pytest.fixture
def tokens():
    return Tokens(Path("runs").resolve())


@pytest.fixture
def stranger(tokens):
    with TestClient(make_app(Workspace(Path("runs")), tokens), base_url=HOME) as client:
        yield client


@pytest.fixture
def client(stranger, tokens):
    assert stranger.get(f"/?token={tokens.lasting}").status_code == 200
    return stranger


def settled(client, address):
    """Return a page once it no longer shows work in progress."""
    deadline = time.monotonic() + 120
    while 'class="working"' in (text := client.get(address).text):
        assert time.monotonic() < deadline
    return text


@pytest.mark.parametrize(
    "address", ["/", "/?token=", "/?token=wrong", "/?token=é", "/static/studio.js", "/no"]
)
def test_a_request_without_the_token_is_refused(stranger, address):
    assert stranger.get(address).status_code == 403
    assert stranger.post("/train", json={"env": "cartpole"}).status_code == 403
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.org"},
        {"Host": "127.0.0.1.example.org:8470"},
        {"Origin": "http://example.org"},
        {"Origin": "http://127.0.0.1:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_a_foreign_host_or_origin_is_refused_despite_the_cookie(client, headers):
    assert client.get("/", headers={"Origin": HOME, "Sec-Fetch-Site": "same-origin"}).status_code == 200
    assert client.get("/", headers=headers).status_code == 403
    assert client.post("/train", json={"env": "cartpole"}, headers=headers).status_code == 403


def test_a_socket_is_refused(client, tokens):
    with pytest.raises(WebSocketDisconnect), client.websocket_connect(f"/?token={tokens.lasting}"):
        pass


def test_the_token_outlasts_a_restart_and_belongs_to_one_user_and_folder(tokens, monkeypatch):
    assert Tokens(Path("runs").resolve()).lasting == tokens.lasting != Tokens(Path("other").resolve()).lasting
    assert Path(os.environ["WHYRL_HOME"], "studio-key").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("WHYRL_HOME", "another-user")
    assert Tokens(Path("runs").resolve()).lasting != tokens.lasting


def test_the_token_on_a_browsers_command_line_works_once(stranger, tokens):
    address = f"/?token={tokens.issue_once()}"

    assert [stranger.get(address).status_code for _ in range(2)] == [200, 403]
    assert "token" not in stranger.get("/").text


def test_nothing_outside_the_folder_is_read_or_written(client):
    fake_run("private", 777.5)
    for name in ("linked-metrics", "pipe", "linked-audit"):
        fake_run(f"runs/{name}", 1)
    Path("runs/linked").symlink_to(Path("private").resolve())
    Path("runs/linked-audit/audit").symlink_to(Path("private").resolve())
    for name in ("linked-metrics", "pipe"):
        Path(f"runs/{name}/metrics.jsonl").unlink()
    Path("runs/linked-metrics/metrics.jsonl").symlink_to(Path("private/metrics.jsonl").resolve())
    os.mkfifo("runs/pipe/metrics.jsonl")

    listing = client.get("/").text
    assert listing.count("leads out of runs") == 2
    assert "not an ordinary file" in listing
    assert "777" not in listing
    for name in (
        "../private",
        str(Path("private").resolve()),
        "linked",
        "linked-metrics",
        "linked-audit",
        "\0",
    ):
        for address in ("/run", "/why", "/audit/page", "/download/onnx"):
            assert "the studio stays inside it" in client.get(address, params={"agent": name}).text
        assert "stays inside" in client.get("/download/report", params={"run": name}).text
        assert "stays inside" in client.post("/run/resume", params={"agent": name}, json={}).json()["error"]
    assert "777" not in client.get("/compare?run=linked&run=linked-metrics&run=../private").text
    assert client.post("/train", json={"env": "cartpole", "name": "../out"}).json()["focus"] == "field-name"
    assert not Path("out").exists()


def test_a_strangers_code_is_imported_only_after_consent(client, monkeypatch):
    Path("theirs.py").write_text(f"open({str(Path('imported').resolve())!r}, 'w')\n{SAMPLES.read_text()}")
    name = f"{Path('theirs.py').resolve()}:Walk"
    train_tiny("ppo", "theirs.py:Walk", "runs/theirs")
    Path("imported").unlink()
    monkeypatch.setenv("WHYRL_HOME", str(Path("another-user").resolve()))
    monkeypatch.setattr("whyrl.config.user_code._allowed", set())

    for address in ("/run?agent=theirs", "/watch?agent=theirs"):
        assert f'name="name" value="{name}"' in settled(client, address)
    for address in (f"/game?game={name}&opponent=random", f"/game?game=hex&opponent={name}"):
        assert "I trust it" in settled(client, f"{address}&seed=0")
    client.get(f"/train?env={name}&algorithm=ppo&encoder={name}&demonstrations={name}")
    assert "not named before" in client.post("/run/resume?agent=theirs", json={"steps": "10"}).json()["error"]
    assert not Path("imported").exists()

    client.post("/consent", json={"name": name})
    assert "The policy after" in settled(client, "/watch?agent=theirs")
    assert Path("imported").exists()
    assert not Path("another-user/trusted").exists()


def test_a_run_whose_process_is_still_exiting_is_resumed_once_it_has_ended(client, monkeypatch):
    starts, popen = [], psutil.Popen

    def slow_to_exit(command, **options):
        starts.append(Path("ended").exists())
        code = "import time; time.sleep(2); open('ended', 'w')"
        return popen([sys.executable, "-c", code, "whyrl"], **options)

    fake_run("runs/done", 1)
    os.utime("runs/done/run.json", (time.time() + 100,) * 2)  # as if the process had written it
    monkeypatch.setattr(psutil, "Popen", slow_to_exit)
    Launches(Workspace(Path("runs"))).start("done", ["train"])

    assert client.post("/run/resume?agent=done", json={"steps": "10"}).json() == {}
    assert starts == [False, True]


@pytest.mark.parametrize(
    "record",
    [
        {"settings": 3},
        {"status": ["finished"]},
        {"format_version": 99},
        {
            "format_version": 2,
            "settings": {"algorithm": [], "env": {}, "steps": "x", "changes": [3], "env_args": 1},
        },
        {"status": "running", "baselines": {"random": "x"}, "mean_return": float("nan"), "steps": 10**400},
        {
            "estimate": {"verdict": {}},
            "mean_return": None,
            "interval": [float("inf")],
            "train_seconds": 1e308,
        },
    ],
)
def test_an_odd_run_is_one_row_and_breaks_no_page(client, record):
    fake_run("runs/good", 5)
    fake_run("runs/odd", 1, record=record)
    rows = [
        {"step": 1, "return": float("inf")},
        {"step": "x"},
        [1],
        {"step": 10**400, "loss": 1},
        {"step": 2, "a": 0},
    ]
    Path("runs/odd/metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))

    assert re.findall(r'<tr id="run:(\w+)"', client.get("/?sort=name&order=up").text) == ["good", "odd"]
    for address in ("/run?agent=odd", "/compare?run=.", "/watch?agent=odd", "/audit?agent=odd", "/play"):
        assert client.get(address).status_code in (200, 400)


def test_secrets_among_an_environments_arguments_are_not_shown(client):
    for seed, key in enumerate(["hunter2", "hunter3"]):
        env_args = {"api_key": key, "login": {"password": key}, "size": 3 + seed}
        fake_run(f"runs/{seed}", 1, seed=seed, env="Plant-v0", env_args=env_args)

    for text in (client.get("/run?agent=0").text, client.get("/compare?run=.").text):
        assert "size" in text
        assert "hunter" not in text


def test_runs_on_a_log_are_compared_as_seeds_only_if_their_settings_agree(client):
    for name, algorithm, seed in (("a", "bc", 0), ("b", "bc", 1), ("c", "iql", 0)):
        settings = {"algorithm": algorithm, "seed": seed, "env": "", "data": "log.csv"}
        fake_run(f"runs/{name}", None, curve=[(10, 1)], record={"format_version": 2}, **settings)

    rows = client.get("/compare?run=.").text.split("<tr>")[2:]

    assert [re.findall(r"agent=(\w)", row) for row in rows] == [["a", "b"], ["c"]]


def test_the_command_refuses_a_file_and_a_busy_port():
    Path("notes.txt").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = cli("studio", "--no-browser", "--port", taken.getsockname()[1])

    assert (busy.exit_code, "Choose another with --port" in busy.stderr) == (2, True)
    assert "is a file" in cli("studio", "notes.txt", "--no-browser").stderr
