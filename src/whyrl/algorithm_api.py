"""Everything needed to write an algorithm of your own, in a file outside whyrl.

Define a policy, an agent, and an `Algorithm` that names them. Then `whyrl train my.py:ALGORITHM cartpole`
trains it, and the run can be resumed, evaluated, loaded and used in experiments like any other.
examples/reinforce.py is a complete example.

Both classes are constructed as `Class(env_spaces, settings)`, and declare what they save with `@stateful`.
The policy follows the `Policy` protocol; its saved state is the policy file. The agent follows the `Agent`
protocol; its saved state goes into the checkpoint. The training loop calls `agent.act` until it has a
rollout, passes that to `agent.observe`, and then calls `agent.update` until `agent.updates_due` is 0.

Observations and actions are flat rows, whatever the environment's spaces. `Spaces` describes them.
"""

from whyrl.agents.algorithm import Algorithm
from whyrl.config.settings import Settings
from whyrl.config.types import scheduled
from whyrl.core.protocols import Agent, Policy
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.schedules import Progress, Schedule, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import masked_argmax, masked_sample, masked_softmax
from whyrl.core.state import stateful
from whyrl.data.replay.buffer import ReplayBatch, ReplayBuffer
from whyrl.data.replay.returns import generalized_advantages
from whyrl.nets.distributions import ILLEGAL_LOGIT
from whyrl.nets.network import Head, Network
from whyrl.nets.optimizer import Adam

__all__ = [
    "ILLEGAL_LOGIT",
    "Adam",
    "Agent",
    "Algorithm",
    "Experience",
    "Head",
    "Network",
    "Policy",
    "Progress",
    "ReplayBatch",
    "ReplayBuffer",
    "Schedule",
    "Settings",
    "Spaces",
    "UpdateReport",
    "View",
    "derive_seed",
    "generalized_advantages",
    "masked_argmax",
    "masked_sample",
    "masked_softmax",
    "scheduled",
    "stateful",
    "value_at",
]
