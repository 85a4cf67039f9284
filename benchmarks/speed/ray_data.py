"""Decode, detect and write Parquet with Ray Data: tasks preprocess, and actors hold the model.

python -m benchmarks.speed.ray_data VIDEOS OUT      (needs `pip install "ray[data]"`)
"""

import io
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.speed.detectors import BATCH_DTYPE, DEVICE, ON_GPU, SURE_SCORE, load_stock
from benchmarks.speed.footage import ANALYSED_RATE
from vidgraph.models.detr.source import DEFAULT_WEIGHTS
from vidgraph.pipeline.session import local_ray
from vidgraph.stages.decode import VideoReader


def decode(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    from transformers import DetrImageProcessor

    processor = DetrImageProcessor.from_pretrained(DEFAULT_WEIGHTS)
    with VideoReader(io.BytesIO(row["bytes"]), fps=ANALYSED_RATE) as reader:
        for group in reader.groups():
            for frame in group.frames:
                pixels = processor(images=frame.rgb, return_tensors="pt").pixel_values[0].numpy()
                size = np.array(frame.rgb.shape[:2])
                yield {"path": row["path"], "frame": frame.index, "size": size, "pixels": pixels}


class Detect:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)  # Ray would leave the baseline one core
        self.processor, self.model = load_stock()
        self.model.to(BATCH_DTYPE)

    @torch.inference_mode()
    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, Any]:
        outputs = self.model(pixel_values=torch.tensor(batch["pixels"]).to(DEVICE, BATCH_DTYPE))
        found = self.processor.post_process_object_detection(
            outputs, target_sizes=batch["size"].tolist(), threshold=SURE_SCORE
        )
        counts = [len(one["scores"]) for one in found]
        columns = {key: np.repeat(batch[key], counts) for key in ("path", "frame")}
        for key in ("labels", "scores", "boxes"):
            columns[key] = torch.cat([one[key] for one in found]).cpu().numpy()
        corners = dict(zip(("x1", "y1", "x2", "y2"), columns.pop("boxes").T, strict=True))
        return columns | corners


def main(videos: str, out: str) -> None:
    with local_ray():
        import ray.data

        frames = ray.data.read_binary_files(videos, include_paths=True).flat_map(decode)
        frames.map_batches(
            Detect,
            fn_constructor_args=(torch.get_num_threads(),),
            compute=ray.data.ActorPoolStrategy(size=max(torch.cuda.device_count(), 1)),
            batch_size=32 if ON_GPU else 1,  # on a CPU, larger batches are no faster
            **({"num_gpus": 1} if ON_GPU else {"num_cpus": 1}),
        ).write_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
