"""The README and the manual: their examples run, their links lead somewhere, and the reference is current."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import manual
import pytest
import reference
from helpers import ROOT, cli

from whyrl.causal.discovery.discoverer import Discoverer
from whyrl.causal.world_model.ensemble import WorldModelTrainer
from whyrl.training import run_setup
from whyrl.training.loop import TrainingLoop

CARTPOLE_STEPS = 70_000  # the longest run that an example resumes
# Flags to add to the commands that begin with these words. A later flag overrides an earlier one.
SHORTER = {
    "eval": ["--episodes=2"],
    "eval zoo:breakout": ["--max-episode-steps=30"],
    "eval runs/breakout": ["--max-episode-steps=30"],
    "eval zoo:rps": ["--env-arg=throws=10"],
    "audit": ["--minutes=0.02", "--episodes=5"],
    "explain runs/pole --html": ["--set=max_episode_steps=10"],
    "explain runs/breakout": ["--set=max_episode_steps=3"],
    "train dqn atari:breakout": ["--set=max_episode_steps=30", "--set=buffer_size=5000", "--set=num_envs=2"],
    "train attention-dqn rps": ["--env-arg=throws=10"],
    "train-explain": ["--n-sample=1000", "--set=calibration_episodes=9"],
    "tournament": ["--games=2"],
    "tournament connect-four": ["--simulations=8"],
    "explain zoo:connect-four": ["--simulations=8"],
    "discover": ["--steps=1000"],
}


@pytest.fixture
def short_work(monkeypatch):
    """Make every kind of learning brief. Later examples need a good CartPole agent, which PPO soon finds."""
    poll, on_rollout_end = TrainingLoop._poll, TrainingLoop._on_rollout_end
    apply_user_settings, fit = run_setup.apply_user_settings, WorldModelTrainer.fit

    def then_stop(method):
        def wrapped(loop):
            method(loop)
            settings, steps = loop._state.settings, loop._state.source.steps
            is_needed = (settings.algorithm, settings.env) == ("ppo", "cartpole") and max(
                settings.hidden
            ) <= 64
            loop._callbacks.stop_requested |= not is_needed or steps >= CARTPOLE_STEPS

        return wrapped

    def with_quick_evaluation(base, user_settings, provisional):
        quick = {"eval_episodes": 2, "opponents": ["random"], "simulations": 2, "play_simulations": 2}
        own = {key: value for key, value in quick.items() if key in type(base).model_fields}
        return apply_user_settings(type(base)(**base.to_dict() | own), user_settings, provisional)

    monkeypatch.setattr(TrainingLoop, "_poll", then_stop(poll))
    monkeypatch.setattr(TrainingLoop, "_on_rollout_end", then_stop(on_rollout_end))
    monkeypatch.setattr(run_setup, "apply_user_settings", with_quick_evaluation)
    for estimator in ("rollouts", "fqe"):
        monkeypatch.setattr(f"whyrl.evaluation.offline.{estimator}._UPDATES", (4, 4))
    monkeypatch.setattr("whyrl.evaluation.offline.evaluator._STARTS_PER_MEMBER", 4)
    monkeypatch.setattr(Discoverer, "discover", lambda self, data, rng: self.prior_evidence())
    monkeypatch.setattr(
        WorldModelTrainer, "fit", lambda self, data, rng, **_: fit(self, data, rng, updates=2)
    )


def run_command(command):
    if command.startswith("cd "):
        os.chdir(command.removeprefix("cd "))
    arguments = manual.whyrl_arguments(command)
    if arguments is None or ("lunarlander" in command and not importlib.util.find_spec("Box2D")):
        return
    line = " ".join(arguments)
    extra = [flag for start, flags in SHORTER.items() if line.startswith(start) for flag in flags]
    result = cli(*arguments, *extra, typed="")
    assert result.exit_code == 0, f"{command}\n{result.output}"


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)
@pytest.mark.usefixtures("short_work", "in_this_process")
def test_the_examples_run(page):
    shutil.copytree(ROOT / "examples", "examples")
    namespace = {}

    for block in manual.read_blocks(page):
        if block.file_name:
            Path(block.file_name).write_text(block.text)
        if block.language == "python":
            exec(block.text, namespace)
        for command in block.commands:
            run_command(command)


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)
def test_every_console_block_shows_its_output(page):
    for block in manual.read_blocks(page):
        if block.language == "console":
            assert not block.text.splitlines()[-1].startswith("$ "), "Run scripts/manual.py."


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*manual.PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("examples/*tutorial/README.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")

    assert broken == []


def test_the_quoted_loss_is_the_one_in_the_source():
    (quoted,) = (block for block in manual.read_blocks(ROOT / "docs/algorithms.md") if block.language == "py")

    assert quoted.text in (ROOT / "src/whyrl/agents/ppo/losses.py").read_text()


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.reference(), "Run scripts/reference.py."
