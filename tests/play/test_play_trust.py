"""`whyrl play` imports nothing that a stranger's run names."""

import sys

import pytest
from helpers import cli, train_tiny

from whyrl.config import user_code

CODE = """
from sample_games import TwoInARow as Game
from sample_networks import Lazy as Encoder
open("imported", "w").close()
"""


@pytest.fixture
def strangers_run(tmp_path, monkeypatch):
    """Return a function that trains with the code in theirs.py, and then forgets that it was trusted."""

    def train(algorithm, env, **settings):
        (tmp_path / "theirs.py").write_text(CODE)
        train_tiny(algorithm, env, steps=32, **settings)
        (tmp_path / "imported").unlink()
        for name, module in list(sys.modules.items()):
            if vars(module).get("__file__") == str(tmp_path / "theirs.py"):
                del sys.modules[name]
        monkeypatch.setenv("WHYRL_HOME", str(tmp_path / "stranger"))
        monkeypatch.setattr(user_code, "_allowed", set())

    yield train
    sys.modules.pop("theirs", None)


@pytest.mark.parametrize(
    ("algorithm", "env", "players"),
    [
        ("muzero", "tictactoe", [["--p1", "run", "--p2", "first"], ["--p1", "first", "--p2", "blind:2:run"]]),
        ("ppo", "cartpole", [["--p1", "run"], ["--p1", "run/policies/latest.safetensors"]]),
    ],
)
def test_an_encoder_is_imported_only_when_allowed(algorithm, env, players, strangers_run, tmp_path):
    strangers_run(algorithm, env, encoder="theirs.py:Encoder")
    for flags in players:
        refused = cli("play", env, *flags)

        assert (refused.exit_code, "--allow-import" in refused.stderr) == (2, True)
        assert not (tmp_path / "imported").exists()
    assert cli("play", env, *players[0], "--allow-import").exit_code == 0
    assert (tmp_path / "imported").exists()


def test_an_agent_plays_the_game_that_was_typed_without_importing_its_own(strangers_run, tmp_path):
    strangers_run("alphazero", "theirs.py:Game")

    assert cli("play", "sample_games:TwoInARow", "--p1", "run", "--p2", "first").exit_code == 0
    assert not (tmp_path / "imported").exists()
