"""DETR as a `Detector`: from uint8 pictures to boxes, class scores and the backbone's map."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from safetensors import SafetensorError

from vidgraph.models.compilation import CompiledWhenWorthwhile
from vidgraph.models.detector import DetectorOutput
from vidgraph.models.detr.arithmetic import Arithmetic
from vidgraph.models.detr.backbone import ResNet
from vidgraph.models.detr.source import DetrSource
from vidgraph.models.detr.transformer import Transformer
from vidgraph.models.detr.weights import read_weights
from vidgraph.models.pooling import pool_rois
from vidgraph.schemas.errors import SetupError

_MOST_PIXELS_RESIZED_AT_ONCE = 2**25


def resize_in_floats(pictures: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    """CUDA cannot resize uint8. A few pictures at a time keep the float copy of 4K video small."""
    step = max(1, _MOST_PIXELS_RESIZED_AT_ONCE // pictures[0, 0].numel())
    return torch.cat([_resize(part.float(), size).round_().byte() for part in pictures.split(step)])


def _resize(pictures: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    return F.interpolate(pictures, size, mode="bilinear", antialias=True)


class Detr:
    def __init__(
        self, source: DetrSource, arithmetic: Arithmetic, expected_frames: int | None = None
    ) -> None:
        spec, device = source.spec, arithmetic.device
        try:
            weights = read_weights(source.tensors())
            self._backbone = ResNet(weights, arithmetic, dilated=spec.dilated)
            self._transformer = Transformer(weights, spec, arithmetic)
        except SafetensorError as error:
            raise SetupError(f"The weights {source.name} are damaged: {error}.") from error
        except KeyError as error:
            raise SetupError(
                f"The weights {source.name} lack {error}. DETR must have a ResNet backbone."
            ) from error
        self.class_names: Sequence[str] = tuple(spec.classes.values())
        self.map_channels = self.visual_size = weights["input_projection.weight"].shape[1]
        self._spec, self._dtype = spec, arithmetic.dtype
        self._class_indices = torch.tensor(list(spec.classes), device=device)
        self._mean = 255 * torch.tensor(spec.pixel_mean, device=device)[:, None, None]
        self._std = 255 * torch.tensor(spec.pixel_std, device=device)[:, None, None]
        self._resize = _resize
        self._run_backbone: Callable[[torch.Tensor], torch.Tensor] = self._extract_map
        self._run_transformer: Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
        self._run_transformer = self._transformer
        if device.type == "cuda":
            self._resize = resize_in_floats
            self._run_backbone = CompiledWhenWorthwhile(self._extract_map, expected_frames)
            self._run_transformer = CompiledWhenWorthwhile(self._transformer, expected_frames)

    @torch.inference_mode()
    def __call__(self, rgb: torch.Tensor, *, detect: bool = True) -> DetectorOutput:
        count, height, width, _ = rgb.shape
        size = self._spec.input_size(height, width)
        feature_map = self._run_backbone(self._resize(rgb.permute(0, 3, 1, 2), size))
        stride = 16 if self._spec.dilated else 32
        map_scale_xy = (size[1] / width / stride, size[0] / height / stride)
        if not detect:
            boxes = self._mean.new_zeros(count, 0, 4)
            scores = self._mean.new_zeros(count, 0, len(self.class_names))
            return DetectorOutput(boxes, scores, feature_map, map_scale_xy)
        logits, shares = self._run_transformer(feature_map)
        centres, sides = shares.split(2, dim=-1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=-1)
        boxes[..., 0::2] *= width
        boxes[..., 1::2] *= height
        scores = logits.softmax(-1)[..., self._class_indices]
        return DetectorOutput(boxes, scores, feature_map, map_scale_xy)

    def visual_vectors(self, feature_map: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        return pool_rois(feature_map, rois)

    def _extract_map(self, pictures: torch.Tensor) -> torch.Tensor:
        pixels = pictures.float().sub_(self._mean).div_(self._std).to(self._dtype)
        return self._backbone(pixels.contiguous(memory_format=torch.channels_last))
