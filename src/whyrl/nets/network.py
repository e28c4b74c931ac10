"""A network from flat observations to named heads, which runs in PyTorch or through compiled kernels."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.config.network_settings import NetworkSettings
from whyrl.core.spaces.observations import ImagePart, ObservationLayout
from whyrl.core.state import stateful
from whyrl.nets.compiled_pass import CompiledMLP, CompiledPass
from whyrl.nets.encoders import VECTOR, ImageEncoder, Shape, build_user_encoder, feature_count, unwrap_single
from whyrl.nets.flat_parameters import flatten_parameters, torch_device
from whyrl.nets.kernels.mlp_inference import mlp_forward
from whyrl.nets.kernels.patches import find_patches
from whyrl.nets.layers.convolutions import PreprocessedPatches
from whyrl.nets.layers.mlp import MLP
from whyrl.nets.layers.ntuple import NTupleEncoder
from whyrl.nets.normalizer import Normalizer
from whyrl.nets.pixels import frame_differences, scale_pixels

MAX_COMPILED_WEIGHTS = 200_000  # in one head; above this, PyTorch's matrix products are faster
_INFERENCE_BATCH_SIZE = 256  # bounds the memory of a pass over a whole rollout of images


class Head(NamedTuple):
    """The description of an MLP head, whose hidden layers come from the settings."""

    outputs: int  # the width of the last layer
    gain: float = 1.0  # of the last layer's orthogonal initialisation


class ObservationTensors(NamedTuple):
    """Observations as tensors in the environment's units, for a forward pass that is traced for export."""

    pixels: list[Tensor]  # [batch, frames * channels, height, width] for each image
    vector: Tensor | None  # [batch, frames * entries]


