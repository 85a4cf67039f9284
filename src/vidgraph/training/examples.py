"""Labelled videos as batches of pair rows with targets, freshly augmented in every epoch."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from vidgraph.models.classes import ClassIndex
from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.boxes import relative_distance
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.runs import changes, ranges
from vidgraph.schemas.scene import PairFrames, Scene
from vidgraph.schemas.settings.relate import RelateSettings
from vidgraph.schemas.tracks import Tubelets
from vidgraph.schemas.vocabulary import UNKNOWN_LABEL, predicate_kind, split_predicate
from vidgraph.stages.pairs import describe_pairs
from vidgraph.stages.sampling import is_analysed
from vidgraph.stages.supplied import sample_tracks
from vidgraph.training import augment
from vidgraph.training.holdout import Judges
from vidgraph.training.noise import add_doubles, add_noise
from vidgraph.training.recipe import Recipe

NEIGHBOURS = RelateSettings().neighbours
_LONGEST_VIEW_S = 60.0
_IDLE_SHARE = 0.1
_FAR = 6.0  # in object sizes


@dataclass(frozen=True, slots=True)
class Example:
    pairs: PairFrames
    targets: np.ndarray  # (P, predicates) float32
    known: np.ndarray  # (P, predicates) bool: one data set says nothing of another's predicates
    box_classes: np.ndarray  # (R,) the true class of each box
    held_out: np.ndarray  # (P, members) bool: whether a member may not learn from a row
    in_picture: np.ndarray  # (P,) bool: whether its video has only one frame

    def select(self, rows: np.ndarray) -> Self:
        """These rows, with all the boxes."""
        return type(self)(
            self.pairs.take(rows),
            self.targets[rows],
            self.known[rows],
            self.box_classes,
            self.held_out[rows],
            self.in_picture[rows],
        )

    def take(self, rows: np.ndarray) -> Self:
        """These rows, and of the boxes only theirs and a few on either side, for the OSPU."""
        chosen = self.select(rows)
        near = np.concatenate([chosen.pairs.subjects, chosen.pairs.objects])[:, None] + np.arange(
            -2, 3
        )
        kept = np.unique(near.clip(0, len(self.box_classes) - 1))
        pairs = chosen.pairs.keep_boxes(kept)
        return replace(chosen, pairs=pairs, box_classes=self.box_classes[kept])

    def deal(self, rows: int, rng: np.random.Generator, stretch_s: float) -> list[np.ndarray]:
        """Random sets of about so many rows. A subject's pairs stay together for `stretch_s`."""
        pairs = self.pairs
        stretch = (pairs.times_s / stretch_s + 1e-6).astype(np.int64)
        keys = pairs.boxes.tracks[pairs.subjects] * (stretch.max() + 1) + stretch
        _, unit, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        order = rng.permutation(len(sizes))
        count = max(1, round(len(pairs) / rows))
        hand = np.empty_like(order)
        hand[order] = (np.cumsum(sizes[order]) - sizes[order]) * count // len(pairs)
        return [np.flatnonzero(hand[unit] == number) for number in np.unique(hand)]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            PairFrames.concatenate([part.pairs for part in parts]),
            *(
                np.concatenate([getattr(p, name) for p in parts])
                for name in ("targets", "known", "box_classes", "held_out", "in_picture")
            ),
        )


