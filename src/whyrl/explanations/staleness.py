"""Whether an environment still behaves as it did when something was learned in it."""

from functools import cached_property
from typing import Any

from whyrl.envs.inspection.fingerprint import Fingerprint, same_behaviour
from whyrl.envs.rps.game import RPS
from whyrl.evaluation.setup import EvalSetup
from whyrl.runs.files import reading
from whyrl.runs.trained_agent import TrainedAgent, run_folder_of


class EnvCheck:
    """Compares today's environment with stored fingerprints."""

    def __init__(self, player: Any, eval_setup: EvalSetup) -> None:
        self._player, self._eval_setup = player, eval_setup

    @cached_property
    def fingerprint(self) -> Fingerprint:
        player, eval_setup = self._player, self._eval_setup
        is_own = isinstance(player, TrainedAgent) and player.settings.env == eval_setup.settings.env
        if is_own and player.settings.max_episode_steps != eval_setup.settings.max_episode_steps:
            eval_setup = EvalSetup(
                player, None, eval_setup.settings.env_args, {}
            )  # Another time limit is no edit.
        return eval_setup.fingerprint

    def differs_from(self, old: Fingerprint | None) -> bool:
        """Return whether its seeded steps or its code differ, as far as fingerprints can show."""
        if not old or (same := same_behaviour(old, self.fingerprint)):
            return False
        return same is False or bool(
            same_behaviour(old, old) or same_behaviour(self.fingerprint, self.fingerprint)
        )

    @cached_property
    def stale_values(self) -> str | None:
        """Return a warning if the agent learned its values in an environment that differs from this one."""
        run = run_folder_of(self._player)
        if (
            run is None or self._eval_setup.env_factory.name == RPS
        ):  # That is judged against other bots on purpose.
            return None
        record = run.read()[1]
        with reading(run.run_json):
            is_older = any(self._player.steps <= step for step in record.get("env_changed_at") or ())
            if not is_older and not self.differs_from(record.get("fingerprint")):
                return None
        return (
            "The environment or its code differs from the one that the agent was trained in, so the agent's "
            "own values and predictions may not hold in it."
        )
