"""Times the studio in Chromium, and measures what watching costs a run. The machine must be idle.

python benchmarks/studio.py [list|long-run|new-metric|moves|watching]...
"""

import contextlib
import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Page, sync_playwright
from results_file import record

import whyrl
from whyrl.runs.metrics import read_latest_metrics, read_metrics

WHYRL = [sys.executable, "-m", "whyrl"]
REPEATS, WINDOW_SECONDS = 3, 15
WORKLOADS = {
    "ppo-acrobot": ["ppo", "acrobot", "--set=log_steps=20000", "--set=eval_every=500000"],
    "dqn-breakout": ["dqn", "atari:breakout", "--set=log_steps=256", "--set=learning_starts=2000"],
}


@contextlib.contextmanager
def open_studio(folder: Path) -> Iterator[Page]:
    """Yield a tab that has the token of a newly started studio, and has opened none of its pages."""
    command = [*WHYRL, "studio", str(folder), "--no-browser", "--port=0"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            home, token = re.search(r"(http\S+)/(\?token=\w+)", server.stdout.readline()).groups()
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(base_url=home, viewport={"width": 1366, "height": 800})
            page.set_default_timeout(120_000)
            page.goto(f"/static/icon.svg{token}")
            yield page
        finally:
            server.send_signal(signal.SIGINT)


def seconds_until(page: Page, action: Callable[[], object], selector: str) -> float:
    """Return the time from an action until a frame has been drawn with the element in it."""
    start = time.perf_counter()
    action()
    page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    return round(time.perf_counter() - start, 2)


def first_views(folder: Path, address: str, selector: str) -> list[float]:
    """Return the time of the first view of a page, for each of several new servers."""
    times = []
    for _ in range(REPEATS):
        with open_studio(folder) as page:
            times.append(seconds_until(page, lambda: page.goto(address), selector))
    return times


def real_run(folder: Path) -> Path:
    """Train PPO on CartPole into `folder`, and return the run."""
    return whyrl.train("ppo", "cartpole", out=folder / "run", progress=False).path


def run_list(folder: Path) -> dict[str, Any]:
    """Time the list of 1,000 runs."""
    run = real_run(folder)
    for index in range(999):
        shutil.copytree(run, folder / f"copy-{index}", ignore=shutil.ignore_patterns("*.safetensors"))
    return {"seconds": first_views(folder, "/", "tbody tr:nth-child(100) polyline")}


def long_run(folder: Path) -> dict[str, Any]:
    """Time the page of a run with a million rows of metrics, of which one in 1,000 is an evaluation."""
    metrics, rng = real_run(folder) / "metrics.jsonl", np.random.default_rng(0)
    training, evaluation = ([*read_metrics(metrics, having=key)][-1] for key in ("loss", "eval_return"))
    with metrics.open("w") as file:
        for step, value in enumerate(rng.normal(size=10**6).cumsum().tolist()):
            row = training | {"return": value} if step % 1000 else evaluation | {"eval_return": value}
            file.write(json.dumps(row | {"step": step}) + "\n")
    return {
        "megabytes": metrics.stat().st_size >> 20,
        "seconds": first_views(folder, "/run?agent=run", "#return polyline"),
    }


def new_metric(folder: Path) -> dict[str, Any]:
    """Time the appearance of rows that are appended at random moments, to a run that is not even training."""
    metrics, rng, times = real_run(folder) / "metrics.jsonl", np.random.default_rng(0), []
    with open_studio(folder) as page, metrics.open("a", buffering=1) as file:
        page.goto("/run?agent=run")
        for index in range(10):
            time.sleep(rng.uniform(0, 1.5))
            line = json.dumps({"step": 60_000 + index, f"new{index}": 1}) + "\n"
            times.append(seconds_until(page, lambda line=line: file.write(line), f"[data-label=new{index}]"))
    return {"seconds": times}


def moves(folder: Path) -> dict[str, Any]:
    """Time each shipped agent's answer to random moves, from the moment at which its board appears."""
    figures, rng = {}, np.random.default_rng(0)
    for game in ("connect-four", "hex", "othello", "rps"):
        with open_studio(folder) as page:
            links, played = ("[data-key]", ".rounds i") if game == "rps" else ("[data-move]", ".history li")
            opening = seconds_until(
                page, lambda game=game: page.goto(f"/game?game={game}&opponent=zoo:{game}"), links
            )
            times: list[float] = []
            while len(times) < 12 and (count := page.locator(links).count()):
                answered = f"{played}:nth-child({(len(times) + 1) * (1 if game == 'rps' else 2)})"
                times.append(
                    seconds_until(page, page.locator(links).nth(int(rng.integers(count))).click, answered)
                )
            figures[game] = {"seconds_to_open": opening, "seconds": times}
    return figures


def watching(folder: Path) -> dict[str, Any]:
    """Return a run's steps per second with no page open, with its curves, and with its policy playing."""
    figures: dict[str, dict[str, list[int]]] = {}
    for name, arguments in WORKLOADS.items():
        command, metrics = (
            [*WHYRL, "train", *arguments, "--steps=1e9", f"--out={folder / name}"],
            folder / name / "metrics.jsonl",
        )
        views = {"alone": "about:blank", "curves": f"/run?agent={name}", "playing": f"/watch?agent={name}"}
        figures[name] = {view: [] for view in views}
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as training, open_studio(folder) as page:
            while "loss" not in read_latest_metrics(metrics):
                time.sleep(1)
            page.goto(views["playing"])  # Its worker starts once, and is not counted.
            page.locator(".player").wait_for()
            for view in [*views] * REPEATS:
                page.goto(views[view])
                time.sleep(2)
                before = read_latest_metrics(metrics)
                time.sleep(WINDOW_SECONDS)
                after = read_latest_metrics(metrics)
                figures[name][view].append(
                    round(
                        (after["step"] - before["step"]) / (after["train_seconds"] - before["train_seconds"])
                    )
                )
            training.terminate()
    return figures


if __name__ == "__main__":
    parts = {
        "list": run_list,
        "long-run": long_run,
        "new-metric": new_metric,
        "moves": moves,
        "watching": watching,
    }
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            record("studio", part, parts[part](Path(scratch)), peers=("fastapi", "playwright"))
