"""The body of a model's actor: it loads the model, and batches the calls of many tasks."""

import errno
import os
import queue
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

from vidgraph.models.catalog import Checkpoint
from vidgraph.models.loading import PerceptionSource
from vidgraph.schemas.config import Config
from vidgraph.schemas.errors import SetupError, VidgraphError

PERCEIVER, PREDICTOR = "detector", "predicate model"
_THREADS_BESIDE_A_GPU = 2
# Below this, a checkpoint's kernels are too short to repay taking turns on the detector's GPU.
_GPU_CHECKPOINT_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class Loaded:
    """A model ready to answer. `run` takes the items of one or more calls, and answers each."""

    run: Callable[[Sequence[Any]], Sequence[Any]]
    facts: "ModelFacts"
    callers: int = 1  # threads that call `run` at once


@dataclass(frozen=True, slots=True)
class ModelFacts:
    device: str
    batch_size: int = 1
    class_names: tuple[str, ...] = ()
    vector_sizes: dict[str, int] = field(default_factory=dict)


class Loader(Protocol):
    def load(self, *, has_gpu: bool, threads: int) -> Loaded: ...


@dataclass(frozen=True, slots=True)
class PerceiverLoader:
    config: Config
    source: PerceptionSource
    features: tuple[str, ...]
    expected_frames: int | None

    def load(self, *, has_gpu: bool, threads: int) -> Loaded:
        device = _set_up_torch(self.config.device, has_gpu, threads)
        from vidgraph.stages.perceive import Perceiver

        perceiver = Perceiver(
            self.source,
            self.config.detect,
            self.features,
            device=device,
            expected_frames=self.expected_frames,
        )
        facts = ModelFacts(
            device, perceiver.batch_size, tuple(perceiver.class_names), perceiver.vector_sizes
        )
        # With two callers, one batch is being prepared while the other is on the device.
        return Loaded(perceiver, facts, callers=2)


@dataclass(frozen=True, slots=True)
class PredictorLoader:
    config: Config
    checkpoints: tuple[Checkpoint, ...]

    def load(self, *, has_gpu: bool, threads: int) -> Loaded:
        is_large = sum(len(found.data) for found in self.checkpoints) > _GPU_CHECKPOINT_BYTES
        wanted = "cpu" if self.config.device == "auto" and not is_large else self.config.device
        device = _set_up_torch(wanted, has_gpu, threads)
        from vidgraph.stages.predict import Predictor

        predictor = Predictor(
            self.checkpoints,
            min_score=self.config.min_score,
            settings=self.config.relate,
            device=device,
        )
        return Loaded(lambda scenes: [predictor(scene) for scene in scenes], ModelFacts(device))


def _set_up_torch(wanted: str, has_gpu: bool, threads: int) -> str:
    """The device to use. Ray gives every worker one thread, whatever the node has."""
    os.environ["OMP_NUM_THREADS"] = str(threads)
    import torch

    on_gpu = has_gpu and wanted != "cpu" and torch.cuda.is_available()
    if wanted == "cuda" and not on_gpu:
        raise SetupError(
            "--device cuda: the node declares a GPU, but PyTorch cannot use one. "
            "Install a CUDA build of PyTorch and its driver, or pass --device cpu."
        )
    torch.set_num_threads(min(threads, _THREADS_BESIDE_A_GPU) if on_gpu else threads)
    return "cuda" if on_gpu else "cpu"


def describe_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(": ")


def as_setup_error(error: BaseException) -> VidgraphError | None:
    """The error that should stop the job, if this one would strike every video."""
    if isinstance(error, ImportError):
        return SetupError(f"A worker lacks a library. {describe_exception(error)}")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return SetupError("A worker's temporary folder is full. Free space there, or set TMPDIR.")
    return error if isinstance(error, SetupError) else None


@dataclass(frozen=True, slots=True)
class _Call:
    items: Sequence[Any]
    size: int
    answer: Future[tuple[Sequence[Any] | Exception, float]]


class ModelServer:
    """Its methods run in threads of their own."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[_Call] = queue.SimpleQueue()
        self._facts: Future[ModelFacts] = Future()
        self._taking = threading.Lock()
        self._last_answer = 0.0

    def serve(self, loader: Loader, *, has_gpu: bool, threads: int) -> VidgraphError:
        """Returns only if the model cannot be loaded, so the driver learns at once of either
        that or the actor's death."""
        try:
            model = loader.load(has_gpu=has_gpu, threads=threads)
        except VidgraphError as error:
            return error
        except Exception as error:
            return SetupError(f"Cannot load a model. {describe_exception(error)}")
        self._facts.set_result(model.facts)
        for _ in range(model.callers - 1):
            threading.Thread(target=self._answer_calls, args=(model,), daemon=True).start()
        return self._answer_calls(model)

    def facts(self) -> ModelFacts:
        """Waits until the model is loaded."""
        return self._facts.result()

    def call(self, items: Sequence[Any], size: int) -> tuple[Sequence[Any] | Exception, float]:
        """An answer per item or else the error, and the model's seconds. `size` fills a batch."""
        call = _Call(items, size, Future())
        self._calls.put(call)
        return call.answer.result()

    def _answer_calls(self, model: Loaded) -> NoReturn:
        while True:
            self._answer(model, self._take_batch(model.facts.batch_size))

    def _take_batch(self, batch_size: int) -> list[_Call]:
        """Whatever is waiting. Batches fill by themselves once the model is the slowest part."""
        with self._taking:
            calls = [self._calls.get()]
            while sum(call.size for call in calls) < batch_size and not self._calls.empty():
                calls.append(self._calls.get())
        return calls

    def _answer(self, model: Loaded, calls: list[_Call]) -> None:
        started = time.perf_counter()
        try:
            answers = iter(model.run([item for call in calls for item in call.items]))
        except Exception as error:
            if len(calls) > 1:  # so that only the guilty video fails
                for call in calls:
                    self._answer(model, [call])
            else:
                calls[0].answer.set_result((_portable(error), 0.0))
            return
        # Time that two batches share is counted once.
        now = time.perf_counter()
        busy_s, self._last_answer = now - max(started, self._last_answer), now
        total = max(sum(call.size for call in calls), 1)
        for call in calls:
            own = [next(answers) for _ in call.items]
            call.answer.set_result((own, busy_s * call.size / total))


class ModelError(Exception):
    """A model raised something unforeseen. Its actor may be unusable, as after a CUDA error."""


def _portable(error: Exception) -> Exception:
    """An error that a process without torch can unpickle."""
    traceback.print_exception(error)  # into Ray's log of this worker
    if isinstance(error, VidgraphError):
        return error
    return as_setup_error(error) or ModelError(describe_exception(error))
