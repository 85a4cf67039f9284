"""Faster R-CNN on detectron2, with a C4, DC5 or FPN backbone."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.data import MetadataCatalog
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling import build_model
from detectron2.modeling.roi_heads import Res5ROIHeads
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference
from detectron2.structures import Boxes, ImageList, Instances
from torch import nn
from torch.nn.functional import interpolate, pad
from torch.nn.utils import fuse_conv_bn_weights
from torch.nn.utils.rnn import pad_sequence
from torch.utils.weak import WeakIdKeyDictionary

from vidgraph.models.detector import DetectorOutput
from vidgraph.models.faster_rcnn_source import FasterRcnnSource
from vidgraph.models.state import load_whole, read_state
from vidgraph.schemas.errors import SetupError
from vidgraph.schemas.vocabulary import normalise_name

_HEADS = ("Res5ROIHeads", "StandardROIHeads")
_MAP_STRIDE = 16
_CLASSIFIER = "roi_heads.box_predictor.cls_score"

# detectron2's anchors use a default that torch plans to remove. A user can do nothing about it.
warnings.filterwarnings("ignore", "torch.meshgrid", UserWarning)


class FasterRcnn:
    """A `Detector`. Its feature map is the one of stride 16: res4, or an FPN's p4."""

    def __init__(self, source: FasterRcnnSource, device: str) -> None:
        self._device = torch.device(device)
        state = read_state(source.data, source.filename)
        try:
            self._cfg = _build_config(source)
            self.class_names: Sequence[str] = source.class_names or _known_classes(self._cfg)
            model = build_model(self._cfg).eval()
        except (KeyError, ValueError, AssertionError) as error:
            raise SetupError(f"detectron2 cannot build a model from the config: {error}") from error
        _load(model, state, source.filename, len(self.class_names))
        _fold_batch_norms(model)
        self._model = model.to(self._device, memory_format=torch.channels_last)
        self._heads = model.roi_heads
        self._is_c4 = isinstance(self._heads, Res5ROIHeads)
        self._pooler = self._heads.pooler if self._is_c4 else self._heads.box_pooler
        self._threshold = source.threshold
        self._half = self._device.type == "cuda" and not source.fp32

        self._levels = self._cfg.MODEL.ROI_HEADS.IN_FEATURES
        shapes = [model.backbone.output_shape()[name] for name in self._levels]
        self._level = min(range(len(shapes)), key=lambda i: abs(shapes[i].stride - _MAP_STRIDE))
        self._stride: int = shapes[self._level].stride
        # An FPN pools each box on the level for its size, so a map's siblings live as long as it.
        self._other_levels = WeakIdKeyDictionary()
        self.map_channels: int = shapes[self._level].channels
        self.visual_size: int = self._heads.box_predictor.cls_score.in_features

    @torch.inference_mode()
    def __call__(self, rgb: torch.Tensor, *, detect: bool = True) -> DetectorOutput:
        count, height, width, _ = rgb.shape
        images = self._prepare(rgb)
        resized_height, resized_width = images.image_sizes[0]
        scale_x, scale_y = resized_width / width, resized_height / height
        with self._precision():
            maps = self._model.backbone(images.tensor)
        if detect:
            boxes, class_scores = self._detect(images, maps)
            boxes[..., 0::2] /= scale_x
            boxes[..., 1::2] /= scale_y
        else:
            boxes = images.tensor.new_zeros(count, 0, 4)
            class_scores = images.tensor.new_zeros(count, 0, len(self.class_names))
        map_scale = (scale_x / self._stride, scale_y / self._stride)
        feature_map = maps.pop(self._levels[self._level])
        self._other_levels[feature_map] = maps
        return DetectorOutput(boxes, class_scores, feature_map, map_scale)

    @torch.inference_mode()
    def visual_vectors(self, feature_map: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        """What the box classifier reads at these boxes, on a map that this detector returned."""
        if not len(rois):
            return rois.new_zeros(0, self.visual_size)
        maps = {**self._other_levels[feature_map], self._levels[self._level]: feature_map}
        pictures, order = rois[:, 0].long().sort(stable=True)
        counts = pictures.bincount(minlength=len(feature_map)).tolist()
        boxes = [Boxes(own) for own in (rois[order, 1:] * self._stride).split(counts)]
        return self._box_vectors(maps, boxes)[order.argsort()]

    def _precision(self) -> torch.autocast:
        return torch.autocast(self._device.type, enabled=self._half)

    def _prepare(self, rgb: torch.Tensor) -> ImageList:
        """What `DefaultPredictor` does to one picture with PIL, for a batch on the device."""
        settings = self._cfg.INPUT
        pictures = rgb.permute(0, 3, 1, 2)
        size = tuple(pictures.shape[2:])
        if settings.MIN_SIZE_TEST:  # 0 means no resizing
            size = ResizeShortestEdge.get_output_shape(
                *size, settings.MIN_SIZE_TEST, settings.MAX_SIZE_TEST
            )
        # Only the CPU resizes bytes, and there it rounds as PIL does.
        pictures = pictures.float() if pictures.is_cuda else pictures
        pictures = interpolate(pictures, size, mode="bilinear", antialias=True)
        if settings.FORMAT == "BGR":
            pictures = pictures.flip(1)
        pictures = (pictures - self._model.pixel_mean) / self._model.pixel_std
        multiple = max(self._model.backbone.size_divisibility, 1)
        pictures = pad(pictures, (0, -size[1] % multiple, 0, -size[0] % multiple))
        return ImageList(pictures.contiguous(memory_format=torch.channels_last), [size] * len(rgb))

    def _box_vectors(self, maps: dict[str, torch.Tensor], boxes: list[Boxes]) -> torch.Tensor:
        # RoIAlign rounds the boxes to the map's type, which in half precision is whole pixels.
        pooled = self._pooler([maps[name].float() for name in self._levels], boxes)
        with self._precision():
            if self._is_c4:
                return self._heads.res5(pooled).mean(dim=(2, 3)).float()
            return self._heads.box_head(pooled).flatten(1).float()

    def _detect(
        self, images: ImageList, maps: dict[str, torch.Tensor]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """detectron2's inference, but keeping every class's score of each box that it returns."""
        with self._precision():
            proposals: list[Instances] = self._model.proposal_generator(images, maps)[0]
        vectors = self._box_vectors(maps, [each.proposal_boxes for each in proposals])
        predictor = self._heads.box_predictor
        predictions = predictor(vectors)
        if not predictions[0].isfinite().all():  # detectron2 would drop those boxes in silence
            raise SetupError(
                "Faster R-CNN's scores are not finite. Its weights are damaged, or overflow "
                "16-bit numbers: then set detect.precision to fp32."
            )
        probabilities = predictor.predict_probs(predictions, proposals)
        found, kept = fast_rcnn_inference(
            predictor.predict_boxes(predictions, proposals),
            probabilities,
            images.image_sizes,
            self._threshold,
            predictor.test_nms_thresh,
            predictor.test_topk_per_image,
        )
        class_scores = []
        for instances, rows, candidates in zip(found, kept, probabilities, strict=True):
            scores = candidates[rows, :-1]
            # A proposal comes back once per class above the threshold. Only its best one counts.
            class_scores.append(scores * (scores.argmax(dim=1) == instances.pred_classes)[:, None])
        boxes = [instances.pred_boxes.tensor for instances in found]
        return pad_sequence(boxes, batch_first=True), pad_sequence(class_scores, batch_first=True)


def box_classifier(source: FasterRcnnSource) -> Callable[[np.ndarray], np.ndarray]:
    """From boxes' `visual` vectors to their class scores, given that none is background."""
    state = read_state(source.data, source.filename)
    weight, bias = (state[f"{_CLASSIFIER}.{part}"][:-1].float() for part in ("weight", "bias"))
    return lambda visual: (torch.tensor(visual) @ weight.T + bias).softmax(dim=1).numpy()


def _build_config(source: FasterRcnnSource) -> CfgNode:
    cfg = get_cfg()
    # A config saved by another version of detectron2 has keys that this one lacks.
    cfg.set_new_allowed(True)
    cfg.merge_from_other_cfg(CfgNode(source.settings))
    cfg.MODEL.DEVICE = "cpu"
    cfg.MODEL.MASK_ON = cfg.MODEL.KEYPOINT_ON = False
    if source.class_names:
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(source.class_names)
    if cfg.MODEL.ROI_HEADS.NAME not in _HEADS:
        raise ValueError(
            f"ROI_HEADS.NAME is {cfg.MODEL.ROI_HEADS.NAME}, not {' or '.join(_HEADS)}."
        )
    if cfg.MODEL.PROPOSAL_GENERATOR.NAME != "RPN":
        raise ValueError(
            f"its proposals come from {cfg.MODEL.PROPOSAL_GENERATOR.NAME}, not an RPN."
        )
    return cfg


def _known_classes(cfg: CfgNode) -> tuple[str, ...]:
    count = cfg.MODEL.ROI_HEADS.NUM_CLASSES
    for dataset in cfg.DATASETS.TRAIN:
        if len(names := MetadataCatalog.get(dataset).get("thing_classes", ())) == count:
            return tuple(map(normalise_name, names))
    raise SetupError(
        f"The detectron2 config does not name its {count} classes. List them, in the order of "
        "their ids, in detect.class_names."
    )


def _load(model: nn.Module, state: dict[str, torch.Tensor], name: str, class_count: int) -> None:
    biases = state.get(f"{_CLASSIFIER}.bias")
    if biases is not None and (trained := len(biases) - 1) != class_count:
        raise SetupError(
            f"{name} has {trained} classes, but {class_count} are named. List its own, without "
            "the background, in detect.class_names."
        )
    misfit = f"{name} does not fit the detectron2 config (set detect.config to its own)"
    load_whole(model, state, misfit)
    # A ResNet-50 finds all of its tensors in a ResNet-101's file, and would run on half of it.
    own = model.state_dict()
    for key in state:
        if (
            key.startswith("backbone.")
            and ".res" in key
            and key.endswith(".weight")
            and key not in own
        ):
            raise SetupError(f"{misfit}: the config has no place for {key}.")


def _fold_batch_norms(model: nn.Module) -> None:
    for conv in model.modules():
        if isinstance(conv, Conv2d) and isinstance(
            conv.norm, FrozenBatchNorm2d | nn.BatchNorm2d | nn.SyncBatchNorm
        ):
            norm: Any = conv.norm
            conv.norm = None
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight,
                conv.bias,
                norm.running_mean,
                norm.running_var,
                norm.eps,
                norm.weight,
                norm.bias,
            )
