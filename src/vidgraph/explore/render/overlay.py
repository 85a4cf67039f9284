"""Draws a moment's boxes and best relations on its picture."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from vidgraph.explore.render.shapes import INK, WHITE, draw_arrow, pill
from vidgraph.explore.timeline import Relation, Sweep, Timeline, best_few, readable
from vidgraph.schemas.boxes import box_area, intersection_area

# With more tracks than this in view, only those in a shown relation are named.
_CROWD = 8
_CAPTION_SHARE = 0.3
_PLATE = "#0d1117e0"
_MUTED = "#9aa7b8"


@dataclass(frozen=True, slots=True)
class Focus:
    """What a clip is about. Without a predicate, whatever holds between the two."""

    subject_id: int
    predicate: str | None
    object_id: int

    def covers(self, relation: Relation) -> bool:
        pair = (relation.subject_id, relation.object_id)
        return pair == (self.subject_id, self.object_id) and self.predicate in (
            None,
            relation.predicate,
        )


class _Labels:
    """Puts each label on the first free spot, trying its last one first so it does not jump."""

    def __init__(self, image: Image.Image, last_choices: dict[Hashable, int]) -> None:
        self._image = image
        self._last_choices = last_choices
        self._taken = np.zeros((0, 4))
        self._placed: list[tuple[Image.Image, tuple[int, int]]] = []
        self.choices: dict[Hashable, int] = {}

    def keep_clear(self, points: np.ndarray, radius: float) -> None:
        self._taken = np.vstack([self._taken, np.hstack([points - radius, points + radius])])

    def place(
        self, key: Hashable, label: Image.Image, spots: Sequence[Sequence[float]], *, needed: bool
    ) -> None:
        """`spots` are top left corners. Unless `needed`, it is left out if none is free."""
        room = np.maximum(np.subtract(self._image.size, label.size), 0)
        corners = np.clip(np.round(spots), 0, room)
        boxes = np.hstack([corners, corners + label.size])
        covered = intersection_area(boxes[:, None], self._taken[None]).sum(axis=1)
        last = self._last_choices.get(key, 0)
        choice = last if covered[last] == 0 else int(covered.argmin())
        if needed or covered[choice] == 0:
            self.choices[key] = choice
            self._taken = np.vstack([self._taken, boxes[choice]])
            self._placed.append((label, (int(corners[choice, 0]), int(corners[choice, 1]))))

    def paste(self) -> None:
        for label, corner in reversed(self._placed):
            self._image.paste(label, corner, label)


class Overlay:
    """Call it with a video's frames in order. It shows the `focus`, or the best `count`."""

    def __init__(self, timeline: Timeline, *, count: int, focus: Sequence[Focus] = ()) -> None:
        self._timeline = timeline
        self._count = count
        self._focus = focus
        self._focus_ids = {i for f in focus for i in (f.subject_id, f.object_id)}
        self._appearances = Sweep(timeline.steady_appearances)
        self._relations = Sweep(timeline.relations)
        self._size = np.array([timeline.video.width, timeline.video.height])
        side = float(np.sqrt(self._size.prod()))
        self._font_px = round(max(10, min(13, side / 30), side / 46))
        self._line_px = max(2, round(self._font_px / 7))
        self._choices: dict[Hashable, int] = {}

    def __call__(self, time_s: float, rgb: np.ndarray) -> np.ndarray:
        image = Image.fromarray(rgb)
        limits = np.tile(self._size - 1, 2)
        boxes = {
            a.track_id: np.clip(a.box_at(time_s), 0, limits) for a in self._appearances.at(time_s)
        }
        boxes = {track_id: box for track_id, box in boxes.items() if box_area(box) > 0}
        current = self._relations.at(time_s)
        shown = self._choose([r for r in current if {r.subject_id, r.object_id} <= boxes.keys()])
        featured = {i for r in shown for i in (r.subject_id, r.object_id)}
        featured |= self._focus_ids & boxes.keys()
        subdued = bool(featured) and (len(boxes) > _CROWD or bool(self._focus_ids))

        draw = ImageDraw.Draw(image, "RGBA")
        for track_id in sorted(boxes, key=lambda track_id: track_id in featured):
            self._draw_box(draw, track_id, boxes[track_id], subdued and track_id not in featured)
        labels = _Labels(image, self._choices)
        self._place_captions(labels, shown)
        arrows = [_arrow_ends(boxes[r.subject_id], boxes[r.object_id]) for r in shown]
        for tail, tip in arrows:
            draw_arrow(image, tail, tip, max(1.7, self._font_px / 8))
            labels.keep_clear(tail, 0.3 * self._font_px)
            labels.keep_clear(tip, 0.6 * self._font_px)
        for relation, (tail, tip) in zip(shown, arrows, strict=True):
            self._place_predicate(labels, relation, tail, tip)
        for tail, tip in arrows:
            labels.keep_clear(np.linspace(tail, tip, 16), self._line_px)
        for track_id in sorted(featured):
            self._place_name(labels, track_id, boxes[track_id], needed=True)
        if not subdued:
            others = sorted(boxes.keys() - featured, key=lambda i: -self._timeline.tracks[i].score)
            for track_id in others[:_CROWD]:
                self._place_name(labels, track_id, boxes[track_id], needed=False)
        labels.paste()
        self._choices = labels.choices
        return np.asarray(image)

    def _choose(self, current: Sequence[Relation]) -> list[Relation]:
        if not self._focus:
            return best_few(current, self._count)
        best = (next(filter(focus.covers, current), None) for focus in self._focus)
        return list(dict.fromkeys(relation for relation in best if relation))

    def _draw_box(
        self, draw: ImageDraw.ImageDraw, track_id: int, box: np.ndarray, faint: bool
    ) -> None:
        colour = self._timeline.colours[track_id]
        if faint:
            draw.rectangle(box.round().tolist(), None, f"{colour}d0", max(1, self._line_px // 3))
            return
        # The line straddles the box's edge, with a dark rim on both sides.
        outer = box.round() + np.array([-1, -1, 1, 1]) * (self._line_px // 2)
        draw.rectangle(
            (outer + np.array([-1, -1, 1, 1])).tolist(), None, f"{INK}70", self._line_px + 2
        )
        draw.rectangle(outer.tolist(), None, colour, self._line_px)

    def _place_captions(self, labels: _Labels, shown: Sequence[Relation]) -> None:
        timeline, size = self._timeline, self._font_px
        step = round(1.65 * size)
        lines = shown[: int(_CAPTION_SHARE * self._size[1] / step)]
        for row, relation in enumerate(lines):
            parts = (
                (timeline.caption(relation.subject_id), timeline.colours[relation.subject_id]),
                (readable(relation.predicate), WHITE),
                (timeline.caption(relation.object_id), timeline.colours[relation.object_id]),
                (f"{relation.score:.0%}", _MUTED),
            )
            spot = (0.6 * size, self._size[1] - 0.4 * size - step * (len(lines) - row))
            labels.place(("caption", row), pill(parts, _PLATE, size), [spot], needed=True)

    def _place_name(self, labels: _Labels, track_id: int, box: np.ndarray, *, needed: bool) -> None:
        colour = self._timeline.colours[track_id]
        size = max(10, round(0.85 * self._font_px))
        label = pill(((self._timeline.caption(track_id), INK),), colour, size)
        left, top, right, bottom = box.tolist()
        spots = [
            (x, y)
            for y in (top - label.height, top, bottom, bottom - label.height)
            for x in (left - self._line_px // 2, right + self._line_px // 2 + 1 - label.width)
        ]
        labels.place(track_id, label, spots, needed=needed)

    def _place_predicate(
        self, labels: _Labels, relation: Relation, tail: np.ndarray, tip: np.ndarray
    ) -> None:
        size = max(10, round(0.85 * self._font_px))
        label = pill(((readable(relation.predicate), INK),), WHITE, size)
        on_line = [tail + share * (tip - tail) for share in (0.5, 0.35, 0.65)]
        steps = np.array([(0, -1), (0, 1), (0.65, 0), (-0.65, 0), (0, -1.6), (0, 1.6)]) * label.size
        centres = np.vstack([on_line, on_line[0] + steps])
        key = (relation.subject_id, relation.predicate, relation.object_id)
        labels.place(key, label, (centres - np.divide(label.size, 2)).tolist(), needed=False)


def _arrow_ends(subject_box: np.ndarray, object_box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (subject_box[:2] + subject_box[2:]) / 2, (object_box[:2] + object_box[2:]) / 2
