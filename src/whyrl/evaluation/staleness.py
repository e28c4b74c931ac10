"""Detection of an environment that has changed since an agent or a model was trained in it."""

from functools import cached_property

from whyrl.core.task import TaskKind
from whyrl.envs.inspection.fingerprint import Fingerprint, same_behaviour
from whyrl.evaluation.setup import EvalSetup
from whyrl.runs.files import reading
from whyrl.runs.players import LoadedPlayer
from whyrl.runs.trained_agent import TrainedAgent, run_folder_of


class EnvChangeDetector:
    """Compares the current environment with stored fingerprints: digests of its code and of seeded steps."""

    def __init__(self, player: LoadedPlayer, eval_setup: EvalSetup) -> None:
        self._player, self._eval_setup = player, eval_setup

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """The fingerprint of the current environment, under the time limit that the agent trained with."""
        player, settings = self._player, self._eval_setup.settings
        if (
            isinstance(player, TrainedAgent)
            and player.settings.env == settings.env
            and player.settings.max_episode_steps != settings.max_episode_steps
        ):
            # Asking for another time limit does not count as a change to the environment.
            return EvalSetup(player, None, settings.env_args, {}).fingerprint
        return self._eval_setup.fingerprint

    def differs_from(self, stored: Fingerprint | None) -> bool:
        """Return whether the environment's code or seeded steps differ from a stored fingerprint."""
        if not stored:
            return False
        is_same = same_behaviour(stored, self.fingerprint)
        if is_same is not None:
            return not is_same
        # The steps are inconclusive. Count that as a change, unless both fingerprints are uninformative.
        return bool(same_behaviour(stored, stored) or same_behaviour(self.fingerprint, self.fingerprint))

    @cached_property
    def stale_values_warning(self) -> str | None:
        """A warning if the agent learned its values in a different environment, else None."""
        player, run = self._player, run_folder_of(self._player)
        if run is None or not isinstance(player, TrainedAgent):
            return None
        # In a repeated matrix game, an agent is evaluated against new opponents on purpose.
        if self._eval_setup.env_factory.task.kind is TaskKind.REPEATED_MATRIX_GAME:
            return None
        run_record = run.read()[1]
        with reading(run.run_json):
            predates_change = any(player.steps <= step for step in run_record.get("env_changed_at") or ())
            if not predates_change and not self.differs_from(run_record.get("fingerprint")):
                return None
        return (
            "The environment or its code differs from the one that the agent was trained in, so the agent's "
            "own values and predictions may not hold in it."
        )
