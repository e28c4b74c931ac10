"""`whyrl.export`, which writes an agent's networks as ONNX graphs after checking them."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from whyrl.agents.abilities import SamplesActions
from whyrl.catalog.algorithms import find_algorithm
from whyrl.config import user_code
from whyrl.core.errors import InputError, import_extra, notice
from whyrl.core.protocols import TraceableDynamics, TraceablePolicy
from whyrl.core.spaces.tree import space_to_json
from whyrl.core.version import __version__
from whyrl.exporting import ports
from whyrl.exporting.graph import onnx_model
from whyrl.exporting.verification import NUM_CASES, GraphVerifier
from whyrl.runs.files import require_writable, write_bytes
from whyrl.runs.policy_file import SavedPolicy
from whyrl.runs.policy_fingerprint import policy_fingerprint
from whyrl.runs.trained_agent import TrainedAgent, load, run_folder_of, saved_policy_of

_SUFFIX = ".onnx"


@user_code.temporary_import_paths()
def export(
    agent: TrainedAgent | str | os.PathLike[str], file: str | os.PathLike[str], *, allow_import: bool = False
) -> dict[str, Any]:
    """Write an agent as an ONNX graph from raw observations to the environment's actions.

    An agent with learned dynamics gets a second graph, NAME.dynamics.onnx. Nothing is written unless
    onnxruntime gives the same results as the agent.

    The result has `files`, each with the type and shape of its `inputs` and `outputs`; the number of `cases`
    that were compared; their `largest_error`; and the policy's `fingerprint`, which an audit shows too.
    docs/export.md says how to call the graph.

    Args:
        agent: A loaded agent, or anything that `load` takes.
        file: The path to write, which must end in .onnx.
        allow_import: Whether to import the code that the agent's policy file names.
    """
    path = Path(file)
    if path.suffix.lower() != _SUFFIX or path.is_dir():
        raise InputError(f"Name a file that ends in {_SUFFIX} to export to, not {path}.")
    require_writable(path, is_folder=False)
    for module in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(module, extra="onnx", purpose="Exporting")
    if not isinstance(agent, TrainedAgent):
        agent = load(agent, allow_import=allow_import)
    saved, run = saved_policy_of(agent), run_folder_of(agent)
    fingerprint, names = policy_fingerprint(saved), run.read_names().to_json() if run else {}
    labels = {"fingerprint": fingerprint} | ({"names": json.dumps(names)} if names else {})
    models, largest_error = _verified_models(saved, path, labels)
    for target, model in models.items():
        write_bytes(target, model.SerializeToString())

    if find_algorithm(saved.settings.algorithm).searches:
        notice(
            "This agent searches, and ONNX holds only its networks. The graph's action comes from the policy "
            "network without a search, so it is weaker than the agent's."
        )
    if isinstance(saved.policy, SamplesActions) and (temperature := saved.policy.play_temperature):
        notice(
            f"The graph's action is greedy. The agent samples its own from softmax(scores / {temperature:g})."
        )
    files = {
        str(target): {"inputs": _describe(model.graph.input), "outputs": _describe(model.graph.output)}
        for target, model in models.items()
    }
    return {"files": files, "cases": NUM_CASES, "largest_error": largest_error, "fingerprint": fingerprint}


def _verified_models(
    saved: SavedPolicy, path: Path, labels: Mapping[str, str]
) -> tuple[dict[Path, Any], float]:
    """Return the ONNX models by the paths to write them to, and their largest error against the policy."""
    policy, env_spaces = saved.policy, saved.env_spaces
    if saved.refresh is not None:
        raise InputError("A blind agent cannot be exported. Load it without refresh.")
    if not isinstance(policy, TraceablePolicy):
        raise InputError(
            f"The policy of {saved.settings.algorithm_label} cannot be exported. "
            "That takes a `network`, and the methods `trace` and `action_scores`."
        )
    ports.require_fixed_size(env_spaces.observations)
    ports.require_distinct_ports(ports.OBSERVATION, env_spaces.observations.space)
    ports.require_distinct_ports(ports.ACTION, env_spaces.actions.space)
    dynamics_path = path.with_suffix(f".dynamics{_SUFFIX}")
    if isinstance(policy, TraceableDynamics):
        _require_replaceable(dynamics_path)

    def act(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        obs = ports.encode_observations(env_spaces.observations, inputs)
        outputs = policy.trace(obs, inputs.get(ports.RNN_STATE))
        mask = ports.action_mask(env_spaces, inputs)
        valid = ports.is_valid(env_spaces, inputs, outputs["scores"], mask)
        return (
            ports.decode_actions(env_spaces.actions, outputs["scores"], mask) | outputs | {ports.VALID: valid}
        )

    metadata = {
        "whyrl": __version__,
        "algorithm": saved.settings.algorithm_label,
        "observation_space": json.dumps(space_to_json(env_spaces.observations.space)),
        "action_space": json.dumps(space_to_json(env_spaces.actions.space)),
        **labels,
    }
    verifier, weights = GraphVerifier(saved), policy.network.module
    models = {path: onnx_model(act, verifier.inputs, weights, metadata)}
    error = verifier.check_policy(models[path].SerializeToString())
    if isinstance(policy, TraceableDynamics):
        trace_step = policy.trace_step

        def step(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return trace_step(inputs["latent"], inputs["choice"])

        models[dynamics_path] = onnx_model(step, verifier.dynamics_inputs(), weights, metadata)
        error = max(error, verifier.check_dynamics(models[dynamics_path].SerializeToString()))
    return models, error


def _require_replaceable(path: Path) -> None:
    """Refuse to replace a file that the user did not name, unless an earlier export wrote it."""
    import onnx

    require_writable(path, is_folder=False)
    if not path.exists():
        return
    with contextlib.suppress(Exception):  # protobuf has errors of its own for a file of another kind.
        if any(entry.key == "whyrl" for entry in onnx.load(path, load_external_data=False).metadata_props):
            return
    raise InputError(f"This would overwrite {path}, which whyrl did not write. Choose another file name.")


def _describe(graph_ports: Iterable[Any]) -> dict[str, dict[str, Any]]:
    """Return the type and shape of each of a graph's inputs or outputs, by name."""
    from onnx.helper import tensor_dtype_to_np_dtype

    return {
        port.name: {
            "type": tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type).name,
            "shape": ["batch", *(axis.dim_value for axis in port.type.tensor_type.shape.dim[1:])],
        }
        for port in graph_ports
    }
