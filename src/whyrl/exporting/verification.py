"""Checking that an exported graph, run by onnxruntime, computes what the agent does."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from whyrl.agents.abilities import HasRecurrentState
from whyrl.core.errors import RunError
from whyrl.core.protocols import ActionScorer, InspectablePolicy, TraceableDynamics, TraceablePolicy
from whyrl.core.records import View
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.sampling import random_actions
from whyrl.core.spaces.tree import leaves, unflatten
from whyrl.exporting.graph import Arrays
from whyrl.exporting.ports import (
    ACTION,
    MASK,
    NEXT_RNN_STATE,
    OBSERVATION,
    RNN_STATE,
    VALID,
    mask_leaves,
    port_name,
)
from whyrl.nets.distributions import most_likely_actions
from whyrl.nets.normalizer import Normalizer
from whyrl.runs.policy_file import SavedPolicy

NUM_CASES = 64
_LEGAL_PROBABILITY = 0.7
_TOLERANCE = 1e-3  # relative to the largest number in an output, or to 1 if all are smaller


class GraphVerifier:
    """Compares graphs with a policy on random observations and masks, which are in `inputs`.

    They are made up because a policy file may come without its environment.
    """

    def __init__(self, saved: SavedPolicy) -> None:
        self._policy, self._actions = saved.fork(), saved.env_spaces.actions
        self._rng = np.random.default_rng(0)
        layout = saved.env_spaces.observations
        normalizer = cast(TraceablePolicy, saved.policy).network.normalizer
        frames = _sample_frames(layout, normalizer, self._rng)  # each [NUM_CASES * frames, ...]

        masks = self._sample_masks()
        parts_with_mask = mask_leaves(saved.env_spaces)
        remaining = masks.repeat(layout.frames, 0)
        for leaf in parts_with_mask:
            entries, remaining = np.hsplit(remaining, [int(np.prod(leaf.space.shape))])
            frames[port_name(OBSERVATION, leaf)] = entries.reshape(-1, *leaf.space.shape).astype(
                leaf.space.dtype
            )

        observations = [unflatten(layout.space, iter(parts)) for parts in zip(*frames.values(), strict=True)]
        self._obs = layout.encode_batch(observations).reshape(NUM_CASES, -1)
        leading_shape = (NUM_CASES, layout.frames) if layout.frames > 1 else (NUM_CASES,)
        self.inputs = {name: part.reshape(*leading_shape, *part.shape[1:]) for name, part in frames.items()}
        self._legal = np.ones((NUM_CASES, self._actions.mask_size), bool)
        if saved.saw_masks or parts_with_mask:
            self._legal = np.array([self._actions.encode_mask(mask) for mask in masks])
            if not parts_with_mask:
                self.inputs[MASK] = masks
        if isinstance(saved.policy, HasRecurrentState) and saved.policy.rnn_hidden_size:
            self.inputs[RNN_STATE] = np.zeros((NUM_CASES, saved.policy.rnn_hidden_size), np.float32)

    def check_policy(self, model: bytes) -> float:
        """Return the policy graph's largest relative error, or raise RunError if it is too large.

        For a recurrent policy, the cases are the steps of one episode.
        """
        run_graph, policy, inputs = _load_graph(model), self._policy, self.inputs
        expected: dict[str, list[Any]] = {"scores": []}
        for case in range(NUM_CASES):
            view = View(self._obs[[case]], self._legal[[case]], None, np.array([case]))
            case_outputs = run_graph({name: part[[case]] for name, part in inputs.items()})
            expected["scores"].append(cast(ActionScorer, policy).action_scores(view.obs)[0])
            if "value" in case_outputs:
                details = cast(InspectablePolicy, policy).inspect(view)
                # The `value` of a policy that searches is the search's.
                expected.setdefault("value", []).append(details.get("network_value", details["value"]))
            if RNN_STATE in inputs:
                policy.act(view)
                inputs[RNN_STATE][case + 1 : case + 2] = case_outputs[NEXT_RNN_STATE]
        outputs, actions = run_graph(inputs), self._actions
        # Expected actions come from the graph's own scores, since rounding may break a near tie either way.
        action_parts = actions.leaf_values(most_likely_actions(actions, outputs["scores"], self._legal))
        for leaf, values in zip(leaves(actions.space), action_parts, strict=True):
            expected[port_name(ACTION, leaf)] = list(values.reshape(NUM_CASES, *leaf.space.shape))
        return _largest_error(outputs, expected | {VALID: np.ones(NUM_CASES)})

    def dynamics_inputs(self) -> Arrays:
        """Return inputs for the dynamics graph: the latent states of the observations, and random actions."""
        latent = cast(TraceableDynamics, self._policy).represent(self._obs)
        action = random_actions(self._actions, np.ones((NUM_CASES, self._actions.mask_size), bool), self._rng)
        return {"latent": latent, "choice": action if self._actions.num_continuous else action[:, 0]}

    def check_dynamics(self, model: bytes) -> float:
        """Return the dynamics graph's largest relative error, or raise RunError if it is too large."""
        inputs = self.dynamics_inputs()
        latent = np.ascontiguousarray(inputs["latent"])
        expected = cast(TraceableDynamics, self._policy).latent_step(latent, inputs["choice"])
        return _largest_error(_load_graph(model)(inputs), expected)

    def _sample_masks(self) -> np.ndarray:
        """Return [NUM_CASES, mask entries] masks, in the environment's form, that each allow an action."""
        actions = self._actions
        masks = self._rng.random((NUM_CASES, actions.env_mask_size)) < _LEGAL_PROBABILITY
        for mask in masks:
            if not actions.has_legal_action(actions.encode_mask(mask)):
                mask[:] = True
        return masks


