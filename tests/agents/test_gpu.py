"""Training with `--gpu 0`. These tests are skipped where PyTorch sees no CUDA device."""

import probes
import pytest
import sample_envs
import torch
from helpers import ONLINE, train_tiny
from test_probe_ladder import train_on_probe

import whyrl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("algorithm", ONLINE)
def test_it_learns_on_the_gpu_and_plays_on_the_cpu(algorithm):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()

    run, agent = train_on_probe(algorithm, probes.Patience, gpu=0)

    assert torch.cuda.max_memory_allocated() > before
    assert (run.mean_return, agent.settings.gpu) == (1, -1)


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("ppo", sample_envs.everything, {}),
        ("ppo", "pendulum", {"rnn_hidden_size": 8}),
        ("dqn", "atari:breakout", {"max_episode_steps": 30, "separate_streams": True}),
        ("dqn", "atari:breakout", {"max_episode_steps": 30, "precision": "bfloat16"}),
        ("attention-dqn", "rps", {"env_args": {"throws": 20, "generated": 1}, "unroll_steps": 4}),
        ("causal-ppo", "pendulum", {}),
        ("alphazero", "connect-four", {"gate_every": 4, "gate_games": 2}),
        ("muzero", "connect-four", {"decoder": True}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_network_trains_logs_and_resumes_there(algorithm, env, settings):
    first = train_tiny(algorithm, env, steps=192, gpu=0, debug=True, lograte=2, **settings)

    resumed = whyrl.resume(first, steps=320, progress=False)

    assert (resumed.status, resumed.steps) == ("finished", 320)
    assert whyrl.load(resumed).steps > 0
