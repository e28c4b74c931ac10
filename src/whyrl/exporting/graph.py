"""From a function of named tensors to an ONNX model that takes any batch size."""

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
Function = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
OPSET = 18
_LONGEST_CAUSE = 400


class _Traced(nn.Module):
    def __init__(self, function: Function, names: list[str], weights: nn.Module) -> None:
        super().__init__()
        self._function, self._names, self.weights = function, names, weights

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self._function(dict(zip(self._names, inputs, strict=True))).values())


def onnx_model(function: Function, example: Arrays, weights: nn.Module, about: Mapping[str, str]) -> Any:
    # Three rows, since a size of 1 would be taken as fixed.
    inputs = {name: torch.from_numpy(array[:3].copy()) for name, array in example.items()}
    batch, traced = torch.export.Dim("batch"), _Traced(function, list(inputs), weights).eval()
    with torch.no_grad(), _quietly():
        outputs = list(function(inputs))
        try:
            program = torch.onnx.export(
                traced,
                (list(inputs.values()),),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=([{0: batch}] * len(inputs),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except InputError:
            raise
        except Exception as error:
            cause = describe_exception(error.__cause__ or error)[:_LONGEST_CAUSE]
            raise RunError(f"PyTorch could not turn this network into ONNX. {cause}") from error
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]  # It holds the paths of the machine that wrote it.
    for key, value in about.items():
        model.metadata_props.add(key=key, value=value)
    return model


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own insides, such as that torchvision is not installed."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
