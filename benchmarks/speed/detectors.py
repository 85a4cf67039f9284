"""Detection alone, each way in a process of its own. It prints its figures as JSON.

python -m benchmarks.speed.detectors loop|batched|kept VIDEOS FRAMES REFERENCE.npz
"""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.speed.footage import analysed_frames
from benchmarks.speed.measure import Figures, spread
from vidgraph.models.detr.source import DEFAULT_WEIGHTS, resolve
from vidgraph.models.loading import load_detector
from vidgraph.schemas.boxes import box_iou
from vidgraph.schemas.config import Config
from vidgraph.schemas.frames import Frame
from vidgraph.stages.lanes import Lanes

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
BATCH_DTYPE = torch.float16 if ON_GPU else torch.float32
SURE_SCORE = SAME_BOX_IOU = 0.9


def load_stock() -> tuple:
    from transformers import DetrForObjectDetection, DetrImageProcessor

    model = DetrForObjectDetection.from_pretrained(DEFAULT_WEIGHTS).to(DEVICE)
    return DetrImageProcessor.from_pretrained(DEFAULT_WEIGHTS), model


@torch.no_grad()
def loop(videos: Path, frames: int, reference: Path) -> Figures:
    """The model card's steps on each frame. Start-up, decoding and one warm-up are not timed."""
    processor, model = load_stock()

    def detect(picture: Image.Image) -> np.ndarray:
        outputs = model(**processor(images=picture, return_tensors="pt").to(DEVICE))
        (found,) = processor.post_process_object_detection(
            outputs, target_sizes=[picture.size[::-1]], threshold=SURE_SCORE
        )
        return torch.column_stack([found["boxes"], found["labels"]]).cpu().numpy()

    seconds, sure_boxes = [], []
    for rgb in analysed_frames(videos, frames):
        picture = Image.fromarray(rgb)
        if not seconds:
            detect(picture)
        started = time.perf_counter()
        sure_boxes.append(detect(picture))
        seconds.append(time.perf_counter() - started)
    np.savez(reference, *sure_boxes)
    return {
        "frames": len(seconds),
        "frames_per_s": len(seconds) / sum(seconds),
        "seconds_per_frame": spread(seconds),
    }


@torch.inference_mode()
def batched(videos: Path, frames: int, reference: Path) -> Figures:
    """The stock model alone, on a batch that is already normalised and on the device."""
    size, repeats = (32, 20) if ON_GPU else (4, 2)
    processor, model = load_stock()
    model.to(BATCH_DTYPE)
    pixels = processor(images=list(analysed_frames(videos, size)), return_tensors="pt").pixel_values
    pixels = pixels.to(DEVICE, BATCH_DTYPE)
    rates = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        model(pixel_values=pixels).logits.cpu()
        rates.append(len(pixels) / (time.perf_counter() - started))
    return {
        "batch": len(pixels),
        "dtype": str(BATCH_DTYPE),
        "frames_per_s": float(np.median(rates[1:])),
        "spread": spread(rates[1:]),
    }


def kept(videos: Path, frames: int, reference: Path) -> Figures:
    """How many of the loop's boxes vidgraph's default path finds, before duplicate suppression."""
    config = Config()
    source = resolve(config)
    detector = load_detector(source, config.detect, DEVICE)
    coco_ids = np.array(list(source.spec.classes))

    def detect(batch: Sequence[Frame], rgb: torch.Tensor) -> list[tuple[np.ndarray, np.ndarray]]:
        output = detector(rgb)
        boxes, scores = output.boxes_xyxy.cpu().numpy(), output.class_scores.cpu().numpy()
        return list(zip(boxes, scores, strict=True))[: len(batch)]

    sure_boxes = list(np.load(reference).values())
    pictures = [Frame(0, 0, rgb) for rgb in analysed_frames(videos, len(sure_boxes))]
    lanes = Lanes(torch.device(DEVICE))
    lanes.map(detect, pictures[: lanes.capacity])
    started = time.perf_counter()
    found = lanes.map(detect, pictures)
    seconds = time.perf_counter() - started

    best_ious = []
    for sure, (boxes, scores) in zip(sure_boxes, found, strict=True):
        same_label = sure[:, 4:] == coco_ids[scores.argmax(axis=1)]
        matches = same_label & (scores.max(axis=1) >= config.detect.threshold)
        best_ious += (box_iou(sure[:, None, :4], boxes[None]) * matches).max(axis=1).tolist()
    return {
        "frames": len(pictures),
        "frames_per_s": len(pictures) / seconds,
        "stock_boxes": len(best_ious),
        "kept": sum(iou >= SAME_BOX_IOU for iou in best_ious),
        "iou": spread(best_ious) if best_ious else None,
    }


if __name__ == "__main__":
    way = {"loop": loop, "batched": batched, "kept": kept}[sys.argv[1]]
    print(json.dumps(way(Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))))
