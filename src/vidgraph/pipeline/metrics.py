"""A job's counters, on the cluster's Prometheus endpoint as `ray_vidgraph_*`."""

from ray.util.metrics import Counter, Gauge

from vidgraph.pipeline.progress import Tally


class Metrics:
    def __init__(self) -> None:
        self._videos = Counter("vidgraph_videos", "Videos finished.", ("status",))
        self._frames = Counter("vidgraph_frames", "Frames analysed.")
        self._seconds = Counter("vidgraph_stage_seconds", "Time spent per stage.", ("stage",))
        self._left = Gauge("vidgraph_videos_left", "Videos that are not yet finished.")
        self._sent: dict[tuple[Counter, str], float] = {}

    def publish(self, tally: Tally) -> None:
        self._raise_to(self._frames, tally.frames, {})
        for status, count in tally.statuses.items():
            self._raise_to(self._videos, count, {"status": status})
        for stage, seconds in tally.stage_seconds.items():
            self._raise_to(self._seconds, seconds, {"stage": stage})
        if (left := tally.videos_left) is not None:
            self._left.set(left)

    def _raise_to(self, counter: Counter, total: float, tags: dict[str, str]) -> None:
        key = counter, "".join(tags.values())
        if (gain := total - self._sent.get(key, 0)) > 0:
            counter.inc(gain, tags)
            self._sent[key] = total