def _sample_frames(layout: ObservationLayout, normalizer: Normalizer, rng: np.random.Generator) -> Arrays:
    """Return random values for each part of the observation, by its name in the graph.

    Continuous vectors follow the mean and std seen in training. Other parts are sampled from their spaces.
    """
    count = NUM_CASES * layout.frames
    continuous_slices = {
        part.leaf.path: part.entries for part in layout.parts if layout.is_continuous[part.entries].all()
    }
    frames = {}
    for leaf in leaves(layout.space):
        space = copy.deepcopy(leaf.space)
        if leaf.path in continuous_slices:
            entries = continuous_slices[leaf.path]
            mean, std = normalizer.mean[entries], 1 / normalizer.scale[entries]
            values = rng.normal(mean, std, (count, len(mean)))
            values = values.reshape(count, *space.shape).clip(space.low, space.high)
        else:
            space.seed(int(rng.integers(2**31)))
            values = np.array([space.sample() for _ in range(count)])
        frames[port_name(OBSERVATION, leaf)] = values.astype(space.dtype)
    return frames


def _load_graph(model: bytes) -> Callable[[Arrays], Arrays]:
    """Return a function that runs a serialized ONNX model on named inputs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise RunError(f"onnxruntime cannot open the graph, so it was not written. {error}") from error
    output_names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(output_names, session.run(None, inputs), strict=True))


def _largest_error(outputs: Arrays, expected: Mapping[str, Any]) -> float:
    """Return the largest relative error of any output, or raise RunError. Integers must match exactly."""
    errors = []
    for name, values in expected.items():
        desired, actual = np.asarray(values, float), outputs[name].astype(float)
        tolerance = _TOLERANCE if outputs[name].dtype.kind == "f" else 0
        error = np.abs(actual - desired).max() / max(1.0, np.abs(desired).max())
        if not error <= tolerance:  # This also catches NaN.
            raise RunError(
                f"In onnxruntime, the graph's {name} differs from the agent's by {error:.2g}, so it was not "
                "written. Does an encoder of yours branch on its input, or draw random numbers?"
            )
        errors.append(float(error))
    return max(errors)
