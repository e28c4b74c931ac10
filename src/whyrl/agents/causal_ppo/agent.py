"""PPO inside a causal world model (Yu, Ruan and Xing 2023). The policy never learns from a real step.

After each real stretch it finds the graph if that is due, fits the model, and then learns from several
imagined stretches. docs/causal.md lists the deviations.
"""

import numpy as np

from whyrl.agents.causal_ppo.settings import CausalPPOSettings
from whyrl.agents.ppo.agent import PPO
from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.causal.discovery.discoverer import Discoverer, is_constant
from whyrl.causal.factorisation import Factorisation
from whyrl.causal.transitions import Transitions
from whyrl.causal.world_model.diagnostics import held_out_errors
from whyrl.causal.world_model.ensemble import WorldModel, WorldModelTrainer
from whyrl.core.records import Experience, UpdateReport, View
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import SEED_LIMIT, derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import random_actions
from whyrl.core.state import stateful
from whyrl.data.replay.buffer import ReplayBuffer
from whyrl.rollout.collector import Collector
from whyrl.rollout.exploration import RandomExplorer
from whyrl.rollout.imagined_env import ActionMaskModel, ImaginedEnv

HELD_OUT = 0.05


@stateful(
    "rng",
    "replay",
    "evidence",
    "constant",
    "model",
    "fitter",
    "masks",
    "learner",
    "explorer",
    "saw_masks",
    "graph_due",
    "discovered_at",
    "fits_planned",
    "fits_due",
    "rounds_due",
    "imagined_steps",
    "imagined_reward",
)
class CausalPPO:
    def __init__(self, env_spaces: Spaces, settings: CausalPPOSettings, variables: Factorisation) -> None:
        self._env_spaces, self._settings, self._variables = env_spaces, settings, variables
        self._discoverer = Discoverer(variables.schema, settings)
        self._tables: tuple[Transitions, Transitions] | None = None
        self.rng = np.random.default_rng(derive_seed(settings.seed, "world model"))
        self.replay = ReplayBuffer(
            env_spaces, capacity=settings.buffer_size, num_envs=settings.num_envs, alpha=None
        )
        self.evidence = self._discoverer.prior_evidence()
        self.constant = np.zeros(len(variables.schema.outputs), bool)  # in the data of that evidence
        self.model = WorldModel(variables.schema, settings, self.rng, gpu=settings.gpu)
        self.model.edges[:] = self.evidence.possible
        self.fitter = WorldModelTrainer(self.model)
        self.masks = ActionMaskModel(self.model, env_spaces.actions, self.rng)
        self.learner = PPO(env_spaces, settings.imagined())
        self.explorer = RandomExplorer(
            env_spaces.actions, settings.num_envs, max_repeat=settings.exploration_repeat
        )
        self.saw_masks = self.graph_due = False
        self.discovered_at = self.fits_planned = self.fits_due = self.rounds_due = self.imagined_steps = 0
        self.imagined_reward = 0.0

    @property
    def policy(self) -> PPOPolicy:
        assert isinstance(self.learner.policy, PPOPolicy)
        return self.learner.policy

    @property
    def updates_due(self) -> int:
        """Finding the graph counts as one, and imagining a stretch as part of the first that it teaches."""
        planned = self.rounds_due * self.learner.updates_per_rollout
        return self.graph_due + self.fits_due + planned + self.learner.updates_due

    def apply_schedules(self, settings: CausalPPOSettings, progress: Progress) -> dict[str, float]:
        self._horizon = round(value_at(settings.horizon, progress))
        self._explore = value_at(settings.explore, progress)
        self._caution = value_at(settings.terminal_penalty_scale, progress)
        in_force = {
            "horizon": self._horizon,
            "explore": self._explore,
            "terminal_penalty_scale": self._caution,
        }
        return self.learner.apply_schedules(settings, progress) | in_force

    def act(self, view: View) -> np.ndarray:
        settings, rng, num_envs = self._settings, self.rng, len(view.obs)
        offered = self._explore * rng.random(num_envs) * (rng.random(num_envs) < settings.exploring_share)
        if not self.imagined_steps:
            return random_actions(self._env_spaces.actions, view.legal, rng)
        return self.explorer.act(self.learner.act(view), view, offered, rng)

    def observe(self, stretch: Experience) -> None:
        settings = self._settings
        self.replay.add(stretch)
        self._tables, self.saw_masks = None, self.saw_masks or not stretch.legal.all()
        if self.replay.added < settings.learning_starts:
            return
        grown = self.replay.added >= settings.rediscover_growth * self.discovered_at
        # What had never moved was given no parents, which will not do once it has.
        surprised = (self.constant & ~is_constant(self.real_transitions()[0].outputs)).any()
        self.graph_due = bool(grown or surprised or self.discovered_at < self._discoverer.min_rows)
        self.fits_planned = (
            settings.model_updates_after_discovery if self.graph_due else settings.model_updates
        )
        self.fits_due, self.rounds_due = self.fits_planned, settings.rounds

    def update(self, *, report: bool) -> UpdateReport | None:
        if self.graph_due:
            self._discover()
        elif self.fits_due:
            self._fit()
        else:
            if not self.learner.updates_due:
                self._imagine()
            learned = self.learner.update(report=report)
            return learned and self._with_model_measures(learned)
        return None

    def real_transitions(self) -> tuple[Transitions, Transitions]:
        """Those that the model learns from, and those that it never does."""
        if self._tables is None:
            every = self._variables.make_transitions(
                self.replay.transitions(), num_envs=self._settings.num_envs
            )
            learned, held_out = every.split(HELD_OUT)
            self._tables = learned if len(learned.block) else every, held_out
        return self._tables

    def _discover(self) -> None:
        self._variables.check_declared_rules(self.replay.transitions())
        data = self.real_transitions()[0]
        self.evidence, self.constant = self._discoverer.discover(data, self.rng), is_constant(data.outputs)
        self.graph_due, self.discovered_at = False, self.replay.added

    def _fit(self) -> None:
        data, done = self.real_transitions()[0], self.fits_planned - self.fits_due
        if done == 0:
            self.model.set_graph_and_scales(data, self.evidence, self._variables.terminal_flags(data))
        self.fitter.update(data, self.rng, step=done, total_steps=self.fits_planned)
        if self.saw_masks:
            real = self.replay.transitions()
            rows = self.rng.integers(len(real.obs), size=self._settings.model_batch_size)
            self.masks.update(self._variables.obs_to_state(real.obs[rows]), real.legal[rows])
        self.fits_due -= 1

    def _imagine(self) -> None:
        settings, real = self._settings, self.replay.transitions()
        rows = self.rng.integers(len(real.obs), size=4 * settings.imagined_envs)
        world = ImaginedEnv(
            self.model,
            self._variables,
            self._env_spaces,
            starts=View(real.obs[rows], real.legal[rows]),
            masks=self.masks if self.saw_masks else None,
            num_envs=settings.imagined_envs,
            horizon=self._horizon,
            noise=settings.imagined_noise,
        )
        collector, stretch = Collector(world, self._env_spaces, length=settings.imagined_steps), None
        collector.begin_episodes(world.reset(int(self.rng.integers(SEED_LIMIT))))
        while stretch is None:
            stretch = collector.step(self.learner.act)
        self.imagined_reward = float(stretch.reward.mean())
        stretch.reward[stretch.terminated & (stretch.reward < 0)] *= self._caution
        self.learner.observe(stretch)
        self.rounds_due -= 1
        self.imagined_steps += collector.steps

    def _with_model_measures(self, report: UpdateReport) -> UpdateReport:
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
