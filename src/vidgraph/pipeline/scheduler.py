"""The driver's loop: it hands out bundles, takes in reports, and deals with what breaks."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import (
    OutOfMemoryError,
    RayActorError,
    RayError,
    RayTaskError,
    WorkerCrashedError,
)

from vidgraph.pipeline.backlog import Backlog
from vidgraph.pipeline.cluster import is_alive
from vidgraph.pipeline.collector import Collector
from vidgraph.pipeline.crew import Crew, Member, pinned_to
from vidgraph.pipeline.placement import Node
from vidgraph.pipeline.progress import Tally
from vidgraph.pipeline.serving import PERCEIVER, describe_exception
from vidgraph.pipeline.task import Assignment, process_bundle
from vidgraph.pipeline.work import TASK, Outcome, Report, Steps, Work
from vidgraph.schemas.errors import VidgraphError

logger = logging.getLogger(__name__)

_TASK_OPTIONS: dict[str, Any] = {
    "num_returns": "streaming",
    "max_retries": 0,  # the backlog decides what is tried again
    "_generator_backpressure_num_objects": 2,
}
_TURN_S = 0.25
_MODEL_PATIENCE = 10
_MOST_DECODE_THREADS = 8


@dataclass(eq=False, slots=True)
class _Running:
    node_id: str
    members: dict[str, Member]
    unfinished: dict[str, Work]
    is_single: bool
    is_alone: bool  # it has its node to itself
    has_started: bool = False
    silent_s: float = 0.0
    share: float = 0.0
    reports: ray.ObjectRefGenerator = field(init=False)


class Scheduler:
    def __init__(
        self, steps: Steps, backlog: Backlog, crew: Crew, collector: Collector, tally: Tally
    ) -> None:
        self._steps, self._settings = ray.put(steps), steps.config.job
        self._stall_s = self._settings.stall_s
        self._backlog, self._crew, self._collector, self._tally = backlog, crew, collector, tally
        self._task = ray.remote(**_TASK_OPTIONS)(process_bundle)
        self._running: dict[ray.ObjectRefGenerator, _Running] = {}
        self._last_turn = time.monotonic()
        self.reports_received = 0

    @property
    def is_finished(self) -> bool:
        backlog = self._backlog
        return backlog.is_listed and not (backlog.waiting or backlog.unusable or self._running)

    def turn(self, nodes: Sequence[Node]) -> None:
        """Hand out work, then wait a moment for news and act on it."""
        self._dispatch(nodes)
        watched = [*self._running, *self._crew.pending()]
        if watched:
            ray.wait(watched, timeout=_TURN_S)
        elif not self.is_finished:
            time.sleep(_TURN_S)
        ready = set(ray.wait(watched, num_returns=len(watched), timeout=0)[0] if watched else ())
        self._crew.notice(ready)
        # Capped, so that the driver's own pauses are not taken for the tasks' silence.
        elapsed_s = min(time.monotonic() - self._last_turn, 1.0)
        self._last_turn = time.monotonic()
        for running in list(self._running.values()):
            running.silent_s += elapsed_s
            if running.reports in ready:
                self._receive(running)
            elif running.silent_s > self._stall_s:
                self._give_up_on(running, None)
        self._tally.size_under_way = sum(
            running.share * next(iter(running.unfinished.values())).video.size
            for running in self._running.values()
            if running.unfinished
        )

    def close(self) -> None:
        for reports in self._running:
            ray.cancel(reports, force=True, recursive=False)

    def _dispatch(self, nodes: Sequence[Node]) -> None:
        usable = [
            node
            for node in nodes
            if node.slots and all(self._crew.available(r, node.node_id) for r in self._crew.roles)
        ]
        slots = sum(node.slots for node in usable)
        busy = Counter(running.node_id for running in self._running.values())
        reserved = {running.node_id for running in self._running.values() if running.is_alone}
        usable = [node for node in usable if node.node_id not in reserved]
        while usable:
            node = min(usable, key=lambda node: busy[node.node_id] / node.slots)
            if busy[node.node_id] >= node.slots:
                return
            if bundle := self._backlog.take(slots):
                self._submit(bundle, node, is_alone=False)
                busy[node.node_id] += 1
            elif not busy[node.node_id] and (bundle := self._backlog.take_last_chance()):
                self._submit(bundle, node, is_alone=True)
                usable.remove(node)
            else:
                return

    def _submit(self, bundle: list[Work], node: Node, *, is_alone: bool) -> None:
        members = {role: self._crew.available(role, node.node_id)[0] for role in self._crew.roles}
        neighbours = sum(running.node_id == node.node_id for running in self._running.values())
        tasks = min(node.slots, neighbours + 1 + self._backlog.waiting)
        assignment = Assignment(
            {role: member.handle for role, member in members.items()},
            self._crew.driver_disk(node.node_id),
            sharers=max(tasks // max(len(self._crew.available(PERCEIVER, node.node_id)), 1), 1),
            decode_threads=min(node.slots // tasks, _MOST_DECODE_THREADS),
        )
        unfinished = {work.video.video_id: work for work in bundle}
        running = _Running(node.node_id, members, unfinished, len(bundle) == 1, is_alone)
        running.reports = self._task.options(
            num_cpus=min(node.cpus, 1), scheduling_strategy=pinned_to(node.node_id)
        ).remote(self._steps, bundle, assignment)
        self._running[running.reports] = running
        for member in members.values():
            member.users += 1

    def _receive(self, running: _Running) -> None:
        try:
            report: Report | VidgraphError = ray.get(next(running.reports))
        except StopIteration:
            self._end(running, "Its task ended without a result.")
            return
        except RayError as error:
            self._end(running, _describe_crash(error))
            return
        if isinstance(report, VidgraphError):
            raise report
        running.has_started, running.silent_s, running.share = True, 0.0, report.share
        self.reports_received += 1
        self._tally.frames += report.frames
        self._collector.add_rows(report.rows)
        for outcome in report.outcomes:
            work = running.unfinished.pop(outcome.video_id)
            if outcome.blame is None:
                if outcome.row["status"] != "failed":
                    self._backlog.note_success(work, outcome)
                self.conclude(work, outcome)
                continue
            if outcome.blame != TASK:  # a CUDA error, for one, spoils every later call
                running.members[outcome.blame].is_wanted = False
            self._fault(work, outcome.row["error"], node_lost=False)
        if report.idle_s > self._stall_s * (_MODEL_PATIENCE if report.waiting_for else 1):
            self._give_up_on(running, report.waiting_for)

    def _give_up_on(self, running: _Running, model: str | None) -> None:
        ray.cancel(running.reports, force=True, recursive=False)
        if not running.has_started:  # another job holds that node's cores
            self._backlog.put_back(list(running.unfinished.values()))
            running.unfinished.clear()
        if model:
            self._crew.dismiss(running.members[model])
        limit_s = self._stall_s * (_MODEL_PATIENCE if model else 1)
        what = f"The {model} hung on it" if model else "It hung"
        self._end(running, f"{what}: no progress for {limit_s:g} s (job.stall_s).")

    def _end(self, running: _Running, cause: str) -> None:
        del self._running[running.reports]
        for member in running.members.values():
            member.users -= 1
        if not (works := list(running.unfinished.values())):
            return
        node_lost = not is_alive(running.node_id)
        cause = "Its node was lost." if node_lost else cause
        if running.is_single:
            self._fault(works[0], cause, node_lost=node_lost)
            return
        logger.warning("Trying %d videos again, one by one. %s", len(works), cause)
        for work in works:
            self._collector.discard(work.video.video_id)
        self._backlog.put_back(works)

    def _fault(self, work: Work, cause: str, *, node_lost: bool) -> None:
        self._collector.discard(work.video.video_id)
        if self._backlog.retry(work, cause, node_lost=node_lost):
            logger.warning("Trying %s again. %s", work.video.uri, cause)
            return
        attempts = self._settings.attempts
        error = f"{cause.rstrip('.')}. Given up after {attempts} attempt{'s' * (attempts > 1)}."
        self.conclude(work, Outcome.failure(work.video.video_id, error))

    def conclude(self, work: Work, outcome: Outcome) -> None:
        self._collector.finish(work, outcome)
        self._tally.add_video(work.video, outcome)


def _describe_crash(error: RayError) -> str:
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, OutOfMemoryError):
        return "Its node ran out of memory."
    if isinstance(cause, RayActorError):
        return "A model's process died while working on it."
    if isinstance(cause, WorkerCrashedError):
        return "Its worker process died: the decoder crashed, or memory ran out."
    return describe_exception(cause).splitlines()[0]
