"""Converting a function of named tensors into an ONNX model that takes any batch size."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.core.errors import InputError, RunError, describe_exception

Arrays = dict[str, np.ndarray]
TensorFunction = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
OPSET = 18
_MAX_ERROR_LENGTH = 400


class _FunctionModule(nn.Module):
    """Wraps a function and the weights that it uses as a module, which is what the exporter takes."""

    def __init__(self, function: TensorFunction, input_names: list[str], weights: nn.Module) -> None:
        super().__init__()
        self._function, self._input_names, self.weights = function, input_names, weights

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self._function(dict(zip(self._input_names, inputs, strict=True))).values())


def onnx_model(
    function: TensorFunction, example_inputs: Arrays, weights: nn.Module, metadata: Mapping[str, str]
) -> Any:
    """Return the ONNX ModelProto of `function`, which uses the parameters of `weights`."""
    # Three rows, since the exporter would take a batch size of 1 as fixed.
    inputs = {name: torch.from_numpy(array[:3].copy()) for name, array in example_inputs.items()}
    module = _FunctionModule(function, list(inputs), weights).eval()
    with torch.no_grad(), _silence_exporter():
        output_names = list(function(inputs))
        try:
            program = torch.onnx.export(
                module,
                (list(inputs.values()),),
                input_names=list(inputs),
                output_names=output_names,
                dynamic_shapes=([{0: torch.export.Dim("batch")}] * len(inputs),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except InputError:
            raise
        except Exception as error:
            cause = describe_exception(error.__cause__ or error)[:_MAX_ERROR_LENGTH]
            raise RunError(f"PyTorch could not convert this network to ONNX. {cause}") from error
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]  # It holds paths of the exporting machine.
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    return model


@contextlib.contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's irrelevant warnings, such as that torchvision is not installed."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
