"""Boxes, class scores and features on Action Genome's labelled frames, without a tracker."""

import re
from dataclasses import replace
from itertools import islice

import numpy as np

from vidgraph.models.catalog import Checkpoint
from vidgraph.models.classes import ClassIndex
from vidgraph.models.faster_rcnn_source import FasterRcnnSource
from vidgraph.models.loading import CLIP_FEATURES, resolve_perception
from vidgraph.pipeline.recipe import make_recipe
from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.config import Config, load_config
from vidgraph.schemas.errors import UsageError, VideoError
from vidgraph.schemas.frames import Detections, VideoInfo
from vidgraph.schemas.tracks import TrackedVideo, Tubelets
from vidgraph.stages.decode import VideoReader
from vidgraph.stages.linking.rows import frame_rows
from vidgraph.stages.perceive import Perceiver
from vidgraph.stages.supplied import SuppliedLinker
from vidgraph.stages.track_files.columns import assemble_tracks
from vidgraph.training.datasets.action_genome import ClassTracks
from vidgraph.training.pixel_features import at_size

_SGDET_THRESHOLD = 0.1


class KeyframeReader:
    """Gives each task what it is allowed: true boxes and classes, true boxes, or only frames."""

    def __init__(self, task: str, checkpoint: Checkpoint, config: Config, device: str) -> None:
        self._task, self._classes = task, checkpoint.info.classes
        self._features = {*checkpoint.info.features, *(["visual"] if task == "sgcls" else [])}
        if task == "sgcls" and config.detector != "faster-rcnn":
            raise UsageError("SGCls needs --detector faster-rcnn: DETR cannot name a given box.")
        if task != "sgdet":
            config = load_config(config, tracks="the data set's")
        elif "threshold" not in config.detect.model_fields_set:
            config = load_config(config, detect={"threshold": _SGDET_THRESHOLD})
        config = make_recipe(
            load_config(config, features=[*self._features]), has_pixels=True
        ).config
        source = resolve_perception(config, self._features)
        self._perceiver = Perceiver(source, config.detect, self._features, device=device)
        if task == "sgcls" and isinstance(source.detector, FasterRcnnSource):
            from vidgraph.models.faster_rcnn import box_classifier

            self._classify = box_classifier(source.detector)
        # Action Genome's list of classes spells `closet/cabinet` as `closetcabinet`.
        spelled = {re.sub("[/_]", "", name): name for name in self._classes}
        names = [spelled.get(re.sub("[/_]", "", n), n) for n in self._perceiver.class_names]
        self._to_classes = np.eye(len(self._classes))[ClassIndex(self._classes).rows(names)]

    def __call__(self, truth: LabelledVideo) -> tuple[TrackedVideo, np.ndarray | None]:
        """The boxes with their features and, unless the classes are given, scores for each row."""
        supplied = SuppliedLinker(truth.video)
        try:
            info, found = self._perceive(truth, supplied)
        except VideoError as error:
            raise UsageError(f"Cannot use {truth.video_path}: {error}") from error
        if self._task != "predcls":
            video, class_scores = self._name(truth.name, info, found)
            return at_size(video, truth.video.info), class_scores
        for detections in found:
            supplied.push(detections)
        rows = supplied.drain() or truth.video.tubelets.take(slice(0))
        video = replace(
            truth.video, info=info, tubelets=replace(rows, times_s=rows.frames / info.fps)
        )
        return at_size(video, truth.video.info), None

    def _perceive(
        self, truth: LabelledVideo, supplied: SuppliedLinker
    ) -> tuple[VideoInfo, list[Detections]]:
        """The labels' `VideoInfo` at the video's size, and each labelled frame's boxes."""
        stated, frames = truth.video.info, np.unique(truth.video.tubelets.frames).tolist()
        clips = not CLIP_FEATURES.isdisjoint(self._features)
        path = str(truth.video_path)
        with VideoReader(path, fps=stated.fps, clips=clips, only_frames=frames) as reader:
            groups = reader.groups()
            if self._task != "sgdet":
                groups = map(supplied.give_boxes, groups)
            found = []
            while batch := list(islice(groups, self._perceiver.batch_size)):
                found += [each for group in self._perceiver(batch) for each in group]
        if len(found) < len(frames):
            raise VideoError(f"it ends before the labelled frame {frames[len(found)] + 1}.")
        return replace(stated, width=reader.info.width, height=reader.info.height), found

    def _name(
        self, name: str, info: VideoInfo, found: list[Detections]
    ) -> tuple[TrackedVideo, np.ndarray]:
        tracks, parts, scores = ClassTracks(), [], []
        for detections in found:
            own = detections.class_scores
            if self._task == "sgcls":
                own = self._classify(detections.features["visual"])
            own = own @ self._to_classes
            ids = np.array(tracks.ids_on_frame(self._classes[i] for i in own.argmax(1)), np.int64)
            order = np.argsort(ids)
            parts.append(frame_rows(detections, ids[order], order))
            scores.append(own[order])
        rows = Tubelets.concatenate(parts)
        video = assemble_tracks(
            name,
            info,
            labels=tracks.labels,
            track_scores={},
            track_ids=rows.track_ids,
            frames=rows.frames,
            boxes_xyxy=rows.boxes_xyxy,
            scores=rows.scores,
            keyframes_only=True,
        )
        rows = replace(rows, times_s=video.tubelets.times_s)
        return replace(video, tubelets=rows), np.concatenate(scores)
