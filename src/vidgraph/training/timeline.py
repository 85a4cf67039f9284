"""Joins a video's labelled segments into one stretch, for validation.

VidVRD's training videos are labelled in scattered one-second segments, while a run, and its test
split, have relations of any length. With the unlabelled frames cut out and equal labels joined,
spans can be tuned and calibrated on training videos. A video labelled throughout stays as it is.
"""

from dataclasses import replace

import numpy as np

from vidgraph.schemas.annotations import LabelledRelation, LabelledVideo
from vidgraph.schemas.scene import PairFrames, Scene
from vidgraph.schemas.tracks import Track, TrackedVideo, Tubelets
from vidgraph.stages.pairs import order_boxes, pair_runs
from vidgraph.training.datasets.dataset import join_segments


class Timeline:
    def __init__(self, video: LabelledVideo) -> None:
        self._frames = np.unique(video.video.tubelets.frames)
        info, count = video.video.info, len(self._frames)
        self._info = replace(info, frame_count=count, duration_s=count / info.fps)
        self.truth = replace(
            video,
            video=self.move_tracks(video.video.tracks, video.video.tubelets),
            relations=join_segments(map(self._move_relation, video.relations)),
        )

    def _move(self, frame: int) -> int:
        return int(np.searchsorted(self._frames, frame))

    def _move_relation(self, relation: LabelledRelation) -> LabelledRelation:
        start, end = self._move(relation.start_frame), self._move(relation.end_frame)
        return replace(relation, start_frame=start, end_frame=end)

    def move_tracks(self, tracks: tuple[Track, ...], tubelets: Tubelets) -> TrackedVideo:
        fps, moved = self._info.fps, []
        for track in tracks:
            start, end = self._move(track.start_frame), self._move(track.end_frame)
            moved.append(
                replace(
                    track, start_frame=start, end_frame=end, start_s=start / fps, end_s=end / fps
                )
            )
        frames = np.searchsorted(self._frames, tubelets.frames)
        return TrackedVideo(
            self._info, tuple(moved), replace(tubelets, frames=frames, times_s=frames / fps)
        )

    def move_pairs(self, scene: Scene, pairs: PairFrames) -> PairFrames:
        """The same rows with their features, which come from the true timeline."""
        moved = self.move_tracks(scene.tracks, scene.tubelets)
        boxes, _ = order_boxes(Scene(moved.info, scene.fps, moved.tracks, moved.tubelets))
        return replace(pairs, boxes=boxes, runs=pair_runs(boxes, pairs.subjects, pairs.objects))
