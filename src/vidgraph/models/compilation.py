"""Applies torch.compile to the input shapes that a job sees often enough to repay it."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

ResultT = TypeVar("ResultT")

# Compiling DETR for a GPU takes about half a minute per shape and saves about 1.4 ms a frame.
BREAK_EVEN_FRAMES = 25_000
_FRAMES_BEFORE_FORECAST = 512
_MOST_SHAPES = 6  # torch stops recompiling a function after eight

logger = logging.getLogger(__name__)
# Compiling is not safe beside another thread's compiled call. On a GPU a call only queues kernels,
# so little waits for this.
_compiler_lock = threading.Lock()


class CompiledWhenWorthwhile(Generic[ResultT]):
    """A function of one batch. A shape is compiled once enough frames of it are still to come.

    That is forecast from the shape's share of the frames so far. Where the job's length is unknown
    or underestimated, as many frames are taken to remain as have been seen.
    """

    def __init__(
        self, function: Callable[[torch.Tensor], ResultT], expected_frames: int | None
    ) -> None:
        self._eager = function
        self._compiled: Callable[[torch.Tensor], ResultT] | None = None
        self._expected_frames = expected_frames or 0
        self._frames_seen: Counter[torch.Size] = Counter()
        self._compiled_shapes: set[torch.Size] = set()
        self._failed = False

    def __call__(self, batch: torch.Tensor) -> ResultT:
        with _compiler_lock:
            self._frames_seen[batch.shape] += len(batch)
            if self._failed or not self._is_worthwhile(batch.shape):
                return self._eager(batch)
            try:
                self._compiled = self._compiled or torch.compile(self._eager, dynamic=False)
                result = self._compiled(batch)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # such as a node without a C compiler, which Triton needs
                logger.warning("torch.compile failed, so the detector runs without it: %s", error)
                self._failed = True
                return self._eager(batch)
            self._compiled_shapes.add(batch.shape)
            return result

    def _is_worthwhile(self, shape: torch.Size) -> bool:
        if shape in self._compiled_shapes:
            return True
        seen = self._frames_seen.total()
        if seen < _FRAMES_BEFORE_FORECAST or len(self._compiled_shapes) >= _MOST_SHAPES:
            return False
        remaining = max(self._expected_frames - seen, seen)
        return remaining * self._frames_seen[shape] / seen >= BREAK_EVEN_FRAMES
