"""What a person does in the studio, in a real browser, against the real command."""

import json
import re
import signal
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import pytest
from fake_runs import fake_experiment, fake_run
from helpers import SAMPLES, TINY, WHYRL, metrics_of, record_of, train_tiny
from playwright.sync_api import expect
from relay import HOSTILE

import whyrl

expect.set_options(timeout=90_000)


class Studio:
    """The command, and a tab on it. Any error in the tab's console, or request to another place, is noted."""

    def __init__(self, browser):
        self.problems, self.port = [], 0
        self.start()
        self.page = page = browser.new_page(base_url=self.home)
        page.set_default_timeout(90_000)
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda error: self.problems.append(error))
        page.on(
            "request", lambda request: request.url.startswith(self.home) or self.problems.append(request.url)
        )
        page.goto(self.address)

    def start(self):
        command = [*WHYRL, "studio", "runs", "--no-browser", f"--port={self.port}"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        found = re.search(r"(http://127\.0\.0\.1:(\d+))/\?token=\w+", self.process.stdout.readline())
        self.address, self.home, self.port = found[0], found[1], found[2]

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.communicate(timeout=30)
        assert self.process.returncode == 0

    def restart(self):
        """Start the server again, and open the same address."""
        address = self.page.url
        self.page.goto("about:blank")
        self.stop()
        self.start()
        self.page.goto(address)

    def click(self, name, role="link"):
        self.page.wait_for_load_state()
        self.page.get_by_role(role, name=name, exact=True).first.click()

    def download(self):
        with self.page.expect_download() as download:
            self.page.get_by_role("link", name=re.compile("^Download ")).click()
        download.value.save_as(download.value.suggested_filename)
        return Path(download.value.suggested_filename)


@pytest.fixture
def studio(browser):
    studio = Studio(browser)
    yield studio
    studio.page.close()
    studio.stop()
    for process in psutil.process_iter(["cwd", "cmdline"]):  # A failed test may have left a run training.
        if process.info["cwd"] == str(Path.cwd()) and "whyrl" in (process.info["cmdline"] or ()):
            process.kill()
    assert studio.problems == []


def test_runs_are_listed_filtered_sorted_and_compared(studio):
    page, names = studio.page, studio.page.locator("td.name a")
    expect(page.get_by_role("button", name="Train PPO on CartPole")).to_be_visible()
    expect(page.get_by_role("link", name="Play zoo:hex")).to_be_visible()

    grid = {f"{rate}-{seed}": ({}, {}) for rate in (1, 2) for seed in (0, 1)}
    fake_experiment("runs/grid", grid | {"later": ({}, {})})
    for name in grid:
        rate, seed = map(int, name.split("-"))
        fake_run(f"runs/grid/{name}", 10 * rate + 2 * seed, seed=seed, learning_rate=rate / 10)
    hostile = HOSTILE.replace("/", "") + "&#?%"
    fake_run(f"runs/{hostile}", 99, algorithm="dqn", env=HOSTILE)
    Path("runs/half").mkdir()
    Path("runs/half/run.json").write_text('{"format_ver')

    expect(names).to_have_count(6)
    expect(page.locator("#experiments")).to_contain_text("4 of 5 runs finished")
    expect(page.locator("tr", has_text="half/run.json")).to_contain_text("damaged")
    studio.click("Score")
    expect(names).to_have_text([hostile, "grid/2-1", "grid/2-0", "grid/1-1", "grid/1-0", "half"])
    names.first.click()
    expect(page.locator("h1")).to_contain_text(hostile)
    page.go_back()

    page.get_by_label("Filter").press_sequentially("ppo grid", delay=60)
    expect(names).to_have_count(4)
    page.get_by_label("Select all on this page").check()
    expect(page.get_by_role("link", name="Compare 4")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Filter")).to_have_value("ppo grid")
    studio.click("Compare 4")
    expect(page.locator("th").last).to_have_text("learning_rate")
    expect(page.locator("tbody tr")).to_have_text(
        [re.compile(r"21\.0\s*0, 1\s*0\.2"), re.compile(r"11\.0\s*0, 1\s*0\.1")]
    )
    expect(page.locator(".chart polyline")).to_have_count(2)
    page.locator(".chart").hover(position={"x": page.locator(".chart").bounding_box()["width"] - 1, "y": 50})
    expect(page.locator("#tip")).to_contain_text("1: 21 near step 20")

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    studio.click("Switch between light and dark", "button")
    page.set_viewport_size({"width": 768, "height": 1024})
    page.goto("/")
    assert page.evaluate(background) != light
    assert page.evaluate("document.documentElement.scrollWidth") <= 768


def test_a_run_is_started_steered_watched_stopped_and_resumed(studio):
    page, status = studio.page, studio.page.locator("h1 .status")
    studio.click("Train")
    page.get_by_label("Algorithm").select_option("ppo")
    page.get_by_label("Environment", exact=True).fill(f"{SAMPLES}:Slow")
    for group in ("Learning", "Environment", "Run"):
        page.locator(f"#group-{group} summary").click()
    typed = {
        "steps": "1e6",
        "name": "slow",
        "gamma": "1.5",
        "log_steps": 16,
        "eval_every": 64,
        "baseline_steps": 0,
    }
    for key, value in (typed | {key: value for key, value in TINY["ppo"].items() if key != "hidden"}).items():
        page.locator(f"#field-{key}").fill(str(value))
    studio.click("Start training", "button")
    expect(page.locator("#about-gamma")).to_have_text("gamma should be between 0 and 1, not 1.5.")
    expect(page.locator("#field-gamma")).to_be_focused()
    page.keyboard.press("Control+A")
    page.keyboard.type("0.9")
    expect(page.locator("#command")).to_contain_text(
        re.compile(r"^whyrl train ppo .*gamma=0\.9 .*--out runs/slow$")
    )
    page.keyboard.press("Enter")

    expect(status).to_have_text("training")
    line = page.locator("#return polyline").last
    expect(line).not_to_have_attribute("points", line.get_attribute("points"))
    # The page is not redrawn until the corrected value has been sent, as on a slow machine.
    page.evaluate(
        """() => {
            const send = fetch, held = new Promise(resolve => (window.release = resolve));
            window.fetch = (address, post) => (post ? send(address, post) : held.then(() => send(address)));
        }"""
    )
    page.get_by_label("learning_rate", exact=True).fill("-1")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("learning_rate")
    page.get_by_label("learning_rate", exact=True).fill("1e-5")
    page.keyboard.press("Enter")
    page.evaluate("release()")
    expect(page.locator("#return .mark")).to_have_text("learning_rate=1e-05")

    studio.restart()
    expect(status).to_have_text("training")
    studio.click("Watch")
    expect(page.locator(".player img")).to_have_attribute("src", re.compile("^data:image"))
    studio.click("Overview")
    studio.click("Stop", "button")
    expect(status).to_have_text("stopped")
    stopped = record_of("runs/slow")
    assert (stopped["status"], stopped["settings"]["gamma"]) == ("interrupted", 0.9)

    studio.click("Resume", "button")
    expect(status).to_have_text("training")
    studio.click("Stop", "button")
    expect(status).to_have_text("stopped")
    assert record_of("runs/slow")["steps"] > stopped["steps"]
    assert list(metrics_of("runs/slow", "learning_rate").values())[-1] == 1e-5


def test_a_finished_run_is_extended_and_a_failed_one_shows_its_cause(studio):
    page = studio.page
    train_tiny("ppo", "cartpole", "runs/done")
    with pytest.raises(whyrl.RunError):
        train_tiny("ppo", f"{SAMPLES}:Faulty", "runs/faulty", env_args={"fault": "reward", "at": 90})

    page.goto("/run?agent=faulty")
    expect(page.get_by_role("alert").first).to_have_text(record_of("runs/faulty")["error"])
    page.goto("/run?agent=done")
    page.get_by_label("More steps").fill("200")
    studio.click("Extend", "button")
    expect(page.locator("#stats")).to_contain_text("600")
    expect(page.locator("h1 .status")).to_have_text("finished")

    page.goto("/train?algorithm=sac&env=cartpole&name=wrong")
    studio.click("Start training", "button")
    expect(page.get_by_role("alert").first).to_contain_text("continuous")
    studio.click("Back to the form")
    expect(page.get_by_label("Algorithm")).to_have_value("sac")


def test_an_episode_is_questioned_and_an_audits_failure_replays(studio):
    page, headline = studio.page, studio.page.locator("#answer h2")
    run = train_tiny("ppo", "cartpole", "runs/pole", steps=3000, max_episode_steps=60)
    page.goto("/why?agent=pole")
    expect(headline).to_be_visible()

    page.get_by_label("Step", exact=True).focus()
    for key in ("Home", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(headline).to_contain_text("At step 2,")
    other = page.locator("#answer .chip").inner_text()
    studio.click(other)
    expected = whyrl.explain(run, step=2, why_not=other, progress=False)
    expect(page.locator(".verdict")).to_have_text(f"Verdict: {expected.verdict}")
    expect(page.locator("#answer figure svg")).to_have_count(2)  # the two futures, and the chain
    expect(page.locator(".player dd").nth(4)).to_have_text(expected.data["action_name"])

    chosen = set()
    for key in ("Home", "End"):
        for index in range(4):
            with page.expect_response(re.compile(f"v{index}=")):
                page.locator(f"#v{index}").press(key)
            expect(page.locator("#what-if:not([data-poll]) .figure-text.changed")).to_have_count(index + 1)
        chosen.add(page.locator(".chosen").inner_text())
        studio.click("Reset")
        expect(page.locator("#what-if .figure-text.changed")).to_have_count(0)
    assert chosen == {"push_left", "push_right"}

    studio.click("Audit")
    page.get_by_label("Limits").fill("abs(angle) < 0.03")
    studio.click("Start the audit", "button")
    studio.click("Cancel", "button")
    expect(page.locator(".working")).to_have_count(0)
    page.get_by_label("Minutes").fill("0.02")
    studio.click("Start the audit", "button")
    expect(page.locator("#audit h2")).to_contain_text(["Limits", "Failures", "Rules"])
    failure = json.loads(Path("runs/pole/audit/audit.json").read_text())["failures"][0]
    studio.click("Replay")
    expect(page.get_by_label("Step", exact=True)).to_have_attribute("max", str(failure["steps"] - 1))
    page.get_by_label("Step", exact=True).press("Home")
    angle = failure["first_state"]["angle"]
    expect(page.locator(".player dd").nth(2)).to_have_text(f"{angle:.3g} rad")


def test_games_are_played_from_either_seat_taken_back_and_questioned(studio):
    page, stones = studio.page, studio.page.locator(".stone")
    studio.click("Play")
    studio.click("Start the game", "button")
    studio.click("Play 4")
    expect(stones).to_have_count(2)
    expect(page.locator("#search")).to_contain_text(
        re.compile(r"win estimate is \d+%.*Visit counts", re.DOTALL)
    )
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(stones).to_have_count(4)
    expect(page.locator(".history li").nth(2)).to_have_text("3")
    studio.click("Take back")
    expect(stones).to_have_count(2)
    reply = page.locator(".history li").last.inner_text()
    studio.click("Why?")
    expect(page.locator("#answer h2")).to_have_text(f'At step 1, the agent chose "{reply}" for O.')
    page.locator("#answer .chip").first.click()
    expect(page.locator(".verdict")).to_be_visible()

    for game, opening in (("hex", 1), ("othello", 5), ("tictactoe", 1)):
        page.goto(f"/game?game={game}&opponent=minimax:{9 if game == 'tictactoe' else 1}&seat=2")
        expect(stones).to_have_count(opening)
        page.locator("#board a").last.click()
        expect(stones).to_have_count(opening + 2)
    while page.locator("#board a").count():
        before = stones.count()
        page.locator("#board a").last.click()
        expect(stones).to_have_count(before + 2)
    expect(page.locator("#turn")).to_have_text(re.compile(r"^(X \(minimax:9\) wins|It is a draw)\.$"))

    page.goto("/game?game=openspiel:nim&opponent=random")
    expect(page.locator(".position")).to_contain_text("1 3 5 7")
    page.locator("#moves a").first.click()
    expect(page.locator(".history li")).to_have_count(2)

    page.goto("/game?game=rps&opponent=zoo:rps")
    for count in range(1, 4):
        expect(page.get_by_role("link", name="Throw rock")).to_be_visible()
        page.keyboard.press("r")
        expect(page.locator(".rounds i")).to_have_count(count)
    thrown = page.locator("#search h2").inner_text().split()[-1]
    studio.click("Why?")
    expect(page.locator("#answer h2")).to_contain_text(f"threw {thrown} against you")


@pytest.mark.slow
def test_a_muzero_agent_is_analysed_and_taken_away(studio):
    page = studio.page
    run = train_tiny("muzero", "cartpole", "runs/mu", steps=100, max_episode_steps=8)
    train_tiny("causal-ppo", "cartpole", "runs/causal")
    for address, heading in (
        ("/latents?agent=mu", "How states are encoded"),
        ("/causes?agent=causal", "What causes"),
    ):
        page.goto(address)
        expect(page.get_by_role("img", name=heading)).to_be_visible()

    files = []
    for kind in ("ONNX file", "report", "explanation"):
        page.goto("/files?agent=mu")
        studio.click(f"Make the {kind}")
        files.append(studio.download())

    with zipfile.ZipFile(files[0]) as archive:
        assert archive.namelist() == ["mu.onnx", "mu.dynamics.onnx"]
        session = onnxruntime.InferenceSession(archive.read("mu.onnx"))
    assert session.run(["action"], {"observation": np.zeros((1, 4), np.float32)})[0].item() in (0, 1)
    assert f"{run.mean_return:.3g}" in files[1].read_text()
    assert "The muzero agent in cartpole" in files[2].read_text()
    assert list(Path("runs/.studio").iterdir()) == []