@stateful("normalizer", "module")
class Network:
    """An observation normaliser, an encoder if the observations need one, and the heads that share them.

    All trained parameters are views of one flat tensor, so the compiled kernels always see the current
    weights. Those kernels are used on the CPU, when there is no encoder and every head is a small MLP.

    Args:
        layout: The layout of the observations.
        settings: The sizes of the layers, and the device.
        heads: For each name, the description of an MLP, or a module that takes the encoder's features.
        encoder: Replaces the encoder that the settings describe.
        parts: Further modules that are trained and saved with the rest, but are called by their owner.
        free_parameters: The initial values of parameters that belong to no layer, such as `log_std`.
        action_size: The width of an action that the heads take beside the observation, as a critic does.
        layer_norm: Whether the hidden layers of the heads are normalised.
        normalizer: Another network's `normalizer`, to share its statistics as a target network does.
    """

    def __init__(
        self,
        layout: ObservationLayout,
        settings: NetworkSettings,
        heads: Mapping[str, Head | nn.Module],
        *,
        encoder: nn.Module | None = None,
        parts: Mapping[str, nn.Module] | None = None,
        free_parameters: Mapping[str, Tensor] | None = None,
        normalizer: Normalizer | None = None,
        action_size: int = 0,
        layer_norm: bool = False,
    ) -> None:
        self._layout, self._action_size, self._uses_layer_norm = layout, action_size, layer_norm
        self._device = torch_device(settings.gpu)
        self._on_cpu, self._uses_tanh = settings.gpu < 0, settings.activation == "tanh"
        self.normalizer = normalizer or Normalizer(layout.is_continuous & settings.normalize_observations)
        self._encoder = encoder or _make_encoder(layout, settings)
        self._preprocess = frame_differences if settings.frame_differences else scale_pixels
        self._in_bfloat16 = settings.precision == "bfloat16"
        self._heads: dict[str, Any] = {
            name: self._make_mlp(head, settings) if isinstance(head, Head) else head
            for name, head in heads.items()
        }
        modules = {"encoder": self._encoder, **self._heads, **(parts or {})}
        self.module = nn.ModuleDict(modules)
        for name, initial_value in (free_parameters or {}).items():
            self.module.register_parameter(name, nn.Parameter(initial_value))
        self.module.to(self._device)
        self._flat = flatten_parameters(self.parameters(), self._device)
        self._free_parameters = list(self.module.parameters(recurse=False))

        sizes = [sum(weights.numel() for weights in head.parameters()) for head in self._heads.values()]
        self._is_compiled = self._encoder is None and self._on_cpu and max(sizes) <= MAX_COMPILED_WEIGHTS
        self._infers_lines = (
            isinstance(encoder, NTupleEncoder) and self._on_cpu and layout.images[0].value_range == (0, 1)
        )
        if self._is_compiled:
            self._flat_array = self._flat.numpy()
            self._layer_tables = {name: head.layer_table() for name, head in self._heads.items()}
            self._compiled_mlps = [
                CompiledMLP(self._flat_array, table, use_tanh=self._uses_tanh, use_layer_norm=layer_norm)
                for table in self._layer_tables.values()
            ]
            self._free_parameter_spans = [
                slice(parameter.storage_offset(), parameter.storage_offset() + parameter.numel())
                for parameter in self._free_parameters
            ]

    @property
    def flat(self) -> Tensor:
        """The one tensor of which all trained parameters are views."""
        return self._flat

    @property
    def free_parameters(self) -> list[nn.Parameter]:
        """The parameters that belong to no layer."""
        return self._free_parameters

    @property
    def is_compiled(self) -> bool:
        """Whether the heads are small enough MLPs to run through the compiled kernels."""
        return self._is_compiled

    def parameters(self) -> list[nn.Parameter]:
        """Return the parameters that are trained."""
        return [parameter for parameter in self.module.parameters() if parameter.requires_grad]

    def tensor(self, array: np.ndarray) -> Tensor:
        """Return the array as a tensor on the network's device. On the CPU they share memory."""
        return torch.from_numpy(array) if self._on_cpu else torch.from_numpy(array).to(self._device)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Keep the weights out of the graphs that autograd records in this context."""
        parameters = self.parameters()
        self.module.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in parameters:
                parameter.requires_grad_(True)

    def update_normalizer(self, obs: np.ndarray) -> None:
        """Add observations [batch, obs_size] to the running statistics."""
        self.normalizer.update(self._layout.vector(obs))

    def forward(
        self, obs: np.ndarray, action: Tensor | None = None, *, training: bool = True
    ) -> list[Tensor]:
        """Return every head's output [batch, outputs]. `training` is the mode that the encoder is put in."""
        features = self._features(obs, training=training)
        if action is not None:
            features = torch.cat((features, action), 1)
        return [head.forward(features) for head in self._heads.values()]

    def compiled_pass(self, obs: np.ndarray, action: np.ndarray | None = None) -> CompiledPass:
        """Return a forward pass through the compiled kernels, for a network that `is_compiled`."""
        inputs = self.normalizer.apply(obs)
        if action is not None:
            inputs = np.concatenate((inputs, action), axis=1, dtype=np.float32)
        return CompiledPass(self._flat_array, self._compiled_mlps, self._free_parameter_spans, inputs)

    def trace(self, obs: ObservationTensors) -> list[Tensor]:
        """Return what `forward` does, using only PyTorch operations so that it can be exported."""
        images = zip(obs.pixels, self._layout.images, strict=True)
        parts = [self._preprocess(pixels, image, torch.float32) for pixels, image in images]
        if obs.vector is not None:
            parts.append(self.normalizer.trace(obs.vector))
        features = parts[0] if self._encoder is None else self._encoder(self._name_inputs(parts))
        return [head.forward(features) for head in self._heads.values()]

    def infer(self, head: str, obs: np.ndarray) -> np.ndarray:
        """Return one head's output [batch, outputs], with no gradient and no side effect."""
        if self._is_compiled and not self._uses_layer_norm:
            inputs = self.normalizer.apply(obs)
            return mlp_forward(self._flat_array, self._layer_tables[head], self._uses_tanh, inputs)
        if self._infers_lines:
            assert isinstance(self._encoder, NTupleEncoder)
            inputs = self._encoder.infer(self._layout.pixels(obs, self._layout.images[0]))
            with torch.no_grad():
                return self._heads[head].forward(torch.from_numpy(inputs)).numpy()
        outputs = []
        with torch.no_grad():
            for start in range(0, len(obs), _INFERENCE_BATCH_SIZE):
                features = self._features(obs[start : start + _INFERENCE_BATCH_SIZE], training=False)
                outputs.append(self._heads[head](features))
        return torch.cat(outputs).cpu().numpy()

    def infer_all(self, obs: np.ndarray, action: np.ndarray | None = None) -> np.ndarray:
        """Return the outputs of all heads side by side, with no gradient. It suits large batches."""
        if self._is_compiled:
            return np.concatenate(self.compiled_pass(obs, action).outputs, axis=1)
        with torch.no_grad():
            outputs = self.forward(obs, None if action is None else self.tensor(action), training=False)
        return torch.cat(outputs, 1).cpu().numpy()

    def scaled_pixels(self, obs: np.ndarray, image: ImagePart) -> Tensor:
        """Return one image of each observation in [0, 1], as [batch, frames * channels, height, width]."""
        return scale_pixels(self._pixels(obs, image), image, torch.float32)

    def copy_weights(self, source: "Network") -> None:
        """Overwrite the weights with those of another network of the same shape."""
        self._flat.copy_(source.flat)
        if self._encoder is not None:  # It may have buffers and frozen weights too.
            self._encoder.load_state_dict(source.module["encoder"].state_dict())

    def average_weights(self, source: "Network", tau: float) -> None:
        """Move the weights the fraction `tau` of the way to another network's (Polyak averaging)."""
        self._flat.lerp_(source.flat, tau)
        if self._encoder is not None:
            for own, other in zip(self._encoder.buffers(), source.module["encoder"].buffers(), strict=True):
                own.copy_(other)

    def histograms(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name and the values of each parameter and of its gradient, for logging."""
        for name, parameter in self.module.named_parameters():
            yield f"weights/{name}", parameter.detach().cpu().numpy()
            if parameter.grad is not None:
                yield f"gradients/{name}", parameter.grad.cpu().numpy()

    def _make_mlp(self, head: Head, settings: NetworkSettings) -> MLP:
        layout, encoder = self._layout, self._encoder
        features = layout.vector_size if encoder is None else feature_count(encoder, _input_shapes(layout))
        widths = [features + self._action_size, *settings.hidden, head.outputs]
        return MLP(
            widths, activation=settings.activation, output_gain=head.gain, layer_norm=self._uses_layer_norm
        )

    def _features(self, obs: np.ndarray, *, training: bool) -> Tensor:
        if self._encoder is None:
            return self.tensor(self.normalizer.apply(obs))
        if self._encoder.training != training:
            self._encoder.train(training)
        return self._encoder(self._encoder_inputs(obs))

    def _pixels(self, obs: np.ndarray, image: ImagePart) -> Tensor:
        return self.tensor(np.require(self._layout.pixels(obs, image), requirements=["ALIGNED"]))

    def _image_input(self, obs: np.ndarray, index: int) -> Tensor | PreprocessedPatches:
        """Return one image of each observation for the encoder: as distinct patches if few are distinct."""
        image, dtype = self._layout.images[index], torch.float32
        if isinstance(self._encoder, ImageEncoder) and image.dtype == np.uint8:
            windows = self._encoder.windows[index] if self._on_cpu else None
            if windows and (patches := find_patches(self._layout.pixels(obs, image), windows)):
                blocks = self._preprocess(
                    torch.from_numpy(patches.blocks), image, dtype, torch.contiguous_format
                )
                return PreprocessedPatches(blocks, patches.sources)
            if self._in_bfloat16:  # It holds any byte, and any difference of two, exactly.
                dtype = torch.bfloat16
        return self._preprocess(self._pixels(obs, image), image, dtype)

    def _encoder_inputs(self, obs: np.ndarray) -> Any:
        layout = self._layout
        parts = [self._image_input(obs, index) for index in range(len(layout.images))]
        if layout.vector_size:
            parts.append(self.tensor(self.normalizer.apply(layout.vector(obs))))
        return self._name_inputs(parts)

    def _name_inputs(self, parts: list[Any]) -> Any:
        return unwrap_single(dict(zip(_input_shapes(self._layout), parts, strict=True)))


def _input_shapes(layout: ObservationLayout) -> dict[str, Shape]:
    """Return the name and shape of each input of an encoder: the images, and then the vector."""
    shapes: dict[str, Shape] = {}
    for image in layout.images:
        name, (channels, height, width) = image.leaf.name("image"), image.shape
        shapes[f"{name}.image" if name == VECTOR else name] = (layout.frames * channels, height, width)
    if layout.vector_size:
        shapes[VECTOR] = (layout.vector_size,)
    return shapes


def _make_encoder(layout: ObservationLayout, settings: NetworkSettings) -> nn.Module | None:
    if settings.encoder:
        return build_user_encoder(str(settings.encoder), settings.encoder_args, _input_shapes(layout))
    return ImageEncoder(_input_shapes(layout), settings) if layout.images else None
