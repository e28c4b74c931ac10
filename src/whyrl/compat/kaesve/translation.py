"""Translates a ModelConfig into whyrl's settings, with a reason for each ignored key."""

import math
from itertools import pairwise

from whyrl.compat.kaesve.model_config import ModelConfig, TemperatureSchedule
from whyrl.compat.tables import KeyTracker
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.task import TaskKind
from whyrl.envs.factory import EnvFactory
from whyrl.envs.inspection.probe import probe_env

_MAX_ASSUMED_EPISODE_STEPS = 200  # in converting episodes to steps
_DEFAULT_EPISODES, _DEFAULT_UPDATES = 20, 40  # per iteration, for a file that gives only one of the two
_NEVER = 10**12  # steps
_CONVOLUTION_KEYS = ("num_channels", "num_towers", "num_convs", "residual_left", "residual_right")

_RENAMED = {
    "dirichlet_alpha": "dirichlet_alpha",
    "exploration_fraction": "dirichlet_fraction",
    "prioritize": "prioritized",
    "prioritize_alpha": "priority_alpha",
    "prioritize_beta": "priority_beta",
    "c1": "c1",
    "c2": "c2",
    "gamma": "gamma",
    "lr_init": "learning_rate",
    "l2": "weight_decay",
    "batch_size": "batch_size",
}


