"""What a DETR checkpoint's JSON files say about its classes, its shape and its input."""

import json
from dataclasses import dataclass
from typing import Any

from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.vocabulary import normalise_name

# COCO numbers 90 categories but labels 80. DETR has outputs for the other ten, never trained.
_UNLABELLED_IN_COCO = {
    12: "street_sign",
    26: "hat",
    29: "shoe",
    30: "eye_glasses",
    45: "plate",
    66: "mirror",
    68: "window",
    69: "desk",
    71: "door",
    83: "blender",
}
_SUPPORTED = {
    "model_type": "detr",
    "activation_function": "relu",
    "position_embedding_type": "sine",
    "num_channels": 3,
}


@dataclass(frozen=True, slots=True)
class DetrSpec:
    classes: dict[int, str]  # by output index, without the unused ones
    encoder_heads: int
    decoder_heads: int
    dilated: bool  # the last stage keeps its resolution, as in the DC5 models
    short_side: int
    long_side: int
    pixel_mean: tuple[float, ...]
    pixel_std: tuple[float, ...]

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        """The size to which transformers' processor scales a picture, rounding included."""
        short, long = sorted((height, width))
        exact: float = self.short_side
        if long / short * self.short_side > self.long_side:
            exact = self.long_side * short / long
        if round(exact) == short:
            return height, width
        scaled = max(round(exact), 1), int(exact * long / short)
        return scaled if height <= width else scaled[::-1]


def parse_spec(config_json: bytes, processor_json: bytes | None, name: str) -> DetrSpec:
    try:
        config = json.loads(config_json)
        processor = json.loads(processor_json or "{}")
        _refuse_other_architectures(config, name)
        short_side, long_side = _read_sides(processor, name)
        backbone = config.get("backbone_config") or {}
        return DetrSpec(
            classes=_read_classes(config.get("id2label", {0: "LABEL_0", 1: "LABEL_1"})),
            encoder_heads=int(config.get("encoder_attention_heads", 8)),
            decoder_heads=int(config.get("decoder_attention_heads", 8)),
            dilated=bool(config.get("dilation")) or backbone.get("output_stride") == 16,
            short_side=short_side,
            long_side=long_side,
            pixel_mean=tuple(processor.get("image_mean", (0.485, 0.456, 0.406))),
            pixel_std=tuple(processor.get("image_std", (0.229, 0.224, 0.225))),
        )
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"The JSON files of the weights {name} are damaged: {error}.") from error


def _refuse_other_architectures(config: dict[str, Any], name: str) -> None:
    for key, expected in _SUPPORTED.items():
        if config.get(key, expected) != expected:
            raise UsageError(
                f"The weights {name} have {key}={config[key]!r}, but --detector detr "
                f"needs {expected!r}, as in facebook/detr-resnet-50."
            )


def _read_sides(processor: dict[str, Any], name: str) -> tuple[int, int]:
    size = processor.get("size", 800)
    if isinstance(size, int):
        return size, int(processor.get("max_size") or 1333)
    if not size.get("shortest_edge"):
        raise UsageError(
            f"The weights {name} have size={size} in preprocessor_config.json, "
            "but vidgraph needs shortest_edge and longest_edge."
        )
    return int(size["shortest_edge"]), int(size.get("longest_edge") or 1333)


def _read_classes(labels: dict[Any, str]) -> dict[int, str]:
    names = {int(index): normalise_name(str(label)) for index, label in labels.items()}
    is_coco = _UNLABELLED_IN_COCO.items() <= names.items()
    return {
        index: label
        for index, label in sorted(names.items())
        if label != "n/a" and not (is_coco and index in _UNLABELLED_IN_COCO)
    }
