"""Small output folders whose every row is known."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support.outputs import write_output
from support.videos import write_video

from vidgraph.schemas.tables import TABLES
from vidgraph.schemas.vocabulary import predicate_kind

FPS = 10
FRAMES_PER_STEP = 2
MARKUP = "</script><img src=x onerror=\"document.title='ran'\">"
FORMULA = "=cmd|'/c_calc'!a1"
QUOTES = "o'brien\");drop_table_relations;--"


@dataclass(frozen=True)
class Mover:
    """A track whose box slides evenly, by `velocity` pixels a second."""

    track_id: int
    label: str
    box: tuple = (10, 10, 50, 50)
    velocity: tuple = (0, 0)
    start_s: float = 0
    end_s: float = math.inf
    hidden_s: tuple = (0, 0)

    def box_at(self, time_s):
        return np.add(self.box, np.tile(self.velocity, 2) * time_s)

    def shows_at(self, time_s):
        hidden = self.hidden_s[0] <= time_s < self.hidden_s[1]
        return self.start_s <= time_s < self.end_s and not hidden


def _span(start_s, end_s):
    frames = {"start_frame": round(start_s * FPS), "end_frame": round(end_s * FPS)}
    return {"start_s": start_s, "end_s": end_s, **frames}


def _table(name, video_id, rows):
    columns = {field.name: [row.get(field.name) for row in rows] for field in TABLES[name].fields}
    if name == "proposals":
        columns["primitives"] = np.array(columns["primitives"])
    return TABLES[name].build(video_id, columns)


def video_tables(
    video_id, uri, movers=(), relations=(), proposals=(), *, size=(320, 240), duration_s=4, **row
):
    """Relations are (subject_id, predicate, object_id, start_s, end_s, score[, model]).

    Proposals are (subject_id, object_id, start_s, end_s, weights).
    """
    video = {"uri": str(uri), "status": "done"} | row
    if video["status"] == "failed":
        return {"videos": _table("videos", video_id, [video])}
    frames = range(0, round(duration_s * FPS), FRAMES_PER_STEP)
    video |= {"duration_s": duration_s, "fps": FPS, "width": size[0], "height": size[1]}
    video |= {"frame_count": frames.stop, "frames_analysed": len(frames)}
    labels = {mover.track_id: mover.label for mover in movers}
    rows = {
        "videos": [video],
        "tracks": [
            {"track_id": m.track_id, "label": m.label, "score": 0.9}
            | _span(m.start_s, min(m.end_s, duration_s))
            for m in movers
        ],
        "boxes": [
            {"track_id": m.track_id, "frame": frame, "time_s": frame / FPS, "score": 0.9}
            | dict(zip(("x1", "y1", "x2", "y2"), m.box_at(frame / FPS), strict=True))
            | {"interpolated": False}
            for frame in frames
            for m in movers
            if m.shows_at(frame / FPS)
        ],
        "relations": [
            {"subject_id": s, "subject": labels[s], "object_id": o, "object": labels[o]}
            | {"predicate": predicate, "kind": predicate_kind(predicate), "score": score}
            | {"model": model[0] if model else "social-fabric"}
            | _span(start_s, end_s)
            for s, predicate, o, start_s, end_s, score, *model in relations
        ],
        "proposals": [
            {"proposal_id": index, "subject_id": s, "object_id": o, "score": 0.5}
            | {"primitives": weights}
            | _span(start_s, end_s)
            for index, (s, o, start_s, end_s, weights) in enumerate(proposals)
        ],
    }
    return {name: _table(name, video_id, values) for name, values in rows.items() if values}


STREET = (
    Mover(0, "person", (20, 40, 80, 150), (30, 0)),
    Mover(1, "bicycle", (10, 110, 100, 170), (30, 0)),
    Mover(2, "car", (230, 20, 300, 80), (-10, 5), start_s=1),
    Mover(3, "traffic_light", (290, 110, 310, 160), hidden_s=(1, 3)),
)
STREET_RELATIONS = (
    (0, "ride", 1, 0, 3, 0.7),
    (2, "larger", 0, 1, 4, 0.99),
    (2, "move_behind", 0, 2, 4, 0.6, "tempura"),
    (0, "left", 3, 0, 1, 0.95),
)
PARK = (Mover(0, "person"), Mover(1, "dog"), Mover(2, "chair"), Mover(7, "person"))
PARK_RELATIONS = (
    (0, "walk_left", 1, 0, 2, 0.8),
    (1, "walk_with", 0, 0.4, 1.4, 0.5),
    (7, "sit_on", 2, 1, 4, 0.9),
    (1, "chase", 7, 2, 3, 0.4),
)
ODD = (Mover(0, MARKUP), Mover(1, FORMULA, (100, 100, 200, 200)), Mover(2, QUOTES))
ODD_NAME = "=1+1 <script>alert('x')<script> \"$title\" #50%.mp4"


def write_sample(folder):
    """Two ordinary videos with one file name, one with awkward text, a partial and a failed one."""
    partial = {"status": "partial", "error": "The file is truncated."}
    odd_relations = [(0, "watch", 1, 0, 4, 0.5), (1, "@hold", 2, 0, 4, 0.45)]
    videos = [
        video_tables("street", "/footage/a/clip.mp4", STREET, STREET_RELATIONS),
        video_tables("park", "/footage/b/clip.mp4", PARK, PARK_RELATIONS),
        video_tables("odd", f"/footage/{ODD_NAME}", ODD, odd_relations),
        video_tables("empty", "/footage/Café.MOV", **partial),
        video_tables("broken", "/footage/broken.mp4", status="failed", error=f"Empty. {MARKUP}"),
    ]
    return write_output(folder, videos, videos_per_part=2)


def film(movers, size=(320, 240), duration_s=4):
    """Pictures in which the first mover is a white block on black."""
    for frame in range(round(duration_s * FPS)):
        picture = np.zeros((size[1], size[0], 3), np.uint8)
        left, top, right, bottom = movers[0].box_at(frame / FPS).round().astype(int)
        picture[top:bottom, left:right] = 255
        yield picture


def write_filmed(folder, name="street.mp4", *, size=(320, 240), rotated=False, **encoding):
    """The street, with a real video file. Returns the output folder and that file."""
    source = Path(folder) / name
    pictures = film(STREET, size)
    if rotated:
        pictures = (np.rot90(picture, -1) for picture in pictures)
        encoding["prepare"] = lambda stream: stream.set_display_rotation(90)
    write_video(source, pictures, fps=FPS, **encoding)
    tables = video_tables("street", source, STREET, STREET_RELATIONS, size=size)
    sizes = {"street": source.stat().st_size}
    return write_output(Path(folder) / "out", [tables], source_sizes=sizes), source
