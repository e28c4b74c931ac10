"""What a cached model was fitted to, and checks that the environment and the policy are still the same."""

import math
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.state import State
from whyrl.envs.inspection.fingerprint import Fingerprint
from whyrl.evaluation.staleness import EnvChangeDetector
from whyrl.explanations.world_model.context import ModelContext
from whyrl.explanations.world_model.fitting.collection import (
    MAX_ENVS,
    CollectedData,
    RecordedRollout,
    are_reproduced,
)
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.explanations.world_model.fitting.training import predicts_new_steps
from whyrl.viz.progress import ProgressDisplay

_MAX_POLICY_SAMPLES = 1024


class Provenance(NamedTuple):
    """A record of the environment and the policy at the time of a fit."""

    fingerprint: Fingerprint
    transcripts: list[RecordedRollout]  # empty if the environment does not follow its seed
    gamma: float
    # For a function, which has no weights to compare: arrays "obs" and "legal", and its "action" for them.
    policy_samples: State

    @staticmethod
    def record(context: ModelContext, collected: CollectedData, detector: EnvChangeDetector) -> "Provenance":
        """Return the provenance of a model that has just been fitted to the `collected` data."""
        samples: State = {}
        if context.function_policy:
            experience = collected.experience
            stride = math.ceil(len(experience.obs) / _MAX_POLICY_SAMPLES)
            obs, legal = experience.obs[::stride].copy(), experience.legal[::stride].copy()
            samples = {
                "obs": obs,
                "legal": legal,
                "action": context.policy.act(context.actor.view(obs, legal, 0)),
            }
        transcripts = collected.transcripts if are_reproduced(context, collected.transcripts) else []
        return Provenance(detector.fingerprint, transcripts, context.gamma, samples)

    def to_saved(self) -> tuple[State, dict[str, Any]]:
        """Return the arrays to save, and the rest as JSON."""
        arrays = dict(self.policy_samples)
        for index, transcript in enumerate(self.transcripts):
            arrays |= {f"actions{index}": transcript.actions, f"checksums{index}": transcript.checksums}
        transcripts = [(transcript.seed, transcript.time_limit) for transcript in self.transcripts]
        return arrays, {"fingerprint": self.fingerprint, "transcripts": transcripts, "gamma": self.gamma}

    @staticmethod
    def from_saved(arrays: State, header: dict[str, Any]) -> "Provenance":
        """Return the provenance that `to_saved` wrote."""
        transcripts = []
        for index, (seed, time_limit) in enumerate(header["transcripts"]):
            actions, checksums = arrays[f"actions{index}"], arrays[f"checksums{index}"]
            if actions.ndim != 3 or len(actions) != len(checksums) or not 0 < actions.shape[1] <= MAX_ENVS:
                raise ValueError("its recorded steps have the wrong shape")
            transcripts.append(
                RecordedRollout(int(seed), int(time_limit) if time_limit else None, actions, checksums)
            )
        samples: State = {name: arrays[name] for name in ("obs", "legal", "action") if name in arrays}
        return Provenance(header["fingerprint"], transcripts, header["gamma"], samples)

    def is_same_env(
        self,
        context: ModelContext,
        fitted: FittedModel,
        detector: EnvChangeDetector,
        display: ProgressDisplay,
    ) -> bool:
        """Return whether the environment still behaves as it did during the fit.

        The random steps of a fingerprint miss much of what the policy reaches, so the model's own training
        data is replayed too.
        """
        if detector.differs_from(self.fingerprint):
            return False
        if not self.transcripts:
            return predicts_new_steps(context, fitted, display)
        return are_reproduced(context, self.transcripts)

    def is_same_policy(self, context: ModelContext, fitted: FittedModel) -> bool:
        """Return whether a function still acts as it did, and a forecaster's values have today's discount."""
        if fitted.forecaster and self.gamma != context.gamma:
            return False
        if not context.function_policy:  # The checksum of an agent's weights is part of the cache key.
            return True
        if not self.policy_samples:
            return False
        if not context.function_policy.is_deterministic:
            # Its actions cannot be compared, but only a forecaster depends on them.
            return fitted.forecaster is None
        samples = self.policy_samples
        actions = context.policy.act(context.actor.view(samples["obs"], samples["legal"], 0))
        return np.allclose(actions, samples["action"], atol=1e-4)
