"""Whether a graph, run by onnxruntime, does what the agent does."""

import copy
from typing import Any

import numpy as np

from whyrl.core.errors import RunError
from whyrl.core.records import View
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.tree import leaves, unflatten
from whyrl.exporting.graph import Arrays
from whyrl.exporting.ports import ACTION, MASK, OBSERVATION, VALID, mask_leaves, port
from whyrl.nets.distributions import most_likely_actions
from whyrl.nets.normalizer import Normalizer
from whyrl.runs.policy_file import SavedPolicy

MEMORY, NEXT_MEMORY = "memory", "next_memory"
CASES = 64
_TOLERANCE = 1e-3  # of the largest number in an output, or of 1 if all are small


class GraphVerifier:
    """Made-up observations and masks. A policy file stands alone, so there may be no environment to ask."""

    def __init__(self, saved: SavedPolicy) -> None:
        self._saved, self._policy = saved, saved.fork()
        self._rng = rng = np.random.default_rng(0)
        layout, actions = saved.env_spaces.observations, saved.env_spaces.actions
        drawn = _observations(layout, saved.policy.network.normalizer, rng)  # type: ignore[attr-defined]
        masks = rng.random((CASES, actions.env_mask_size)) < 0.7
        masks[[not actions.has_legal_action(actions.encode_mask(mask)) for mask in masks]] = True
        left = masks.repeat(layout.frames, 0)
        for leaf in (inside := mask_leaves(saved.env_spaces)):
            flags, left = np.hsplit(left, [int(np.prod(leaf.space.shape))])
            drawn[port(OBSERVATION, leaf)] = flags.reshape(-1, *leaf.space.shape).astype(leaf.space.dtype)
        rows = layout.encode_batch(
            [unflatten(layout.space, iter(row)) for row in zip(*drawn.values(), strict=True)]
        )
        self._obs = rows.reshape(CASES, -1)
        stack = (layout.frames,) * (layout.frames > 1)
        self.inputs = {name: part.reshape(CASES, *stack, *part.shape[1:]) for name, part in drawn.items()}
        self._legal = np.ones((CASES, actions.mask_size), bool)
        if saved.saw_masks or inside:
            self.inputs |= {} if inside else {MASK: masks}
            self._legal = np.array([actions.encode_mask(mask) for mask in masks])
        if width := getattr(saved.settings, MEMORY, 0):
            self.inputs[MEMORY] = np.zeros((CASES, width), np.float32)

    def check_policy(self, model: bytes) -> float:
        """The largest relative error. With a memory, the cases are the steps of one episode."""
        run, policy, inputs = _runner(model), self._policy, self.inputs
        expected: dict[str, list[Any]] = {"scores": []}
        for case in range(CASES):
            view = View(self._obs[[case]], self._legal[[case]], None, np.array([case]))
            alone = run({name: part[[case]] for name, part in inputs.items()})
            expected["scores"].append(policy.action_scores(view.obs)[0])  # type: ignore[attr-defined]
            if "value" in alone:
                found = policy.inspect(view)
                expected.setdefault("value", []).append(found.get("network_value", found["value"]))
            if MEMORY in inputs:
                policy.act(view)
                inputs[MEMORY][case + 1 : case + 2] = alone[NEXT_MEMORY]
        outputs, actions = run(inputs), self._saved.env_spaces.actions
        # From the graph's own scores, since rounding may break a near tie either way.
        values = actions.leaf_values(most_likely_actions(actions, outputs["scores"], self._legal))
        for leaf, value in zip(leaves(actions.space), values, strict=True):
            expected[port(ACTION, leaf)] = list(value.reshape(CASES, *leaf.space.shape))
        return _largest_error(outputs, expected | {VALID: np.ones(CASES)})

    def imagined_step(self) -> Arrays:
        latent = self._policy.represent(self._obs)  # type: ignore[attr-defined]
        return {"latent": latent, "choice": self._rng.integers(self._legal.shape[1], size=CASES)}

    def check_dynamics(self, model: bytes) -> float:
        policy: Any = self._policy
        inputs, imagination = self.imagined_step(), policy.latent_networks
        outputs = _runner(model)(inputs)
        reached, reward, _ = imagination.step(np.ascontiguousarray(inputs["latent"]), inputs["choice"])
        scores, value = imagination.predict(reached)
        expected = {"reward": reward * policy.return_scale, "value": value * policy.return_scale}
        return _largest_error(outputs, expected | {"next_latent": reached, "scores": scores})


def _observations(layout: ObservationLayout, normalizer: Normalizer, rng: np.random.Generator) -> Arrays:
    """Quantities lie around what the agent saw in training, and all else is drawn from its space."""
    count, drawn = CASES * layout.frames, {}
    places = {
        part.leaf.path: part.entries for part in layout.parts if layout.is_continuous[part.entries].all()
    }
    for leaf in leaves(layout.space):
        space = copy.deepcopy(leaf.space)
        if (at := places.get(leaf.path)) is None:
            space.seed(int(rng.integers(2**31)))
            values = np.array([space.sample() for _ in range(count)])
        else:
            values = rng.normal(normalizer.mean[at], 1 / normalizer.scale[at], (count, at.stop - at.start))
            values = values.reshape(count, *space.shape).clip(space.low, space.high)
        drawn[port(OBSERVATION, leaf)] = values.astype(space.dtype)
    return drawn


def _runner(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise RunError(f"onnxruntime cannot open the graph, so it was not written. {error}") from error
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def _largest_error(outputs: Arrays, expected: dict[str, Any]) -> float:
    errors = []
    for name, values in expected.items():
        wanted, found = np.asarray(values, float), outputs[name].astype(float)
        is_exact = outputs[name].dtype.kind != "f"
        error = np.abs(found - wanted).max() / max(1.0, np.abs(wanted).max())
        if not error <= (0 if is_exact else _TOLERANCE):
            raise RunError(
                f"In onnxruntime, the graph's {name} differs from the agent's by {error:.2g}, so it was not "
                "written. Does an encoder of yours branch on its input, or draw random numbers?"
            )
        errors.append(float(error))
    return max(errors)
