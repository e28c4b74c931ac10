"""`whyrl.evaluate`, which scores any player on seeded episodes."""

import contextlib
import os
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from whyrl.catalog.environments import score_caveat
from whyrl.config import user_code
from whyrl.config.env_settings import EnvSettings
from whyrl.config.types import parse_int
from whyrl.core.errors import InputError, notice
from whyrl.envs.inspection.fingerprint import same_behaviour
from whyrl.evaluation.baselines import Baselines
from whyrl.evaluation.episode_limit import cut_off_notice
from whyrl.evaluation.remarks import keeps_limit, remarks_on
from whyrl.evaluation.scorer import EvalRequest
from whyrl.evaluation.setup import EvalSetup
from whyrl.evaluation.tasks import SCORING
from whyrl.rollout.measures import require_measurable
from whyrl.runs.files import require_writable
from whyrl.runs.players import LoadedPlayer, PlayerLike, limit_threads_for, load_player, log_to_use
from whyrl.runs.trained_agent import TrainedAgent, run_folder_of, saved_policy_of
from whyrl.viz.video import require_video_format

if TYPE_CHECKING:
    from whyrl.evaluation.offline.result import LogEvaluation

_MAX_EPISODES = 10**6


@dataclass(frozen=True)
class Evaluation:
    """The result of `whyrl.evaluate`.

    Attributes:
        env: The environment's name.
        returns: The return of each episode, in the order of their seeds.
        lengths: The number of steps in each episode.
        opponent: The other player, in a two-player game.
        caveat: The conditions to quote with these scores, such as that they come from a simulator.
        population: In rps, `population_return`, `exploitability`, `aggregate`, and the returns against each
            of the `bots`.
        interval: The 95% confidence interval of the mean return. None with under 30 independent scores.
        independent: The number of independent scores. Identical Atari games count once, and so does a pair
            of games that share an opening.
        cut_episodes: The number of episodes that had not ended when whyrl cut them off.
        terminated_rate: For a single agent, the fraction of the episodes that terminated. The others reached
            a time limit.
        success_rate: The fraction of the episodes that were a success. None if success is not defined.
        mean_cost: The mean cost of an episode, for an agent that was trained with `limit_cost`.
        keeps_limit: Whether that cost is at most 10% over the budget.
        baselines: Those of `Run`, if the player is from a run and plays that run's own task.
        remarks: Sentences on whether the task was done, such as that the policy is no better than a constant.
    """

    env: str
    returns: list[float]
    lengths: list[int]
    opponent: str | None = None
    caveat: str = ""
    population: dict[str, Any] | None = None
    interval: tuple[float, float] | None = None
    independent: int | None = None
    cut_episodes: int = 0
    terminated_rate: float | None = None
    success_rate: float | None = None
    mean_cost: float | None = None
    keeps_limit: bool | None = None
    baselines: dict[str, Any] | None = None
    remarks: tuple[str, ...] = ()

    @property
    def mean_length(self) -> float:
        """The mean of the lengths."""
        return statistics.fmean(self.lengths)

    @property
    def mean_return(self) -> float:
        """The mean of the returns."""
        return statistics.fmean(self.returns)

    @property
    def standard_error(self) -> float | None:
        """The standard error of the mean return, or None with only one independent score."""
        count = self.independent or len(self.returns)
        return statistics.stdev(self.returns) / count**0.5 if count > 1 else None


@overload
def evaluate(player: PlayerLike, env: object = None, *, data: None = None, **options: Any) -> Evaluation: ...


@overload
def evaluate(player: PlayerLike, env: object = None, *, data: Any, **options: Any) -> "LogEvaluation": ...


