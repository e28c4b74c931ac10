"""From observation rows to the outputs of named heads: with gradients in torch, or as fast as it goes."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.config.settings import Settings
from whyrl.core.spaces.observations import ImagePart, ObservationLayout
from whyrl.core.state import stateful
from whyrl.nets.compiled_pass import CompiledPass, Pass, TorchPass
from whyrl.nets.encoders import VECTOR, ImageEncoder, Shape, build_user_encoder, feature_count, one_or_all
from whyrl.nets.flat_parameters import flatten_parameters, torch_device
from whyrl.nets.kernels.mlp_inference import mlp_forward
from whyrl.nets.kernels.patches import find_patches
from whyrl.nets.layers.convolutions import PreprocessedPatches
from whyrl.nets.layers.mlp import MLP
from whyrl.nets.normalizer import Normalizer
from whyrl.nets.pixels import frame_differences, scale_pixels
from whyrl.system.memory import keep_freed_memory

MAX_COMPILED_WEIGHTS = 200_000  # weights in a head; past this, torch's matrix products are the faster
_TORCH_CHUNK = 256  # rows; bounds the memory of a pass over a whole stretch of images


class Head(NamedTuple):
    outputs: int
    gain: float = 1.0  # of the last layer's first weights


class ObservationTensors(NamedTuple):
    """Observations as tensors in the environment's units, for a pass that is traced to be exported."""

    pixels: list[Tensor]  # [batch, frames * channels, height, width] for each image
    vector: Tensor | None  # [batch, frames * entries]


