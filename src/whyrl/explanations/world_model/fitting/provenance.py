"""What a kept model was fitted to, and whether the policy and the environment still agree with it."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.state import State, capture
from whyrl.envs.inspection.fingerprint import Fingerprint
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.staleness import EnvCheck
from whyrl.explanations.world_model.fitting.collection import MAX_COPIES, Rollouts, Transcript, happen_again
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel, predicts_new_steps
from whyrl.players.function_policy import FunctionPolicy
from whyrl.viz.progress import ProgressDisplay

_PROBES = 1024


class Provenance(NamedTuple):
    fingerprint: Fingerprint
    transcripts: list[Transcript]  # none if a seed does not repeat them
    gamma: float
    probes: State  # Of a function, which has no weights to compare: `obs`, `legal` and its `action` there.

    def as_saved(self) -> tuple[State, dict[str, Any]]:
        """Return arrays, and the rest as JSON."""
        arrays = dict(self.probes)
        for place, transcript in enumerate(self.transcripts):
            arrays |= {f"actions{place}": transcript.actions, f"checksums{place}": transcript.checksums}
        starts = [transcript[:2] for transcript in self.transcripts]
        return arrays, {"fingerprint": self.fingerprint, "transcripts": starts, "gamma": self.gamma}

    @staticmethod
    def from_saved(arrays: State, header: dict[str, Any]) -> "Provenance":
        transcripts = [
            Transcript(
                int(seed), limit and int(limit), arrays[f"actions{place}"], arrays[f"checksums{place}"]
            )
            for place, (seed, limit) in enumerate(header["transcripts"])
        ]
        for _, _, actions, checksums in transcripts:
            if actions.ndim != 3 or len(actions) != len(checksums) or not 0 < actions.shape[1] <= MAX_COPIES:
                raise ValueError("its steps have the wrong shape")
        probes: State = {name: arrays[name] for name in ("obs", "legal", "action") if name in arrays}
        return Provenance(header["fingerprint"], transcripts, header["gamma"], probes)


def provenance_of(subject: ExplainContext, real: Rollouts, check: EnvCheck) -> Provenance:
    probes: State = {}
    if isinstance(subject.policy, FunctionPolicy):
        rows = slice(None, None, -(-len(real.rows.obs) // _PROBES))
        obs, legal = real.rows.obs[rows].copy(), real.rows.legal[rows].copy()
        probes = {"obs": obs, "legal": legal, "action": subject.policy.act(subject.view(obs, legal))}
    transcripts = real.transcripts if happen_again(subject, real.transcripts) else []
    return Provenance(check.fingerprint, transcripts, subject.gamma, probes)


def weights_checksum(subject: ExplainContext) -> int | None:
    """Return a checksum of a saved policy, whose file may have been replaced by one of as many steps."""
    if subject.saved is None:
        return None
    return zlib.crc32(b"".join(array.tobytes() for array in capture(subject.saved.policy).values()))


def is_same_env(
    subject: ExplainContext,
    knowledge: FittedModel,
    provenance: Provenance,
    check: EnvCheck,
    display: ProgressDisplay,
) -> bool:
    """Return whether the model still describes the environment.

    A fingerprint's random steps miss much of what the policy reaches, so the model's steps are replayed.
    """
    if check.differs_from(provenance.fingerprint):
        return False
    if not provenance.transcripts:
        return predicts_new_steps(subject, knowledge, display)
    return happen_again(subject, provenance.transcripts)


def is_same_policy(subject: ExplainContext, knowledge: FittedModel, provenance: Provenance) -> bool:
    """Return whether a function acts as it did, and a forecaster's values are of this discount."""
    policy, probes = subject.policy, provenance.probes
    if knowledge.forecaster and provenance.gamma != subject.gamma:
        return False
    if not isinstance(policy, FunctionPolicy):
        return True
    if not probes:
        return False
    if not policy.is_deterministic:  # Its actions cannot be compared, and only a forecaster depends on them.
        return knowledge.forecaster is None
    actions = policy.act(subject.view(probes["obs"], probes["legal"]))
    return np.allclose(actions, probes["action"], atol=1e-4)
