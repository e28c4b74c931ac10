"""`whyrl export`: the graphs of an agent, each checked before any is written."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from whyrl.catalog import find_algorithm
from whyrl.core.errors import InputError, import_extra, notice
from whyrl.core.spaces.tree import space_to_json
from whyrl.core.version import __version__
from whyrl.exporting import ports
from whyrl.exporting.graph import onnx_model
from whyrl.exporting.verification import CASES, MEMORY, GraphVerifier
from whyrl.runs.files import require_writable, write_bytes
from whyrl.runs.trained_agent import TrainedAgent, load, saved_policy_of

_SUFFIX = ".onnx"


def export(
    agent: TrainedAgent | str | os.PathLike[str], file: str | os.PathLike[str], *, allow_import: bool = False
) -> dict[str, Any]:
    """Writes an ONNX graph from raw observations to the environment's actions, checked in onnxruntime.

    It returns `files`, each with the type and shape of its `inputs` and `outputs`, and the check's
    `largest_error`. docs/export.md says how to call the graph.
    """
    path = Path(file)
    if path.suffix.lower() != _SUFFIX or path.is_dir():
        raise InputError(f"Name a file that ends in {_SUFFIX} to export to, not {path}.")
    require_writable(path, is_folder=False)
    for module in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(module, extra="onnx", purpose="Exporting")
    saved = saved_policy_of(
        agent if isinstance(agent, TrainedAgent) else load(agent, allow_import=allow_import)
    )
    if saved.refresh is not None:
        raise InputError("A blind agent cannot be exported. Load it without refresh.")
    if not hasattr(saved.policy, "trace"):
        raise InputError(f"A {saved.settings.algorithm} policy has no `trace`, so it cannot be exported.")
    settings, env_spaces = saved.settings, saved.env_spaces
    policy: Any = saved.policy
    ports.require_fixed_size(env_spaces.observations)
    ports.require_distinct_ports(ports.OBSERVATION, env_spaces.observations.space)
    ports.require_distinct_ports(ports.ACTION, env_spaces.actions.space)
    dynamics_path = path.with_suffix(f".dynamics{_SUFFIX}")
    if hasattr(policy, "trace_step"):
        _require_replaceable(dynamics_path)
    trial = GraphVerifier(saved)
    about = {
        "whyrl": __version__,
        "algorithm": settings.algorithm,
        "observation_space": json.dumps(space_to_json(env_spaces.observations.space)),
        "action_space": json.dumps(space_to_json(env_spaces.actions.space)),
    }

    def act(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        found = policy.trace(ports.seen(env_spaces.observations, inputs), inputs.get(MEMORY))
        mask = ports.mask_of(env_spaces, inputs)
        valid = ports.validity(env_spaces, inputs, found["scores"], mask)
        return ports.actions(env_spaces.actions, found["scores"], mask) | found | {ports.VALID: valid}

    weights = policy.network.module
    models = {path: onnx_model(act, trial.inputs, weights, about)}
    error = trial.check_policy(models[path].SerializeToString())
    if hasattr(policy, "trace_step"):
        step = onnx_model(lambda inputs: policy.trace_step(**inputs), trial.imagined_step(), weights, about)
        models[dynamics_path] = step
        error = max(error, trial.check_dynamics(step.SerializeToString()))
    for target, model in models.items():
        write_bytes(target, model.SerializeToString())

    if find_algorithm(settings.algorithm).plays_games:
        notice(
            "This agent searches, and ONNX holds only its networks. The graph's action is the network's "
            "first thought, which is weaker than the agent's."
        )
    if temperature := getattr(settings, "play_temperature", 0):
        notice(
            f"The graph's action is greedy. The agent draws its own from softmax(scores / {temperature:g})."
        )
    files = {
        str(target): {"inputs": _ports(model.graph.input), "outputs": _ports(model.graph.output)}
        for target, model in models.items()
    }
    return {"files": files, "cases": CASES, "largest_error": error}


def _require_replaceable(path: Path) -> None:
    """Refuse to replace a file that the user did not name, unless an export wrote it."""
    import onnx

    require_writable(path, is_folder=False)
    if not path.exists():
        return
    with contextlib.suppress(Exception):  # protobuf has errors of its own for a file of another kind.
        if any(entry.key == "whyrl" for entry in onnx.load(path, load_external_data=False).metadata_props):
            return
    raise InputError(f"This would overwrite {path}, which whyrl did not write. Choose another file name.")


def _ports(values: Any) -> dict[str, dict[str, Any]]:
    from onnx.helper import tensor_dtype_to_np_dtype

    return {
        value.name: {
            "type": tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            "shape": ["batch", *(side.dim_value for side in value.type.tensor_type.shape.dim[1:])],
        }
        for value in values
    }
