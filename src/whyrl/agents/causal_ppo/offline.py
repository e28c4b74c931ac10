"""PPO inside the causal world model of a log, penalised where the model is unsure (Yu et al. 2020).

The graph is discovered and the model is fitted once. Each batch of the log then gives the starts of imagined
episodes, and pays for one gradient step of PPO.
"""

from dataclasses import replace

import numpy as np

from whyrl.agents.causal_ppo.settings import CausalPPOSettings
from whyrl.agents.ppo.agent import PPO
from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.causal.discovery.discoverer import Discoverer
from whyrl.causal.logs.dynamics import LogDynamics
from whyrl.causal.logs.trajectories import Trajectories, even_sample
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model.ensemble import WorldModel, WorldModelTrainer
from whyrl.core.records import Experience, UpdateReport
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import SEED_LIMIT, derive_seed
from whyrl.core.state import stateful
from whyrl.rollout.exploration import collect_rollout
from whyrl.rollout.imagined_log import PenalisedEnv

_VALIDATION_FRACTION = 0.05


@stateful(
    *("rng", "evidence", "dynamics", "model_trainer", "learner", "starts", "discovered_at"),
    *("model_updates_due", "policy_updates_due", "imagined_steps", "imagined_reward", "uncertain_share"),
)
class OfflineCausalPPO:
    """The causal PPO learner for a log."""

    def __init__(self, settings: CausalPPOSettings, trajectories: Trajectories, steps: np.ndarray) -> None:
        self._settings, self._history = settings, trajectories.history
        schema = replace(trajectories.schema, for_model=True)
        self._discoverer = Discoverer(schema, settings)
        self._data, self._validation = trajectories.transitions(even_sample(steps)).split(
            _VALIDATION_FRACTION
        )
        self._reward_std = float(trajectories.reward[steps].std())
        self.rng = np.random.default_rng(derive_seed(settings.seed, "world model"))
        self.evidence = self._discoverer.prior_evidence()
        self.dynamics = LogDynamics(WorldModel(schema, settings, self.rng, gpu=settings.gpu), self._history)
        self.model_trainer = WorldModelTrainer(self.model)
        self.learner = PPO(self._history.spaces, settings.imagined())
        self.policy.network.update_normalizer(
            self._history.one_hot.encode(trajectories.windows(even_sample(steps)))
        )
        self.starts = np.zeros((4 * settings.imagined_envs, len(self._history.entries)))
        self.discovered_at = 0  # the number of steps that the graph was found from
        self.model_updates_due, self.policy_updates_due = settings.model_updates_after_discovery, 0
        self.imagined_steps, self.imagined_reward, self.uncertain_share = 0, 0.0, 0.0

    @property
    def model(self) -> WorldModel:
        """The world model."""
        return self.dynamics.model

    @property
    def policy(self) -> PPOPolicy:
        """The policy that PPO trains."""
        assert isinstance(self.learner.policy, PPOPolicy)
        return self.learner.policy

    @property
    def updates_due(self) -> int:
        """The number of calls of `update` before the next batches. Causal discovery counts as one."""
        if not self.policy_updates_due:
            return 0
        return int(not self.discovered_at) + self.model_updates_due + self.policy_updates_due

    def apply_schedules(self, settings: CausalPPOSettings, progress: Progress) -> dict[str, float]:
        """Set the scheduled hyperparameters for this point of the run, and return them for logging."""
        self._horizon = round(value_at(settings.horizon, progress))
        return self.learner.apply_schedules(settings, progress) | {"horizon": self._horizon}

    def observe(self, batches: Experience) -> None:
        """Take the next starts from batches of the log."""
        self.starts[:] = np.resize(
            self._history.one_hot.decode(batches.flat().obs[: len(self.starts)]), self.starts.shape
        )
        self.policy_updates_due = len(batches.obs)

    def update(self, *, report: bool) -> UpdateReport | None:
        """Do the next piece of work that is due: discovery, a step on the model, or a step of PPO."""
        if not self.discovered_at:
            self._discover_graph()
            return None
        if self.model_updates_due:
            self._update_model()
            return None
        if not self.learner.updates_due:
            self._imagine_rollout()
        self.policy_updates_due -= 1
        if (ppo_report := self.learner.update(report=report)) is None:
            return None
        scalars = {
            "imagined_steps": self.imagined_steps,
            "imagined_reward": self.imagined_reward,
            "uncertain_share": self.uncertain_share,
            "edges": int(self.model.edges.sum()),
        }
        return replace(ppo_report, scalars=ppo_report.scalars | scalars)

    def real_transitions(self) -> tuple[Transitions, Transitions]:
        """Return the logged transitions that the model is trained on, and those that it is tested on."""
        return self._data, self._validation

    def _discover_graph(self) -> None:
        data, is_terminal = self._data, np.array(self.model.schema.output_names) == "terminated"
        goes_on = data.outputs[:, is_terminal].sum(1) == 0
        self.evidence = self._discoverer.discover_in_log(data, goes_on, self.rng)
        self.model.set_graph_and_scales(data, self.evidence, is_terminal)
        self.discovered_at = len(data.block)

    def _update_model(self) -> None:
        total = self._settings.model_updates_after_discovery
        self.model_trainer.update(
            self._data, self.rng, step=total - self.model_updates_due, total_steps=total
        )
        self.model_updates_due -= 1
        if not self.model_updates_due:
            self.dynamics.calibrate(self._data)

    def _imagine_rollout(self) -> None:
        settings = self._settings
        env = PenalisedEnv(
            self.dynamics,
            self._history,
            self.starts,
            num_envs=settings.imagined_envs,
            horizon=self._horizon,
            penalty=settings.uncertainty_penalty * self._reward_std,
            noise=settings.imagined_noise,
        )
        length, seed = settings.imagined_steps, int(self.rng.integers(SEED_LIMIT))
        rollout = collect_rollout(env, self._history.spaces, self.learner, length=length, first_seed=seed)
        self.imagined_reward = float(rollout.reward.mean())
        self.uncertain_share = env.uncertain_steps / rollout.first.size
        self.learner.observe(rollout)
        self.imagined_steps += rollout.first.size
