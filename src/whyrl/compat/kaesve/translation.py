"""A ModelConfig as our settings, with the reason for each key that has no effect."""

import math
from itertools import pairwise

from whyrl.compat.kaesve.model_config import ModelConfig, TemperatureSchedule
from whyrl.compat.tables import KeyTracker
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.envs.factory import EnvFactory
from whyrl.envs.vector.vectorization import probe_env

_NOMINAL_EPISODE_STEPS = 200
_USUAL_EPISODES, _USUAL_UPDATES = 20, 40  # in a loop, for a file that says only some of what a loop is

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
    def __init__(self, config: ModelConfig, env_factory: EnvFactory) -> None:
        self._config, self._env_factory, self._is_muzero = config, env_factory, config.algorithm == "muzero"
        tables = config.args, config.net_args, config.net_args.optimizer
        self.tracker = KeyTracker(
            {key: value for table in tables for key, value in table if value is not None}
        )
        self._left, self.settings, self._ignore = (
            self.tracker.pending,
            self.tracker.settings,
            self.tracker.ignore,
        )
        self.settings |= {"algorithm": config.algorithm, "search": "puct", "play_search": "puct"}
        for key in ("optimizer", "checkpoint", "load_model", "load_folder_file"):  # See commands.py.
            self._left.pop(key, None)
        self.tracker.rename(_RENAMED)
        self._loops()
        self._search()
        self._network()
        self._learning()

    def _rename(self, **names: str) -> None:
        self.tracker.rename(names)

    def _loops(self) -> None:
        """Their loop plays episodes, then learns. Ours has as many steps and updates, interleaved."""
        left, settings, env_factory = self._left, self.settings, self._env_factory
        limit = min(env_factory.max_episode_steps or math.inf, left.pop("max_episode_moves", math.inf))
        if limit < (env_factory.max_episode_steps or math.inf):
            settings["max_episode_steps"] = limit
        if (
            left.get("max_trial_moves", limit) == limit
            or limit == env_factory.max_episode_steps <= left["max_trial_moves"]
        ):
            left.pop("max_trial_moves", None)
        self._ignore("evaluation has the time limit that training has", "max_trial_moves")

        paced = "num_episodes" in left or "num_gradient_steps" in left
        episodes, updates = (
            left.pop("num_episodes", _USUAL_EPISODES),
            left.pop("num_gradient_steps", _USUAL_UPDATES),
        )
        room = left.pop("max_buffer_size", math.inf) / episodes
        # A board's limit allows for a pass between any two moves.
        length = max(1, int(min(limit / env_factory.num_players, room, _NOMINAL_EPISODE_STEPS)))
        loop, parts = episodes * length, math.gcd(length, updates)
        self.loop_steps, self._steps_per_update = loop, loop / updates
        if paced:
            settings |= {
                "num_envs": episodes,
                "rollout_steps": length // parts,
                "updates_per_rollout": updates // parts,
            }
        for theirs, ours in (("num_selfplay_iterations", "steps"), ("selfplay_buffer_window", "buffer_size")):
            if theirs in left:
                settings[ours] = left.pop(theirs) * loop

        pitting, trials = left.pop("pitting", None), left.pop("pitting_trials", None)
        if pitting is not None:
            settings["eval_every"] = loop if pitting else 10**12
        if trials:
            settings["eval_episodes"] = trials * env_factory.num_players
        if pitting is False:
            self._ignore("pitting is off", "pit_acceptance_ratio", unless=0)
        elif self._is_muzero:
            self._ignore("MuZero always goes on with its newest weights", "pit_acceptance_ratio", unless=0)
        elif ratio := left.pop("pit_acceptance_ratio", 0):
            settings |= {"gate_every": updates, "gate_threshold": ratio}
            settings |= {"gate_games": max(2, trials * env_factory.num_players)} if trials else {}

    def _search(self) -> None:
        left, settings = self._left, self.settings
        if "num_MCTS_sims" in left:  # They count the root.
            settings["simulations"] = settings["play_simulations"] = max(1, left.pop("num_MCTS_sims") - 1)
        if self._env_factory.num_players == 2 and left.get("minimum_reward", math.inf) < left.get(
            "maximum_reward", -math.inf
        ):
            settings["min_value_range"] = left.pop("maximum_reward") - left.pop("minimum_reward")
        self._ignore("values are scaled by the returns seen", "minimum_reward", "maximum_reward")
        if schedule := left.pop("temperature_schedule", None):
            self._temperature(schedule)

    def _temperature(self, schedule: TemperatureSchedule) -> None:
        points = sorted(schedule.schedule_points, key=lambda point: point[0])
        if len({value for _, value in points}) == 1:
            self.settings["temperature"] = points[0][1]
        elif schedule.by_weight_update:
            if schedule.method == "stepwise":  # A value holds up to its step, and there the next takes over.
                points = [
                    point for (at, old), (_, new) in pairwise(points) for point in ((at, old), (at, new))
                ]
            # The last point is at step 2 or later, since a schedule that ends at 1 is taken for a slip.
            steps = [max(2 * bool(at), round(at * self._steps_per_update)) for at, _ in points]
            self.settings["temperature"] = [
                [step, value] for step, (_, value) in zip(steps, points, strict=True)
            ]
        else:
            warm = [(at, value) for at, value in points if value > 0]
            self.settings["temperature"] = warm[0][1]
            if points[-1][1] == 0:
                self.settings["num_sampling_moves"] = warm[-1][0] + 1
            if schedule.method == "linear" or points[0][1] == 0 or len({value for _, value in warm}) > 1:
                reason = (
                    "within an episode there is one temperature and then none, so this is only approached"
                )
                self.tracker.without_effect[reason].append("temperature_schedule")

    def _network(self) -> None:
        left, settings, architecture = self._left, self.settings, self._config.architecture
        space = probe_env(self._env_factory, time_steps=False).observation_space
        is_board = self._env_factory.num_players == 2 and len(space.shape) == 3 and architecture is not None
        is_residual = architecture != "gym" and (is_board or bool(ObservationLayout(space).images))
        if architecture not in (None, "gym") and not is_residual:
            self.tracker.without_effect["this game is observed as a vector, so the network is an MLP"].append(
                "architecture"
            )
        if architecture:
            settings["network"] = "mlp" if not is_residual else "residual" if is_board else "auto"
        if is_residual and not is_board and not self._is_muzero:
            towers = ("num_channels", "num_towers", "num_convs", "residual_left", "residual_right")
            reason = "AlphaZero's network for pixels is set by convolutions and image_features"
            self._ignore(reason, *towers, "num_dense", "size_dense", "activation")
        elif is_residual:
            self._rename(num_channels="channels", num_towers="blocks")
            fixed = "the residual network has one first convolution, two in each block, ReLU and a fixed head"
            for key, usual in {
                "num_convs": 1,
                "residual_left": 2,
                "residual_right": 0,
                "activation": "relu",
            }.items():
                self._ignore(fixed, key, unless=usual)
            self._ignore(fixed, "num_dense", "size_dense")
            if self._is_muzero:
                self._ignore("a board's latent state has num_channels planes", "latent_depth")
        else:
            convolutions = ("num_channels", "num_towers", "num_convs", "residual_left", "residual_right")
            self._ignore("an MLP has no convolutions", *convolutions)
            if "num_dense" in left or "size_dense" in left:
                settings["hidden"] = [left.pop("size_dense", 64)] * left.pop("num_dense", 2)
            if left.get("activation") in ("relu", "tanh"):
                self._rename(activation="activation")
            self._ignore("the choices are relu and tanh, and relu is used", "activation")
        if self._is_muzero and self._env_factory.num_players == 1:
            self._rename(observation_length="frame_stack")
        self._ignore("a position shows all there is", "observation_length", unless=1)
        self._ignore("the networks have none", "dropout", unless=0)
        self._ignore("--gpu chooses the device", "cuda", unless=False)

    def _learning(self) -> None:
        left, settings = self._left, self.settings
        if self._env_factory.num_players == 1:
            self._rename(n_steps="n_step")
        self._ignore("a game's value is learned from its result", "n_steps")
        self._ignore("the optimiser is AdamW", "method", unless="adam")
        self._ignore("the optimiser is AdamW", "momentum", unless=0.9)
        if self._is_muzero:
            self._rename(K="unroll_steps", latent_depth="latent_size", support_size="support_size")
            self._rename(latent_decoder="decoder")
            if "dynamics_penalty" in left:  # Their decoder takes the place of the consistency loss.
                weight, decodes = left.pop("dynamics_penalty"), settings.setdefault("decoder", False)
                settings |= {"decoder_weight": weight * decodes, "consistency_weight": weight * (not decodes)}
        self._ignore("AlphaZero's value is a plain number", "support_size", unless=0)
        self._ignore(
            "AlphaZero has no learned model", "K", "latent_depth", "latent_decoder", "dynamics_penalty"
        )
