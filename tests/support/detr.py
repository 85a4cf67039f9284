"""DETR's real weights at a small input size: real detections, ten times as fast."""

import json

from vidgraph.models.detr.source import DEFAULT_WEIGHTS
from vidgraph.models.hub import fetch_from_hub


def write_quick_detr(folder, short_side=256):
    """A folder for `--weights`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "model.safetensors"):
        (folder / name).symlink_to(fetch_from_hub(DEFAULT_WEIGHTS, name))
    size = {"shortest_edge": short_side, "longest_edge": short_side * 5 // 3}
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": size}))
    return folder