class Translation:
    """A ModelConfig translated for one environment. The result is in `settings` and `tracker`.

    An iteration of kaesve/muzero plays some episodes and then takes some gradient steps. whyrl interleaves as
    many steps and updates, and `iteration_steps` is the length of an iteration in environment steps.
    """

    def __init__(self, config: ModelConfig, env_factory: EnvFactory) -> None:
        self._architecture = config.architecture
        self._env_factory = env_factory
        self._is_muzero = config.algorithm == "muzero"
        self._is_two_player = env_factory.task.kind is TaskKind.TURN_BASED_GAME
        tables = config.args, config.net_args, config.net_args.optimizer
        self.tracker = KeyTracker(
            {key: value for table in tables for key, value in table if value is not None}
        )
        self.settings = self.tracker.settings
        self._pending = self.tracker.pending

        self.settings |= {"algorithm": config.algorithm, "search": "puct", "play_search": "puct"}
        # The optimiser's keys are among the pending ones, and commands.py handles the other three.
        self.tracker.discard("optimizer", "checkpoint", "load_model", "load_folder_file")
        self.tracker.rename(_RENAMED)
        self._translate_iterations(self._translate_time_limit())
        self._translate_pitting()
        self._translate_search()
        self._translate_network()
        self._translate_learning()

    def _translate_time_limit(self) -> float:
        """Translate the limits on an episode's length, and return the one in force, which may be infinite."""
        env_limit = self._env_factory.max_episode_steps or math.inf
        limit = min(env_limit, self._pending.pop("max_episode_moves", math.inf))
        if limit < env_limit:
            self.settings["max_episode_steps"] = limit
        if min(env_limit, self._pending.get("max_trial_moves", limit)) == limit:
            self.tracker.discard("max_trial_moves")
        self.tracker.ignore("evaluation has the time limit that training has", "max_trial_moves")
        return limit

    def _translate_iterations(self, time_limit: float) -> None:
        pending = self._pending
        sets_iteration = "num_episodes" in pending or "num_gradient_steps" in pending
        episodes = pending.pop("num_episodes", _DEFAULT_EPISODES)
        self._iteration_updates = updates = pending.pop("num_gradient_steps", _DEFAULT_UPDATES)
        buffer_limit = pending.pop("max_buffer_size", math.inf) / episodes
        # A board game's time limit allows for a pass between any two moves, so a game is about half as long.
        typical_limit = time_limit / self._env_factory.num_players
        episode_steps = max(1, int(min(typical_limit, buffer_limit, _MAX_ASSUMED_EPISODE_STEPS)))
        self.iteration_steps = episodes * episode_steps
        if sets_iteration:
            num_rollouts = math.gcd(episode_steps, updates)
            self.settings["num_envs"] = episodes
            self.settings["rollout_steps"] = episode_steps // num_rollouts
            self.settings["updates_per_rollout"] = updates // num_rollouts
        for key, setting in (("num_selfplay_iterations", "steps"), ("selfplay_buffer_window", "buffer_size")):
            if key in pending:
                self.settings[setting] = pending.pop(key) * self.iteration_steps

    def _translate_pitting(self) -> None:
        """Translate pitting, which evaluates the network after each iteration, and may reject its update."""
        pitting, trials = self._pending.pop("pitting", None), self._pending.pop("pitting_trials", None)
        games = trials * self._env_factory.num_players if trials else None
        if pitting is not None:
            self.settings["eval_every"] = self.iteration_steps if pitting else _NEVER
        if games:
            self.settings["eval_episodes"] = games
        if pitting is False:
            self.tracker.ignore("pitting is off", "pit_acceptance_ratio", unless=0)
        elif self._is_muzero:
            self.tracker.ignore(
                "MuZero always goes on with its newest weights", "pit_acceptance_ratio", unless=0
            )
        elif ratio := self._pending.pop("pit_acceptance_ratio", 0):
            self.settings |= {"gate_every": self._iteration_updates, "gate_threshold": ratio}
            if games:
                self.settings["gate_games"] = max(2, games)

    def _translate_search(self) -> None:
        pending = self._pending
        if "num_MCTS_sims" in pending:  # kaesve/muzero counts the expansion of the root as a simulation.
            simulations = max(1, pending.pop("num_MCTS_sims") - 1)
            self.settings |= {"simulations": simulations, "play_simulations": simulations}
        has_reward_range = pending.get("minimum_reward", math.inf) < pending.get("maximum_reward", -math.inf)
        if self._is_two_player and has_reward_range:
            self.settings["min_value_range"] = pending.pop("maximum_reward") - pending.pop("minimum_reward")
        self.tracker.ignore("values are scaled by the returns seen", "minimum_reward", "maximum_reward")
        if schedule := pending.pop("temperature_schedule", None):
            self._translate_temperature(schedule)

    def _translate_temperature(self, schedule: TemperatureSchedule) -> None:
        points = sorted(schedule.schedule_points, key=lambda point: point[0])
        if len({value for _, value in points}) == 1:
            self.settings["temperature"] = points[0][1]
        elif schedule.by_weight_update:
            if schedule.method == "stepwise":  # A value holds up to its update, where the next takes over.
                jumps = [
                    ((update, value), (update, following))
                    for (update, value), (_, following) in pairwise(points)
                ]
                points = [point for jump in jumps for point in jump]
            steps_per_update = self.iteration_steps / self._iteration_updates
            # No point is put at step 1, since whyrl takes a schedule that ends there for a mistyped 100%.
            self.settings["temperature"] = [
                [max(2, round(update * steps_per_update)) if update else 0, value] for update, value in points
            ]
        else:  # The points count moves within an episode.
            positive = [(move, value) for move, value in points if value > 0]
            self.settings["temperature"] = positive[0][1]
            if points[-1][1] == 0:
                self.settings["num_sampling_moves"] = positive[-1][0] + 1
            if schedule.method == "linear" or points[0][1] == 0 or len({value for _, value in positive}) > 1:
                reason = (
                    "whyrl has one temperature in an episode and then plays greedily, which approximates it"
                )
                self.tracker.without_effect[reason].append("temperature_schedule")

    def _translate_network(self) -> None:
        tracker, architecture = self.tracker, self._architecture
        space = probe_env(self._env_factory, time_steps=False).observation_space
        is_board = self._is_two_player and len(space.shape) == 3 and architecture is not None
        is_convolutional = architecture != "gym" and (is_board or bool(ObservationLayout(space).images))
        if not is_convolutional:
            if architecture:
                self.settings["network"] = "mlp"
            if architecture not in (None, "gym"):
                reason = "this game is observed as a vector, so the network is an MLP"
                tracker.without_effect[reason].append("architecture")
            self._translate_mlp()
        else:
            if architecture:
                self.settings["network"] = "residual" if is_board else "auto"
            if is_board or self._is_muzero:
                self._translate_residual_network()
            else:
                reason = "AlphaZero's network for pixels is set by convolutions and image_features"
                tracker.ignore(reason, *_CONVOLUTION_KEYS, "num_dense", "size_dense", "activation")
        if self._is_muzero and not self._is_two_player:
            tracker.rename({"observation_length": "frame_stack"})
        tracker.ignore("the position is fully observed", "observation_length", unless=1)
        tracker.ignore("the networks have no dropout", "dropout", unless=0)
        tracker.ignore("--gpu chooses the device", "cuda", unless=False)

    def _translate_mlp(self) -> None:
        tracker, pending = self.tracker, self._pending
        tracker.ignore("an MLP has no convolutions", *_CONVOLUTION_KEYS)
        if "num_dense" in pending or "size_dense" in pending:
            self.settings["hidden"] = [pending.pop("size_dense", 64)] * pending.pop("num_dense", 2)
        if pending.get("activation") in ("relu", "tanh"):
            tracker.rename({"activation": "activation"})
        tracker.ignore("the choices are relu and tanh, and relu is used", "activation")

    def _translate_residual_network(self) -> None:
        tracker = self.tracker
        tracker.rename({"num_channels": "channels", "num_towers": "blocks"})
        reason = "the residual network has one first convolution, two in each block, ReLU and a fixed head"
        fixed_values = {"num_convs": 1, "residual_left": 2, "residual_right": 0, "activation": "relu"}
        for key, value in fixed_values.items():
            tracker.ignore(reason, key, unless=value)
        tracker.ignore(reason, "num_dense", "size_dense")
        if self._is_muzero:
            tracker.ignore("a board's latent state has num_channels planes", "latent_depth")

    def _translate_learning(self) -> None:
        tracker, settings = self.tracker, self.settings
        if not self._is_two_player:
            tracker.rename({"n_steps": "n_step"})
        tracker.ignore("a game's value is learned from its result", "n_steps")
        tracker.ignore("the optimiser is AdamW", "method", unless="adam")
        tracker.ignore("the optimiser is AdamW", "momentum", unless=0.9)
        if self._is_muzero:
            tracker.rename({"K": "unroll_steps", "latent_depth": "latent_size"})
            tracker.rename({"support_size": "support_size", "latent_decoder": "decoder"})
            if "dynamics_penalty" in self._pending:
                weight = self._pending.pop("dynamics_penalty")
                if settings.setdefault("decoder", False):  # Its loss then replaces the consistency loss.
                    settings |= {"decoder_weight": weight, "consistency_weight": 0.0}
                else:
                    settings |= {"decoder_weight": 0.0, "consistency_weight": weight}
        tracker.ignore("AlphaZero's value is a scalar", "support_size", unless=0)
        tracker.ignore(
            "AlphaZero has no learned model", "K", "latent_depth", "latent_decoder", "dynamics_penalty"
        )
