"""Runs frames through a model in batches, on a few threads that each carry one batch at a time.

On a CPU a lane is one core with one frame. Cores then never wait for each other, as they do at the
end of every layer when they share a frame. On a GPU there are two lanes, each with its own stream,
so that one copies and post-processes while the other computes.
"""

import ctypes
import platform
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from vidgraph.schemas.errors import SetupError
from vidgraph.schemas.frames import Frame

ResultT = TypeVar("ResultT")

_MOST_CPU_LANES = 16  # more would queue for the interpreter's lock, and each needs its memory
_MOST_PIXELS_PER_BATCH = 32 * 1920 * 1080


@dataclass(frozen=True, slots=True)
class LanePlan:
    lanes: int
    threads_per_lane: int
    frames_per_batch: int  # a power of two


def plan_lanes(device: torch.device) -> LanePlan:
    if device.type == "cuda":
        return LanePlan(lanes=2, threads_per_lane=1, frames_per_batch=32)
    threads = torch.get_num_threads()
    threads_per_lane = -(-threads // _MOST_CPU_LANES)
    return LanePlan(threads // threads_per_lane, threads_per_lane, frames_per_batch=1)


def _keep_freed_memory() -> None:
    """Stop glibc returning each layer's output to the system, to be faulted in again at once."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_max = -1, -2, -4  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**30)
        mallopt(top_pad, 2**26)


class Lanes:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        plan = plan_lanes(device)
        self._frames_per_batch = plan.frames_per_batch
        self.capacity = plan.lanes * plan.frames_per_batch
        if device.type == "cuda":
            torch.cuda.synchronize()  # the weights were copied on a stream that no lane waits for
        else:
            _keep_freed_memory()
        self._pool = ThreadPoolExecutor(plan.lanes, thread_name_prefix="lane")
        threads, all_started = torch.get_num_threads(), threading.Barrier(plan.lanes)

        def start_lane(_: int) -> None:
            all_started.wait()
            torch.get_num_threads()  # a thread's first call resets its count, so let it happen now
            torch.set_num_threads(plan.threads_per_lane)
            if device.type == "cuda":
                torch.cuda.set_stream(torch.cuda.Stream())

        list(self._pool.map(start_lane, range(plan.lanes)))
        torch.set_num_threads(threads)  # the lanes also changed the default for other threads

    def map(
        self,
        function: Callable[[Sequence[Frame], torch.Tensor], list[ResultT]],
        frames: Sequence[Frame],
    ) -> list[ResultT]:
        """Call `function(batch, rgb)` on batches of like frames; results keep the frames' order.

        No picture is padded, since that would change its result. `rgb` may end in blank pictures,
        so that a GPU sees few batch shapes.
        """
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for index, frame in enumerate(frames):
            alike[frame.rgb.shape, frame.given_boxes_xyxy is None].append(index)
        batches = []
        for indices in alike.values():
            step = self._batch_limit(frames[indices[0]])
            batches += [indices[start : start + step] for start in range(0, len(indices), step)]
        done = self._pool.map(
            lambda batch: self._run(function, [frames[i] for i in batch]), batches
        )
        by_index: dict[int, ResultT] = {}
        for batch, results in zip(batches, done, strict=True):
            by_index.update(zip(batch, results, strict=True))
        return [by_index[index] for index in range(len(frames))]

    def _batch_limit(self, frame: Frame) -> int:
        height, width, _ = frame.rgb.shape
        fitting = max(1, _MOST_PIXELS_PER_BATCH // (height * width))
        return min(self._frames_per_batch, 1 << (fitting.bit_length() - 1))

    @torch.inference_mode()
    def _run(
        self,
        function: Callable[[Sequence[Frame], torch.Tensor], list[ResultT]],
        batch: Sequence[Frame],
    ) -> list[ResultT]:
        size = 1 << (len(batch) - 1).bit_length()
        if size <= self._frames_per_batch:
            try:
                return function(batch, self._upload(batch, size))
            except torch.OutOfMemoryError:
                if size == 1:
                    raise SetupError(
                        "The GPU has too little free memory for one frame. "
                        "Free some, or pass --device cpu."
                    ) from None
                self._frames_per_batch = min(self._frames_per_batch, size // 2)
        # Outside the handler, whose traceback holds on to the failed batch's tensors.
        return self._run(function, batch[: size // 2]) + self._run(function, batch[size // 2 :])

    def _upload(self, batch: Sequence[Frame], size: int) -> torch.Tensor:
        shape, pinned = (size, *batch[0].rgb.shape), self._device.type == "cuda"
        staging = torch.empty(shape, dtype=torch.uint8, pin_memory=pinned)
        np.stack([frame.rgb for frame in batch], out=staging.numpy()[: len(batch)])
        staging[len(batch) :] = 0
        return staging.to(self._device, non_blocking=True)
