"""DETR as a `Detector`: from uint8 pictures to boxes, class scores and the backbone's map."""

import torch
import torch.nn.functional as F
from safetensors import SafetensorError

from vidgraph.models.detector import DetectorOutput
from vidgraph.models.detr.backbone import ResNet
from vidgraph.models.detr.layers import Arithmetic
from vidgraph.models.detr.source import DetrSource
from vidgraph.models.detr.transformer import Transformer
from vidgraph.models.detr.weights import read_weights
from vidgraph.models.pooling import pool_rois
from vidgraph.schemas.errors import SetupError


class Detr:
    def __init__(self, source: DetrSource, device: str) -> None:
        spec = self._spec = source.spec
        on = torch.device(device)
        arithmetic = Arithmetic(
            on, torch.float32, on.type == "cpu" and torch.backends.mkldnn.is_available()
        )
        try:
            weights = read_weights(source.tensors())
            self._backbone = ResNet(weights, arithmetic, dilated=spec.dilated)
            self._transformer = Transformer(weights, spec, arithmetic)
        except (SafetensorError, KeyError) as error:
            raise SetupError(f"The weights {source.name} are not a ResNet DETR: {error}") from error
        self.class_names = tuple(spec.classes.values())
        self.map_channels = self.visual_size = weights["input_projection.weight"].shape[1]
        self._class_indices = torch.tensor(list(spec.classes), device=on)
        self._mean = 255 * torch.tensor(spec.pixel_mean, device=on)[:, None, None]
        self._std = 255 * torch.tensor(spec.pixel_std, device=on)[:, None, None]

    @torch.inference_mode()
    def __call__(self, rgb: torch.Tensor, *, detect: bool = True) -> DetectorOutput:
        count, height, width, _ = rgb.shape
        size = self._spec.input_size(height, width)
        pixels = F.interpolate(rgb.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True)
        feature_map = self._backbone(
            ((pixels - self._mean) / self._std).contiguous(memory_format=torch.channels_last)
        )
        scale = (size[1] / width / 32, size[0] / height / 32)
        if not detect:
            return DetectorOutput(
                torch.zeros(count, 0, 4),
                torch.zeros(count, 0, len(self.class_names)),
                feature_map,
                scale,
            )
        logits, boxes = self._transformer(feature_map)
        centres, sides = boxes.split(2, dim=-1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=-1)
        corners[..., 0::2] *= width
        corners[..., 1::2] *= height
        return DetectorOutput(
            corners, logits.softmax(-1)[..., self._class_indices], feature_map, scale
        )

    def visual_vectors(self, feature_map: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        return pool_rois(feature_map, rois)
