"""Runs a backlog on a Ray that is already up, following the cluster as it changes."""

import logging
import math
import os
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing

from vidgraph.pipeline.backlog import Backlog
from vidgraph.pipeline.cluster import Autoscaler, live_nodes
from vidgraph.pipeline.collector import Collector
from vidgraph.pipeline.crew import Crew
from vidgraph.pipeline.metrics import Metrics
from vidgraph.pipeline.placement import Demand, Node, place_models
from vidgraph.pipeline.progress import ProgressCallback, Tally
from vidgraph.pipeline.scheduler import Scheduler
from vidgraph.pipeline.serving import PERCEIVER, PREDICTOR, Loader
from vidgraph.pipeline.work import Outcome, Steps
from vidgraph.schemas.errors import SetupError

logger = logging.getLogger(__name__)

_SURVEY_S = 1.0
_WAIT_FOR_AUTOSCALER_S = 900
_WAIT_FOR_NODES_S = 30


class Job:
    def __init__(
        self,
        steps: Steps,
        loaders: Mapping[str, Loader],
        backlog: Backlog,
        collector: Collector,
        tally: Tally,
        *,
        is_private: bool,
    ) -> None:
        self._config, self._is_private = steps.config, is_private
        self._backlog, self._collector, self._tally = backlog, collector, tally
        self._crew = Crew(loaders)
        self._scheduler = Scheduler(steps, backlog, self._crew, collector, tally)
        self._autoscaler = Autoscaler()
        self._metrics = Metrics()
        self._most_cpus = self._config.job.cpus or math.inf
        if is_private and hasattr(os, "sched_getaffinity"):  # Ray ignores `taskset`, and Slurm's
            self._most_cpus = min(self._most_cpus, len(os.sched_getaffinity(0)))
        self._nodes: list[Node] = []
        self._idle_s = self._hope_s = 0.0
        self._reports_seen = 0
        self._sizes_unknown = PERCEIVER in loaders
        self._device = self._config.device if loaders else "cpu"
        self._resource = "GPU" if self._device == "cuda" else "CPU"

    def run(self, on_progress: ProgressCallback) -> None:
        with ExitStack() as stack:
            stack.enter_context(closing(self._crew))
            stack.enter_context(closing(self._scheduler))
            stack.callback(self._autoscaler.request, self._resource, 0)
            surveyed = -_SURVEY_S
            while not self._scheduler.is_finished or self._sizes_unknown:
                if time.monotonic() - surveyed >= _SURVEY_S:
                    surveyed = time.monotonic()
                    self._survey()
                    self._metrics.publish(self._tally)
                self._scheduler.turn(self._nodes)
                self._declare_vector_tables()
                while self._backlog.unusable:
                    work = self._backlog.unusable.popleft()
                    failure = Outcome.failure(work.video.video_id, work.video.problem or "")
                    self._scheduler.conclude(work, failure)
                self._collector.commit_if_due(self._tally.videos_left)
                on_progress(self._tally.progress())
            self._metrics.publish(self._tally)

    def _declare_vector_tables(self) -> None:
        """Only the loaded models know how long their vectors are."""
        if self._sizes_unknown and (facts := self._crew.facts.get(PERCEIVER)):
            self._collector.declare({f"features/{n}": s for n, s in facts.vector_sizes.items()})
            self._sizes_unknown = False
            logger.info("The detector runs on %s.", facts.device.upper())

    def _survey(self) -> None:
        # The oldest first, so that a node that joins does not take another's actors.
        seniority = {node.node_id: rank for rank, node in enumerate(self._nodes)}
        self._nodes = sorted(
            live_nodes(self._most_cpus),
            key=lambda node: seniority.get(node.node_id, len(seniority)),
        )
        demand = Demand(
            perceives=PERCEIVER in self._crew.roles,
            predicts=PREDICTOR in self._crew.roles,
            device=self._device,
            detectors_per_gpu=self._config.job.detectors_per_gpu,
            videos=self._backlog.videos,
            size=self._backlog.size,
        )
        posts = place_models(self._nodes, demand)
        self._crew.staff(posts)
        if any(post.role == PERCEIVER and post.gpu_share for post in posts):
            self._resource = "GPU"  # from now on, so that a GPU node that is lost is replaced
        if not self._is_private:
            left = self._backlog.videos - self._tally.statuses.total()
            self._autoscaler.request(self._resource, left)
        has_nodes = bool(posts) if self._crew.roles else any(node.slots for node in self._nodes)
        self._refuse_to_wait_for_ever(has_nodes)

    def _refuse_to_wait_for_ever(self, has_nodes: bool) -> None:
        has_news = self._scheduler.reports_received > self._reports_seen
        self._reports_seen = self._scheduler.reports_received
        if has_news or not (self._backlog.is_listed or self._backlog.waiting):
            self._idle_s = self._hope_s = 0.0
            return
        if self._is_private and not has_nodes:
            raise SetupError("--device cuda, but this machine has no GPU. Pass --device cpu.")
        lack = f"no {'free ' * has_nodes}{self._resource}"
        if self._idle_s == (10 * _SURVEY_S if has_nodes else 0) and not self._is_private:
            logger.warning("The cluster has %s for this job. Waiting for one.", lack)
        self._idle_s += _SURVEY_S
        limit_s = self._config.job.wait_for_nodes_s
        if limit_s is None:
            if has_nodes or self._autoscaler.is_adding_nodes():
                self._hope_s = self._idle_s
            # A node that has been launched takes a moment to appear among the live ones.
            limit_s = min(self._hope_s + _WAIT_FOR_NODES_S, _WAIT_FOR_AUTOSCALER_S)
        if self._idle_s > max(limit_s, self._config.job.stall_s if has_nodes else 0):
            raise SetupError(
                f"The cluster has had {lack} for this job for {self._idle_s:g} s. Add a node that "
                "has one, change --device, or raise job.wait_for_nodes_s."
            )
