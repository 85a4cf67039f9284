"""The data of each page. It travels as JSON, and the scripts show it only as text."""

import html
import json
from collections import Counter
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from vidgraph.explore.report.media import Media, short_hash
from vidgraph.explore.timeline import Timeline
from vidgraph.explore.videos import Video

_THUMBNAIL_BOXES = 6


@cache
def _template(name: str) -> Template:
    return Template((files(__package__) / "templates" / name).read_text(encoding="utf-8"))


def _fill(template: str, title: str, data: dict[str, Any]) -> str:
    # Without a `<`, nothing in the data can end its script element.
    text = json.dumps(data, separators=(",", ":")).replace("<", r"\u003c")
    return _template(template).substitute(title=html.escape(title), data=text)


def page_name(video: Video) -> str:
    return f"videos/{short_hash(video.video_id)}.html"


def key_moment_s(timeline: Timeline) -> float:
    """The frame that stands for a video: the middle of its best relation, or of its best track."""
    tracks = sorted(timeline.tracks.values(), key=lambda track: -track.score)
    best = timeline.relations[:1] or tracks[:1]
    middle_s = (best[0].start_s + best[0].end_s) / 2 if best else 0
    times_s = timeline.boxes["time_s"].to_numpy()
    return float(times_s[np.abs(times_s - middle_s).argmin()]) if len(times_s) else 0.0


def video_page(timeline: Timeline, media: Media) -> str:
    video = timeline.video
    data = {
        "name": video.name,
        "error": video.error,
        "duration": video.duration_s,
        "fps": video.fps,
        "width": video.width,
        "height": video.height,
        "url": media.url,
        "note": media.note,
        "silent": media.silent,
        # Ids are text, since JavaScript's numbers hold only 53 bits.
        "tracks": {
            str(track_id): {"name": timeline.caption(track_id), "colour": colour}
            for track_id, colour in timeline.colours.items()
        },
        "appearances": [
            {
                "track": str(a.track_id),
                "start": round(a.start_s, 4),
                "end": round(a.end_s, 4),
                "times": a.times_s.round(4).tolist(),
                "corners": a.boxes_xyxy.round().astype(int).ravel().tolist(),
            }
            for a in timeline.steady_appearances
        ],
        "relations": [
            (
                *(str(r.subject_id), r.subject, r.predicate, r.object, str(r.object_id), r.kind),
                *(round(r.start_s, 4), round(r.end_s, 4), round(r.score, 3), r.model),
            )
            for r in timeline.relations
        ],
    }
    return _fill("video.html", video.name, data)


class CorpusPage:
    def __init__(self, title: str) -> None:
        self._title = title
        self._triplets: dict[tuple[str, str, str, str], int] = {}
        self._videos: list[dict[str, Any]] = []
        self._failures: list[dict[str, Any]] = []

    def add_failure(self, video: Video) -> None:
        page = page_name(video) if video.status == "partial" else None
        self._failures.append(
            {"name": video.name, "status": video.status, "error": video.error, "page": page}
        )

    def add(self, timeline: Timeline, media: Media, moment_s: float) -> None:
        video = timeline.video
        counts = Counter((r.subject, r.predicate, r.object, r.kind) for r in timeline.relations)
        boxes = timeline.boxes_at(moment_s)
        best = [i for r in timeline.relations[:1] for i in (r.subject_id, r.object_id)]
        shown = sorted(boxes, key=lambda i: (i not in best, -timeline.tracks[i].score))
        self._videos.append(
            {
                "name": video.name,
                "page": page_name(video),
                "duration": round(video.duration_s, 1),
                "size": (video.width, video.height),
                "tracks": len(timeline.tracks),
                "poster": media.poster,
                "boxes": [
                    (timeline.colours[i], *boxes[i].round().astype(int).tolist())
                    for i in shown[:_THUMBNAIL_BOXES]
                ],
                # Indices into the corpus's triplets, best first, and how often each occurs.
                "triplets": [self._triplets.setdefault(key, len(self._triplets)) for key in counts],
                "counts": list(counts.values()),
            }
        )

    def html(self) -> str:
        data = {
            "triplets": list(self._triplets),
            "videos": sorted(self._videos, key=lambda video: video["name"].casefold()),
            "failures": sorted(self._failures, key=lambda video: video["name"].casefold()),
        }
        return _fill("index.html", self._title, data)
