"""The Ray task: a bundle of videos in, a stream of reports out. It imports no torch."""

import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

from vidgraph.pipeline.outbox import Outbox
from vidgraph.pipeline.serving import (
    PERCEIVER,
    PREDICTOR,
    ModelError,
    ModelFacts,
    as_setup_error,
    describe_exception,
)
from vidgraph.pipeline.work import TASK, Outcome, Report, Steps, Work
from vidgraph.schemas.errors import VideoError, VidgraphError
from vidgraph.schemas.frames import Detections, FrameGroup

_CALL_FRAMES = 8
_CALL_BYTES = 24 << 20
_MOST_CALLS_AHEAD = 12


@dataclass(frozen=True, slots=True)
class Assignment:
    """What a task has to work with."""

    actors: dict[str, ActorHandle]  # by role
    driver_disk: ActorHandle | None  # None on the driver's own node
    sharers: int  # how many tasks feed its detector
    decode_threads: int


def process_bundle(
    steps: Steps, bundle: Sequence[Work], assignment: Assignment
) -> Iterator[Report | VidgraphError]:
    """The work is done in a thread, so that reports keep coming while a call blocks.

    An error that should stop the job is the last item.
    """
    outbox = Outbox()
    pool = ThreadPoolExecutor(1)
    working = pool.submit(_work_through, steps, bundle, assignment, outbox)
    working.add_done_callback(lambda _: outbox.close())
    pool.shutdown(wait=False)
    yield from outbox.reports()
    if error := working.exception():
        if (fatal := as_setup_error(error)) is None:
            raise error
        yield fatal


def _work_through(
    steps: Steps, bundle: Sequence[Work], assignment: Assignment, outbox: Outbox
) -> None:
    from vidgraph.pipeline.process import VideoProcessor  # the driver needs none of its imports

    disk = assignment.driver_disk
    processor = VideoProcessor(
        steps,
        _ActorModels(assignment, outbox),
        outbox,
        from_driver=partial(_call, disk.read) if disk else None,
        decode_threads=assignment.decode_threads,
    )
    with closing(processor):
        for work in bundle:
            video_id = work.video.video_id
            try:
                outcome = processor(work)
            except VideoError as error:
                outcome = Outcome.failure(video_id, str(error))
            except ModelError as error:
                role, cause = error.args
                outcome = Outcome.failure(video_id, f"The {role} raised {cause}", blame=role)
            except Exception as error:
                if isinstance(error, RayError) or as_setup_error(error):
                    raise
                traceback.print_exc()  # into Ray's log of this worker
                outcome = Outcome.failure(video_id, describe_exception(error), blame=TASK)
            outbox.add_outcome(outcome)


def _call(method: Any, *arguments: Any) -> Any:
    return ray.get(method.remote(*arguments))


class _ActorModels:
    def __init__(self, assignment: Assignment, outbox: Outbox) -> None:
        self._actors, self._sharers, self._outbox = assignment.actors, assignment.sharers, outbox

    @cached_property
    def _facts(self) -> ModelFacts:
        with self._outbox.waiting_for(PERCEIVER):
            return _call(self._actors[PERCEIVER].facts)

    def class_names(self) -> Sequence[str]:
        return self._facts.class_names

    def perceive(self, groups: Iterable[FrameGroup]) -> Iterator[tuple[list[Detections], float]]:
        """Together, the detector's tasks keep about three batches waiting for it."""
        frames_ahead = 3 * self._facts.batch_size / self._sharers
        call_frames = min(self._facts.batch_size, _CALL_FRAMES)
        calls_ahead = min(max(2, round(frames_ahead / call_frames)), _MOST_CALLS_AHEAD)
        waiting: deque[ray.ObjectRef] = deque()
        for call, frames in _calls(groups, call_frames):
            waiting.append(self._actors[PERCEIVER].call.remote(call, frames))
            if len(waiting) >= calls_ahead:
                yield self._detections(waiting.popleft())
        while waiting:
            yield self._detections(waiting.popleft())

    def predict(self, scene: Any) -> tuple[Any, float]:
        answers, seconds = self._answer(PREDICTOR, self._actors[PREDICTOR].call.remote([scene], 1))
        return answers[0], seconds

    def _detections(self, reference: ray.ObjectRef) -> tuple[list[Detections], float]:
        groups, seconds = self._answer(PERCEIVER, reference)
        return [detections for group in groups for detections in group], seconds

    def _answer(self, role: str, reference: ray.ObjectRef) -> tuple[Sequence[Any], float]:
        with self._outbox.waiting_for(role):
            answers, seconds = ray.get(reference)
        if isinstance(answers, ModelError):
            raise ModelError(role, *answers.args)
        if isinstance(answers, Exception):
            raise answers
        return answers, seconds


def _calls(groups: Iterable[FrameGroup], most: int) -> Iterator[tuple[list[FrameGroup], int]]:
    call: list[FrameGroup] = []
    frames = nbytes = 0
    for group in groups:
        call.append(group)
        frames += len(group.frames)
        nbytes += sum(frame.rgb.nbytes for frame in group.frames)
        if frames >= most or nbytes >= _CALL_BYTES:
            yield call, frames
            call, frames, nbytes = [], 0, 0
    if call:
        yield call, frames