@stateful("normalizer", "module")
class Network:
    """An encoder if the observation needs one, shared by the heads. A `Head` becomes an MLP.

    `parts` are trained and saved with the rest, but their owner calls them.

    All trained parameters are views of one flat tensor, so the compiled pass always sees the current weights.
    """

    def __init__(
        self,
        layout: ObservationLayout,
        settings: Settings,
        heads: Mapping[str, Head | nn.Module],
        *,
        encoder: nn.Module | None = None,
        parts: Mapping[str, nn.Module] | None = None,
        free_parameters: Mapping[str, Tensor] | None = None,
        normalizer: Normalizer | None = None,
    ) -> None:
        self._layout = layout
        if layout.images:
            keep_freed_memory()
        self._device = torch_device(settings.gpu)
        self._on_cpu, self._uses_tanh = settings.gpu < 0, settings.activation == "tanh"
        self.normalizer = normalizer or Normalizer(layout.is_continuous & settings.normalize_observations)
        self._encoder = encoder or _encoder(layout, settings)
        self._show = frame_differences if settings.frame_differences else scale_pixels
        self._in_bfloat16 = settings.precision == "bfloat16"
        self._heads: dict[str, Any] = {
            name: self._mlp(head, settings) if isinstance(head, Head) else head
            for name, head in heads.items()
        }
        members = {"encoder": self._encoder, **self._heads, **(parts or {})}
        self.module = nn.ModuleDict(members)
        for name, start in (free_parameters or {}).items():
            self.module.register_parameter(name, nn.Parameter(start))
        self.module.to(self._device)
        self._flat = flatten_parameters(self.parameters(), self._device)
        sizes = [sum(weights.numel() for weights in head.parameters()) for head in self._heads.values()]
        compiled = self._encoder is None and self._on_cpu and max(sizes) <= MAX_COMPILED_WEIGHTS
        self._tables = {name: head.layer_table() for name, head in self._heads.items()} if compiled else {}
        self._flat_view = self._flat.numpy() if compiled else None

    @property
    def flat(self) -> Tensor:
        return self._flat

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.module.parameters() if parameter.requires_grad]

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array) if self._on_cpu else torch.from_numpy(array).to(self._device)

    def update_normalizer(self, obs: np.ndarray) -> None:
        self.normalizer.update(self._layout.vector(obs))

    def forward(self, obs: np.ndarray, *, learning: bool = True) -> list[Tensor]:
        """Every head's output [batch, outputs]. `learning` is the mode that an encoder is put in."""
        features = self._features(obs, learning=learning)
        return [head.forward(features) for head in self._heads.values()]

    def learning_pass(self, obs: np.ndarray) -> Pass:
        """As `forward`, for a loss whose slope is worked out by hand."""
        if self._flat_view is None:
            return TorchPass(self.forward(obs))
        tables, inputs = list(self._tables.values()), self.normalizer.apply(obs)
        return CompiledPass(self._flat_view, tables, inputs, use_tanh=self._uses_tanh)

    def trace(self, seen: ObservationTensors) -> list[Tensor]:
        """As `forward`, with nothing outside torch."""
        pairs = zip(seen.pixels, self._layout.images, strict=True)
        parts = [self._show(pixels, image, torch.float32) for pixels, image in pairs]
        parts += [] if seen.vector is None else [self.normalizer.trace(seen.vector)]
        features = parts[0] if self._encoder is None else self._encoder(self._by_name(parts))
        return [head.forward(features) for head in self._heads.values()]

    def infer(self, head: str, obs: np.ndarray) -> np.ndarray:
        """One head's output, with no gradient and no side effect."""
        if self._tables:
            inputs = self.normalizer.apply(obs)
            return mlp_forward(self._flat_view, self._tables[head], self._uses_tanh, inputs)
        with torch.no_grad():
            chunks = (obs[start : start + _TORCH_CHUNK] for start in range(0, len(obs), _TORCH_CHUNK))
            outputs = [self._heads[head](self._features(chunk, learning=False)) for chunk in chunks]
        return torch.cat(outputs).cpu().numpy()

    def scaled_pixels(self, obs: np.ndarray, image: ImagePart) -> Tensor:
        return scale_pixels(self._pixels(obs, image), image, torch.float32)

    def copy_weights(self, source: "Network") -> None:
        self._flat.copy_(source.flat)
        if self._encoder is not None:  # It may have buffers and frozen weights too.
            self._encoder.load_state_dict(source.module["encoder"].state_dict())

    def histograms(self) -> Iterator[tuple[str, np.ndarray]]:
        for name, parameter in self.module.named_parameters():
            yield f"weights/{name}", parameter.detach().cpu().numpy()
            if parameter.grad is not None:
                yield f"gradients/{name}", parameter.grad.cpu().numpy()

    def _mlp(self, head: Head, settings: Settings) -> MLP:
        layout, encoder = self._layout, self._encoder
        features = layout.vector_size if encoder is None else feature_count(encoder, _shapes(layout))
        widths = [features, *settings.hidden, head.outputs]
        return MLP(widths, activation=settings.activation, output_gain=head.gain)

    def _features(self, obs: np.ndarray, *, learning: bool) -> Tensor:
        if self._encoder is None:
            return self.tensor(self.normalizer.apply(obs))
        if self._encoder.training != learning:
            self._encoder.train(learning)
        return self._encoder(self._encoder_inputs(obs))

    def _pixels(self, obs: np.ndarray, image: ImagePart) -> Tensor:
        return self.tensor(np.require(self._layout.pixels(obs, image), requirements=["ALIGNED"]))

    def _shown(self, obs: np.ndarray, number: int) -> Tensor | PreprocessedPatches:
        image = self._layout.images[number]
        own = self._encoder if isinstance(self._encoder, ImageEncoder) and image.dtype == np.uint8 else None
        windows = own.windows[number] if own and self._on_cpu else None
        if windows and (patches := find_patches(self._layout.pixels(obs, image), windows)):
            blocks = self._show(torch.from_numpy(patches.blocks)[None], image, torch.float32)
            return PreprocessedPatches(blocks, patches.sources)
        # bfloat16 holds any byte, and any difference of two, exactly.
        dtype = torch.bfloat16 if own and self._in_bfloat16 else torch.float32
        return self._show(self._pixels(obs, image), image, dtype)

    def _encoder_inputs(self, obs: np.ndarray) -> Any:
        layout = self._layout
        parts = [self._shown(obs, number) for number in range(len(layout.images))]
        if layout.vector_size:
            parts.append(self.tensor(self.normalizer.apply(layout.vector(obs))))
        return self._by_name(parts)

    def _by_name(self, parts: list[Any]) -> Any:
        return one_or_all(dict(zip(_shapes(self._layout), parts, strict=True)))


def _shapes(layout: ObservationLayout) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for image in layout.images:
        name, (channels, height, width) = image.leaf.name("image"), image.shape
        shapes[f"{name}.image" if name == VECTOR else name] = (layout.frames * channels, height, width)
    return shapes | ({VECTOR: (layout.vector_size,)} if layout.vector_size else {})


def _encoder(layout: ObservationLayout, settings: Settings) -> nn.Module | None:
    if settings.encoder:
        return build_user_encoder(str(settings.encoder), settings.encoder_args, _shapes(layout))
    return ImageEncoder(_shapes(layout), settings) if layout.images else None