@dataclass(frozen=True)
class Source:
    """One data set, in the terms of the model that learns from it."""

    name: str
    classes: tuple[str, ...]
    predicates: tuple[str, ...]
    subjects: frozenset[str]  # the classes that are ever the subject of a relation
    info: CheckpointInfo
    recipe: Recipe
    features: Collection[str]  # what `describe_pairs` is asked for
    stand_ins: dict[str, list[str]]  # for each class here, and `object`: like classes of other data
    pixels: Callable[[str], Tubelets] | None  # by video name
    judges: Mapping[str, Judges]  # by video name
    repeats: int = 1  # of each video in an epoch

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.info.predicates)}

    @cached_property
    def _class_index(self) -> ClassIndex:
        return ClassIndex(self.info.words)

    @cached_property
    def known(self) -> np.ndarray:
        return np.isin(self.info.predicates, self.predicates)

    def holds_out(self, video: LabelledVideo) -> bool:
        """From any member."""
        return bool(self.judges[video.name].members)

    def scene(self, video: LabelledVideo, rng: np.random.Generator | None = None) -> Scene:
        """The analysed frames. With `rng`, sampling starts at a random frame, not the first."""
        tracked, fps = video.video, self.recipe.fps
        if self.pixels:
            tubelets = self.pixels(video.name)
        elif rng is None or tracked.keyframes_only or tracked.info.frame_count == 1:
            tubelets, _ = sample_tracks(tracked, fps)
        else:
            shifted = tracked.tubelets.frames + rng.integers(100)
            tubelets = tracked.tubelets.take(is_analysed(shifted, tracked.info.fps, fps))
        if rng is not None and len(tubelets) and np.ptp(tubelets.times_s) > _LONGEST_VIEW_S:
            centre_s = rng.choice(tubelets.times_s)
            tubelets = tubelets.take(np.abs(tubelets.times_s - centre_s) <= _LONGEST_VIEW_S / 2)
        return Scene(tracked.info, fps, tracked.tracks, tubelets)

    def label(
        self,
        video: LabelledVideo,
        scene: Scene,
        true_ids: dict[int, int] | None = None,
        rename: Callable[[int, str, int], str | None] = lambda _, predicate, __: predicate,
    ) -> Example:
        """The pairs of `scene` with their targets. `true_ids` says which track each stands for."""
        pairs = describe_pairs(scene, NEIGHBOURS, self.features)
        place = {track.track_id: index for index, track in enumerate(video.video.tracks)}
        ids, which = np.unique(pairs.boxes.track_ids, return_inverse=True)
        box_tracks = np.array([place[(true_ids or {}).get(i, i)] for i in ids.tolist()])[which]
        frames = np.minimum(pairs.boxes.frames, video.video.tubelets.frames[-1])  # animated stills
        stride = max([frames.max() + 1, *(relation.end_frame for relation in video.relations)])
        keys = (box_tracks[pairs.subjects] * len(place) + box_tracks[pairs.objects]) * stride
        keys += frames[pairs.subjects]
        spans = []
        for relation in video.relations:
            name = rename(relation.subject_id, relation.predicate, relation.object_id)
            if name in self._columns:
                key = (place[relation.subject_id] * len(place) + place[relation.object_id]) * stride
                spans.append(
                    (key + relation.start_frame, key + relation.end_frame, self._columns[name])
                )
        low, high, columns = np.array(spans, dtype=np.int64).reshape(-1, 3).T
        order = np.argsort(keys)
        starts, ends = np.searchsorted(keys[order], [low, high])
        targets = np.zeros((len(pairs), len(self._columns)), np.float32)
        targets[order[ranges(starts, ends)], np.repeat(columns, ends - starts)] = 1
        classes = self._class_index.rows([track.label for track in video.video.tracks])
        known = np.broadcast_to(self.known, targets.shape)
        held_out = np.zeros((len(pairs), self.recipe.architecture.members), bool)
        held_out[:, self.judges[video.name].members] = True
        in_picture = np.full(len(pairs), video.video.info.frame_count == 1)
        return Example(pairs, targets, known, classes[box_tracks], held_out, in_picture)

    def _swap_classes(
        self, video: LabelledVideo, rng: np.random.Generator
    ) -> tuple[LabelledVideo, set[int]]:
        """Rename some tracks to a like class, or to a nameless thing. Returns the latter's ids."""
        tracks, nameless = [], set()
        for track in video.video.tracks:
            if (chance := rng.random()) < self.recipe.swap_classes and track.label != UNKNOWN_LABEL:
                like = self.stand_ins.get(track.label)
                if not like or chance < self.recipe.swap_classes / 2:
                    like = self.stand_ins[UNKNOWN_LABEL] if rng.random() < 0.6 else [UNKNOWN_LABEL]
                    nameless.add(track.track_id)
                track = replace(track, label=like[rng.integers(len(like))])
            tracks.append(track)
        return replace(video, video=replace(video.video, tracks=tuple(tracks))), nameless

    def views(self, video: LabelledVideo, rng: np.random.Generator) -> Iterator[Example]:
        """One epoch's examples of a video."""
        recipe = self.recipe
        video, nameless = self._swap_classes(video, rng)
        if recipe.reverse and not self.pixels and rng.random() < 0.5:
            video = augment.reverse(video, self.predicates)
        scene, true_ids = self.scene(video, rng), None
        if not len(scene.tubelets):
            return
        if recipe.tripod and not self.pixels and rng.random() < recipe.tripod:
            scene = augment.steady(scene, video)
        mirrored = recipe.mirror and not self.pixels and rng.random() < 0.5
        mirrored = mirrored and augment.can_mirror(video, self._columns)
        if mirrored:
            scene = augment.mirror(scene)
        if not self.pixels and rng.random() < recipe.camera:
            scene = augment.refilm(scene, rng)
        if scene.info.frame_count == 1 and rng.random() < recipe.noise:
            scene = augment.animate(scene, rng)
        if rng.random() < recipe.noise:
            scene, true_ids = add_noise(scene, self.classes, rng)
            scene, doubles = add_doubles(scene, true_ids, self.classes, rng)
            true_ids |= doubles

        def rename(subject_id: int, predicate: str, object_id: int) -> str | None:
            """A nameless thing has a place but no gait, and takes part in no named action."""
            name = augment.mirror_predicate(predicate) if mirrored else predicate
            if predicate_kind(name) != "action" or not nameless & {subject_id, object_id}:
                return name
            position = split_predicate(name)[1]
            return position if subject_id in nameless or not position else name

        example = self._thin_out(self.label(video, scene, true_ids, rename), rng)
        budget = recipe.video_rows
        if recipe.picture_rows and example.in_picture.any():
            budget = min(budget, recipe.picture_rows)
        yield self._draw(example, rng, budget)
        if rng.random() < recipe.far_pairs:
            far = self.label(video, augment.tear_apart(scene, rng), true_ids, lambda *_: None)
            boxes = far.pairs.boxes.unit_xyxy * np.tile([scene.info.width, scene.info.height], 2)
            distance = relative_distance(boxes[far.pairs.subjects], boxes[far.pairs.objects])
            yield self._draw(far.take(np.flatnonzero(distance > _FAR)), rng, max(budget // 2, 1))

    def _thin_out(self, example: Example, rng: np.random.Generator) -> Example:
        """Where only people act, the pairs of other subjects are most rows and teach little."""
        pairs = example.pairs
        acts = np.array([label in self.subjects for label in pairs.labels])
        kept = (acts | (rng.random(len(acts)) < _IDLE_SHARE))[pairs.boxes.tracks[pairs.subjects]]
        return example.take(np.flatnonzero(kept | example.targets.any(axis=1)))

    def _draw(self, example: Example, rng: np.random.Generator, budget: int) -> Example:
        """About `budget` rows, so that a long or crowded video does not outweigh the others."""
        pairs = example.pairs
        if self.recipe.pair_rows and len(pairs):
            tracks = pairs.boxes.tracks
            count = changes(tracks[pairs.subjects], tracks[pairs.objects]).sum()
            budget = min(budget, self.recipe.pair_rows * count)
        if len(pairs) <= budget:
            return example
        return example.take(example.deal(budget, rng, self.recipe.stretch_s)[0])


Videos = Sequence[tuple[Source, LabelledVideo]]


def batches(examples: Iterable[Example], rows: int) -> Iterator[Example]:
    waiting: list[Example] = []
    count = 0
    for example in examples:
        if len(example.pairs):
            waiting.append(example)
            count += len(example.pairs)
        if count >= max(rows, 2):
            yield Example.concatenate(waiting)
            waiting, count = [], 0
    if count > 1:  # batch norm needs two rows
        yield Example.concatenate(waiting)