@user_code.temporary_import_paths()  # type: ignore[misc]
def evaluate(
    player: PlayerLike,
    env: object = None,
    *,
    env_args: Mapping[str, Any] | None = None,
    opponent: PlayerLike | None = None,
    simulations: int | None = None,
    refresh: int | None = None,
    episodes: int = 100,
    seed: int = 0,
    max_episode_steps: int | None = None,
    success: str | None = None,
    video: str | os.PathLike[str] | None = None,
    data: Any = None,
    settings: Mapping[str, Any] | None = None,
    allow_import: bool = False,
) -> "Evaluation | LogEvaluation":
    """Play episodes without exploration, and return their returns and lengths. Or judge from a log.

    Args:
        player: A run folder, a policy file, a loaded agent, a name such as "random" or "mcts:100", or a
            function from an observation to an action (the function itself, or "file.py:function").
        env: The environment. For an agent, the default is the one that it was trained on.
        env_args: Arguments of the environment's constructor.
        opponent: The other player. A turn-based game is played in pairs of games that share an opening, by
            default against "random". In rps, the default is each of the bots in turn.
        simulations: The number of simulations for each move of an agent that searches.
        refresh: Shows a MuZero agent a real observation only once in this many steps.
        episodes: The number of episodes or games. In rps, the number of matches against each opponent.
        seed: Seeds the episodes. With the same seed, every player gets the same ones.
        max_episode_steps: Truncates episodes after this many steps.
        success: What counts as success at the last step of an episode, as "NAME > VALUE". The default is
            what an agent was trained with, or else `info["is_success"]`, if there is one.
        video: A .gif or .mp4 file to record the first episode in.
        data: A log to estimate the return from, in place of playing: a file, a folder or a DataFrame. A
            function then takes a dict of the state columns or, if `env` is given, its observations.
        settings: With `data`: the roles of its columns, such as `actions` and `cost`, and `gamma`.
        allow_import: Whether to import the code that an agent's policy file names.
    """
    episodes = parse_int(episodes, name="episodes", maximum=_MAX_EPISODES)
    video_path = None if video is None else Path(video)
    if video_path:
        require_video_format(video_path)
        require_writable(video_path, is_folder=False)
    player = load_player(player, simulations=simulations, refresh=refresh, allow_import=allow_import)
    optional = {"success": success, "max_episode_steps": max_episode_steps}
    if (data := log_to_use(player, env, data)) is not None:
        for name, value in ({"opponent": opponent, "video": video} | optional).items():
            if value is not None:
                raise InputError(f"{name} is for playing episodes, so it does not go with a log.")
        return _estimate(player, data, {"seed": seed, **(settings or {})}, env, env_args, allow_import)
    if settings:
        raise InputError(f"{next(iter(settings))} describes a log, so it needs --data.")
    overrides = {"seed": seed} | {key: value for key, value in optional.items() if value is not None}
    eval_setup = EvalSetup(player, env, env_args or {}, overrides, allow_import=allow_import)
    _warn_if_env_changed(eval_setup)
    env_settings, env_factory = eval_setup.settings, eval_setup.env_factory
    scoring = SCORING[env_factory.task.kind]

    if opponent is None:
        opponent = scoring.default_opponent
    opponent_name = loaded_opponent = None
    if opponent is not None:
        opponent_name = getattr(opponent, "__name__", str(opponent))
        shares_simulations = env_factory.game is not None and not isinstance(opponent, TrainedAgent)
        loaded_opponent = load_player(
            opponent, simulations=simulations if shares_simulations else None, allow_import=allow_import
        )

    with contextlib.closing(env_factory), limit_threads_for(player, loaded_opponent):
        if success is not None:
            require_measurable(env_factory, eval_setup.env_spaces, env_settings)
        sample, population = scoring.evaluate(eval_setup, EvalRequest(episodes, loaded_opponent, video_path))
    if sample.cut_episodes and not env_factory.traits.truncates_by_protocol:
        notice(cut_off_notice(sample.cut_episodes, len(sample.returns)))
    summary, baselines = sample.summary, baselines_of_run(eval_setup)
    return Evaluation(
        env=env_settings.env,
        returns=sample.returns,
        lengths=sample.lengths,
        opponent=opponent_name,
        caveat=score_caveat(env_settings.env, env_settings.env_args),
        population=population,
        interval=sample.interval,
        independent=len(sample.independent),
        cut_episodes=sample.cut_episodes,
        terminated_rate=summary.terminated_rate,
        success_rate=summary.success_rate,
        mean_cost=summary.mean_cost,
        keeps_limit=keeps_limit(summary, env_settings.cost_limit),
        baselines=baselines.to_json() if baselines.random else None,
        remarks=tuple(remarks_on(summary, baselines, env_settings.cost_limit)),
    )


def _estimate(
    player: LoadedPlayer,
    data: object,
    settings: Mapping[str, Any],
    env: object,
    env_args: Mapping[str, Any] | None,
    allow_import: bool,
) -> "LogEvaluation":
    from whyrl.evaluation.offline.api import open_log_for  # pandas and PyTorch are slow to import
    from whyrl.nets.threads import training_threads

    with training_threads(1):
        evaluator, window_player = open_log_for(
            player, data, settings, env, env_args, allow_import=allow_import
        )
        return evaluator.evaluate(window_player)


def baselines_of_run(eval_setup: EvalSetup) -> Baselines:
    """Return the baselines that the player's run has measured, if they hold for this evaluation."""
    agent, folder, settings = eval_setup.player, run_folder_of(eval_setup.player), eval_setup.settings
    if not isinstance(agent, TrainedAgent) or folder is None:
        return Baselines()
    record = folder.read_record()
    is_same_task = (
        _env_identity(agent.settings) == _env_identity(settings)
        and agent.settings.success == settings.success
    )
    if is_same_task and same_behaviour(record.get("fingerprint"), eval_setup.fingerprint):
        return Baselines.from_record(record)
    return Baselines()


def _warn_if_env_changed(eval_setup: EvalSetup) -> None:
    """Warn if the player is a run's best policy, and the run's environment has been edited since."""
    agent, folder = eval_setup.player, run_folder_of(eval_setup.player)
    if not isinstance(agent, TrainedAgent) or folder is None:
        return
    is_best = saved_policy_of(agent).path == folder.best_policy
    if not is_best or _env_identity(agent.settings) != _env_identity(eval_setup.settings):
        return
    if same_behaviour(folder.read_record().get("fingerprint"), eval_setup.fingerprint) is False:
        notice(
            "The environment has changed since this policy was chosen as the run's best. "
            f"To choose again: whyrl resume {folder}"
        )


def _env_identity(settings: EnvSettings) -> tuple[object, ...]:
    return settings.env, settings.env_args, settings.max_episode_steps
