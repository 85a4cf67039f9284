"""Changes to a training scene that leave its labels true, or change them in a known way."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import product

import numpy as np

from vidgraph.schemas.annotations import LabelledRelation, LabelledVideo
from vidgraph.schemas.runs import changes, run_bounds, run_ids, span_means
from vidgraph.schemas.scene import Scene
from vidgraph.schemas.tracks import Tubelets
from vidgraph.schemas.vocabulary import RESTING_VERBS

_SIDES = {"left": "right", "right": "left"}
_DIRECTIONS = {"toward": ["away"], "towards": ["away"], "away": ["toward", "towards"]}
_CARRIED = frozenset({"ride", "drive", "above", "on", "in", "inside"})
_ONE_WAY = frozenset({"follow", "chase", "pull", "push", "fall_off"})


def _with_boxes(scene: Scene, boxes_xyxy: np.ndarray) -> Scene:
    tubelets = replace(scene.tubelets, boxes_xyxy=boxes_xyxy.astype(np.float32))
    return replace(scene, tubelets=tubelets)


def mirror(scene: Scene) -> Scene:
    boxes = scene.tubelets.boxes_xyxy[:, [2, 1, 0, 3]]
    return _with_boxes(scene, boxes * [-1, 1, -1, 1] + [scene.info.width, 0] * 2)


def mirror_predicate(predicate: str) -> str:
    return "_".join(_SIDES.get(word, word) for word in predicate.split("_"))


def can_mirror(video: LabelledVideo, predicates: Collection[str]) -> bool:
    """Not with `give_right_of_way`, whose mirror image no predicate names."""
    return all(mirror_predicate(relation.predicate) in predicates for relation in video.relations)


def _backwards(predicate: str, predicates: Collection[str]) -> str | None:
    choices = product(*(_DIRECTIONS.get(word, [word]) for word in predicate.split("_")))
    names = (name for name in map("_".join, choices) if name in predicates)
    return None if predicate in _ONE_WAY else next(names, None)


def reverse(video: LabelledVideo, predicates: Collection[str]) -> LabelledVideo:
    """Played backwards, unless none of `predicates` would then name one of its relations."""
    tracked, rows, info = video.video, video.video.tubelets, video.video.info
    names = {name: _backwards(name, predicates) for name in {r.predicate for r in video.relations}}
    if not len(rows) or None in names.values():
        return video
    count = max(info.frame_count, int(rows.frames[-1]) + 1)
    frames = count - 1 - rows.frames
    rows = replace(rows, frames=frames, times_s=frames / info.fps)
    relations = tuple(
        replace(
            relation,
            predicate=str(names[relation.predicate]),
            start_frame=max(count - relation.end_frame, 0),
            end_frame=max(count - relation.start_frame, 0),
        )
        for relation in video.relations
    )
    tracks = tuple(
        replace(
            track,
            start_frame=count - track.end_frame,
            end_frame=count - track.start_frame,
            start_s=count / info.fps - track.end_s,
            end_s=count / info.fps - track.start_s,
        )
        for track in tracked.tracks
    )
    rows = rows.take(np.lexsort((rows.track_ids, frames)))
    return replace(video, video=replace(tracked, tracks=tracks, tubelets=rows), relations=relations)


def refilm(scene: Scene, rng: np.random.Generator) -> Scene:
    """The same action, a little faster or slower, from another camera that sways."""
    scene, pace = _reframe(scene, rng), np.exp(rng.normal(0, 0.25))
    rows = replace(scene.tubelets, times_s=scene.tubelets.times_s * pace)
    scene = replace(scene, fps=scene.fps / pace, tubelets=rows)
    if scene.info.frame_count == 1:
        return scene
    rates, phases = rng.uniform(0.5, 2, 2), rng.uniform(0, 7, 2)
    speeds = rng.normal(0, 0.04 * rng.random(), 2) * scene.info.width
    sway = np.sin(rows.times_s[:, None] * rates + phases) / rates * speeds
    return _with_boxes(scene, rows.boxes_xyxy + np.tile(sway, 2))


def _at_rest(rows: Tubelets, relations: Iterable[LabelledRelation]) -> np.ndarray:
    """Per box. Who sits on or in something may be carried along by it."""
    resting, carried = np.zeros((2, len(rows)), bool)
    for relation in relations:
        words = relation.predicate.removesuffix("in_front_of").split("_")
        if (is_carried := not _CARRIED.isdisjoint(words)) or words[0] in RESTING_VERBS:
            during = (rows.frames >= relation.start_frame) & (rows.frames < relation.end_frame)
            marks = carried if is_carried else resting
            marks |= during & (rows.track_ids == relation.subject_id)
    return resting & ~carried


def steady(scene: Scene, video: LabelledVideo) -> Scene:
    """As from a tripod: the camera's movement is read off what stands still, and taken out.

    VidVRD's cameras follow the action, so there a box that keeps its place is often a moving one.
    """
    rows = scene.tubelets
    resting = _at_rest(rows, video.relations)
    times_s, step = np.unique(rows.times_s, return_inverse=True)
    takes = run_ids(np.diff(times_s, prepend=-np.inf) > 1.5 * scene.period_s)
    order = np.lexsort((step, rows.track_ids))
    order = order[resting[order]]
    follows = ~changes(
        rows.track_ids[order], takes[step[order]], step[order] - np.arange(len(order))
    )
    if not follows.any():
        return scene
    centres = (rows.boxes_xyxy[order, :2] + rows.boxes_xyxy[order, 2:]) / 2
    moves, at = np.diff(centres, axis=0)[follows[1:]], step[order][follows]
    pan = np.zeros((len(times_s), 2))
    np.add.at(pan, at, moves / np.bincount(at)[at, None])
    path = pan.cumsum(axis=0)
    path -= span_means(path, *run_bounds(takes))[takes]
    return _if_visible(scene, rows.boxes_xyxy - np.tile(path[step], 2))


def _if_visible(scene: Scene, boxes: np.ndarray) -> Scene:
    """With these boxes, unless one of them has mostly left the picture."""
    cropped = boxes.clip(0, [scene.info.width, scene.info.height] * 2)
    stays_visible = (cropped[:, 2:] - cropped[:, :2] >= 0.6 * (boxes[:, 2:] - boxes[:, :2])).all()
    return _with_boxes(scene, cropped) if stays_visible else scene


def _reframe(scene: Scene, rng: np.random.Generator) -> Scene:
    """Another zoom, aim and picture shape."""
    info = scene.info
    size = np.array([info.width, info.height])
    zoom = np.exp(rng.normal(-0.05, 0.15) + rng.normal(0, 0.04, 2))
    shift = (1 - zoom) * size / 2 + rng.normal(0, 0.04, 2) * size
    return _if_visible(scene, scene.tubelets.boxes_xyxy * np.tile(zoom, 2) + np.tile(shift, 2))


def tear_apart(scene: Scene, rng: np.random.Generator) -> Scene:
    """Each track shrunk and moved to a place of its own, so that pairs are far and unrelated."""
    size = np.tile([scene.info.width, scene.info.height], 2)
    _, track = np.unique(scene.tubelets.track_ids, return_inverse=True)
    zoom = rng.uniform(0.04, 0.3)
    places = np.tile(rng.uniform(0, 1 - zoom, (track.max() + 1, 2)), 2) * size
    return _with_boxes(scene, scene.tubelets.boxes_xyxy * zoom + places[track])


def animate(scene: Scene, rng: np.random.Generator) -> Scene:
    """A still picture as two frames with some movement, so that what it teaches holds in videos."""
    still, step_s = scene.tubelets, 1 / scene.fps
    size = np.tile(still.boxes_xyxy[:, 2:] - still.boxes_xyxy[:, :2], 2)
    pan = np.tile(rng.normal(0, 0.03 * rng.random() ** 2, 2), 2) * scene.info.width
    own = rng.normal(0, 0.05 * rng.random() ** 2, size.shape) * size
    later = replace(
        still,
        frames=still.frames + 1,
        times_s=still.times_s + step_s,
        boxes_xyxy=(still.boxes_xyxy + pan + own).astype(np.float32),
        pairs=still.pairs + np.array([1, 0, 0]),
    )
    return replace(
        scene,
        info=replace(scene.info, fps=scene.fps, frame_count=2, duration_s=2 * step_s),
        tracks=tuple(replace(track, end_s=2 * step_s, end_frame=2) for track in scene.tracks),
        tubelets=still.concatenate([still, later]),
    )
