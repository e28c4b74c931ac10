"""PPO inside a causal world model (Yu, Ruan and Xing 2023). The policy never learns from a real step.

After each real rollout, the agent discovers the causal graph if that is due, fits the model, and then runs
PPO on several imagined rollouts. docs/causal.md lists the deviations from the paper.
"""

import numpy as np

from whyrl.agents.causal_ppo.settings import CausalPPOSettings
from whyrl.agents.ppo.agent import PPO
from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.causal.discovery.discoverer import Discoverer, is_constant
from whyrl.causal.factorisation import Factorisation
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model.action_masks import ActionMaskModel
from whyrl.causal.world_model.diagnostics import held_out_errors
from whyrl.causal.world_model.ensemble import WorldModel, WorldModelTrainer
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import SEED_LIMIT, derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import random_actions
from whyrl.core.state import stateful
from whyrl.data.replay.buffer import ReplayBuffer
from whyrl.players.random_explorer import RandomExplorer
from whyrl.rollout.exploration import collect_rollout
from whyrl.rollout.imagined_env import ImaginedEnv

HELD_OUT_FRACTION = 0.05


@stateful(
    "rng",
    "replay",
    "evidence",
    "constant_outputs",
    "model",
    "model_trainer",
    "mask_model",
    "learner",
    "explorer",
    "saw_masks",
    "discovery_due",
    "discovered_at",
    "model_updates_planned",
    "model_updates_due",
    "rounds_due",
    "imagined_steps",
    "imagined_reward",
)
class CausalPPO:
    """The causal PPO learner: causal discovery, a world model, and a PPO learner that trains inside it."""

    def __init__(self, env_spaces: Spaces, settings: CausalPPOSettings, variables: Factorisation) -> None:
        self._env_spaces, self._settings, self._variables = env_spaces, settings, variables
        self._discoverer = Discoverer(variables.schema, settings)
        self._real_transitions: tuple[Transitions, Transitions] | None = None
        self.rng = np.random.default_rng(derive_seed(settings.seed, "world model"))
        self.replay = ReplayBuffer(
            env_spaces, capacity=settings.buffer_size, num_envs=settings.num_envs, alpha=None
        )
        self.evidence = self._discoverer.prior_evidence()
        self.constant_outputs = np.zeros(len(variables.schema.outputs), bool)  # at the last discovery
        self.model = WorldModel(variables.schema, settings, self.rng, gpu=settings.gpu)
        self.model.edges[:] = self.evidence.possible
        self.model_trainer = WorldModelTrainer(self.model)
        self.mask_model = ActionMaskModel(self.model, env_spaces.actions, self.rng)
        self.learner = PPO(env_spaces, settings.imagined())
        self.explorer = RandomExplorer(
            env_spaces.actions, settings.num_envs, max_repeat=settings.exploration_repeat
        )
        self.saw_masks = False  # whether any real action has been illegal
        self.discovery_due = False
        self.discovered_at = 0  # the number of real steps at the latest discovery
        self.model_updates_planned = self.model_updates_due = self.rounds_due = 0
        self.imagined_steps = 0
        self.imagined_reward = 0.0

    @property
    def policy(self) -> PPOPolicy:
        """The policy that PPO trains."""
        assert isinstance(self.learner.policy, PPOPolicy)
        return self.learner.policy

    @property
    def updates_due(self) -> int:
        """The number of calls of `update` before the next real rollout.

        Causal discovery counts as one. Imagining a rollout is part of the first PPO update on it.
        """
        policy_updates = self.rounds_due * self.learner.updates_per_rollout
        return int(self.discovery_due) + self.model_updates_due + policy_updates + self.learner.updates_due

    def apply_schedules(self, settings: CausalPPOSettings, progress: Progress) -> dict[str, float]:
        """Set the scheduled hyperparameters for this point of the run, and return them for logging."""
        self._horizon = round(value_at(settings.horizon, progress))
        self._explore = value_at(settings.explore, progress)
        self._terminal_penalty_scale = value_at(settings.terminal_penalty_scale, progress)
        scheduled = {
            "horizon": self._horizon,
            "explore": self._explore,
            "terminal_penalty_scale": self._terminal_penalty_scale,
        }
        return self.learner.apply_schedules(settings, progress) | scheduled

    def act(self, view: View) -> np.ndarray:
        """Return an exploring action for each real environment; a uniform one until PPO has been trained."""
        settings, rng, num_envs = self._settings, self.rng, len(view.obs)
        # Each environment draws a rate of random actions, which the explorer uses if an episode begins there.
        epsilon = self._explore * rng.random(num_envs)
        epsilon[rng.random(num_envs) >= settings.exploring_share] = 0
        if not self.imagined_steps:
            return random_actions(self._env_spaces.actions, view.legal, rng)
        return self.explorer.act(self.learner.act(view), view, epsilon, rng)

    def observe(self, rollout: Experience) -> None:
        """Store a real rollout [time, num_envs], and plan the updates that follow it."""
        settings = self._settings
        self.replay.add(rollout)
        self._real_transitions = None
        self.saw_masks = self.saw_masks or not rollout.legal.all()
        if self.replay.added < settings.learning_starts:
            return
        has_grown = self.replay.added >= settings.rediscover_growth * self.discovered_at
        # An output that had been constant was given no parents, which is wrong once it has changed.
        has_changed = self.constant_outputs & ~is_constant(self.real_transitions()[0].outputs)
        had_too_little_data = self.discovered_at < self._discoverer.min_rows
        self.discovery_due = bool(has_grown or has_changed.any() or had_too_little_data)
        self.model_updates_planned = (
            settings.model_updates_after_discovery if self.discovery_due else settings.model_updates
        )
        self.model_updates_due, self.rounds_due = self.model_updates_planned, settings.rounds

    def update(self, *, report: bool) -> UpdateReport | None:
        """Do the next piece of work that is due: discovery, a step on the model, or a step of PPO."""
        if self.discovery_due:
            self._discover_graph()
        elif self.model_updates_due:
            self._update_model()
        else:
            if not self.learner.updates_due:
                self._imagine_rollout()
            ppo_report = self.learner.update(report=report)
            return None if ppo_report is None else self._with_model_metrics(ppo_report)
        return None

    def real_transitions(self) -> tuple[Transitions, Transitions]:
        """Return the real transitions that the model is trained on, and those that are held out."""
        if self._real_transitions is None:
            transitions = self._variables.make_transitions(
                self.replay.transitions(), num_envs=self._settings.num_envs
            )
            training, held_out = transitions.split(HELD_OUT_FRACTION)
            self._real_transitions = (training if len(training.block) else transitions), held_out
        return self._real_transitions

    def _discover_graph(self) -> None:
        self._variables.check_declared_rules(self.replay.transitions())
        data = self.real_transitions()[0]
        self.evidence = self._discoverer.discover(data, self.rng)
        self.constant_outputs = is_constant(data.outputs)
        self.discovery_due, self.discovered_at = False, self.replay.added

    def _update_model(self) -> None:
        data, step = self.real_transitions()[0], self.model_updates_planned - self.model_updates_due
        if step == 0:
            self.model.set_graph_and_scales(data, self.evidence, self._variables.terminal_flags(data))
        self.model_trainer.update(data, self.rng, step=step, total_steps=self.model_updates_planned)
        if self.saw_masks:
            real = self.replay.transitions()
            rows = self.rng.integers(len(real.obs), size=self._settings.model_batch_size)
            self.mask_model.update(self._variables.obs_to_state(real.obs[rows]), real.legal[rows])
        self.model_updates_due -= 1

    def _imagine_rollout(self) -> None:
        """Collect one rollout in the world model, starting from real states, and give it to PPO."""
        settings, real = self._settings, self.replay.transitions()
        rows = self.rng.integers(len(real.obs), size=4 * settings.imagined_envs)
        env = ImaginedEnv(
            self.model,
            self._variables,
            self._env_spaces,
            starts=View(real.obs[rows], real.legal[rows]),
            masks=self.mask_model if self.saw_masks else None,
            num_envs=settings.imagined_envs,
            horizon=self._horizon,
            noise=settings.imagined_noise,
        )
        length, seed = settings.imagined_steps, int(self.rng.integers(SEED_LIMIT))
        rollout = collect_rollout(env, self._env_spaces, self.learner, length=length, first_seed=seed)
        self.imagined_reward = float(rollout.reward.mean())
        rollout.reward[rollout.terminated & (rollout.reward < 0)] *= self._terminal_penalty_scale
        self.learner.observe(rollout)
        self.rounds_due -= 1
        self.imagined_steps += rollout.first.size

    def _with_model_metrics(self, report: UpdateReport) -> UpdateReport:
        scalars = {
            "imagined_steps": self.imagined_steps,
            "imagined_reward": self.imagined_reward,
            "real_reward": float(self.replay.transitions().reward.mean()),
            "edges": int(self.model.edges.sum()),
        }
        held_out = self.real_transitions()[1]
        errors = held_out_errors(self.model, held_out) if len(held_out.block) else {}
        scalars |= {f"model_error/{name}": row["error"] for name, row in errors.items()}
        scalars |= {f"model_log_likelihood/{name}": row["log_likelihood"] for name, row in errors.items()}
        return UpdateReport(report.scalars | scalars, report.details, report.histograms)
