"""The user's own tracks, in place of detection and linking."""

import math
from dataclasses import replace

import numpy as np

from vidgraph.schemas.errors import VideoError
from vidgraph.schemas.frames import Detections, Frame, FrameGroup, VideoInfo
from vidgraph.schemas.tracks import Track, TrackedVideo, Tubelets
from vidgraph.stages.linking.rows import RowBuffer, frame_rows
from vidgraph.stages.sampling import count_analysed, is_analysed


def sample_tracks(video: TrackedVideo, fps: float) -> tuple[Tubelets, int]:
    """Without pixels: the rows on analysed frames, and how many frames are analysed."""
    rows, info = video.tubelets, video.info
    if video.keyframes_only:
        return rows, len(np.unique(rows.frames))
    chosen = is_analysed(rows.frames, info.fps, fps)
    return rows.take(chosen), count_analysed(info.frame_count, info.fps, fps)


class SuppliedLinker:
    """With pixels: frames are matched by index, and times and sizes come from the video."""

    def __init__(self, video: TrackedVideo) -> None:
        self._video = video
        self._frames: list[int] = []
        self._times_s: list[float] = []
        self._finished = RowBuffer()

    def give_boxes(self, group: FrameGroup) -> FrameGroup:
        """The group, with the boxes at which to pool features on each frame."""
        frames = (replace(frame, given_boxes_xyxy=self._boxes_on(frame)) for frame in group.frames)
        return replace(group, frames=tuple(frames))

    def push(self, detections: Detections) -> None:
        """Take a frame's features: one row per given box, in order."""
        self._frames.append(detections.frame)
        self._times_s.append(detections.time_s)
        supplied, on_frame = self._video.tubelets, self._rows_on(detections.frame)
        rows = frame_rows(detections, supplied.track_ids[on_frame])
        self._finished.add(
            replace(
                rows, scores=supplied.scores[on_frame], interpolated=supplied.interpolated[on_frame]
            )
        )

    def drain(self) -> Tubelets | None:
        return self._finished.drain()

    def finish(self, info: VideoInfo) -> tuple[Tubelets | None, tuple[Track, ...]]:
        """The remaining rows, and every track, with its span cut to the video's length."""
        self._check_rate(info)
        known = {0: 0.0} | dict(zip(self._frames, self._times_s, strict=True))
        known[info.frame_count] = info.duration_s
        tracks = self._video.tracks
        spans = np.array([(track.start_frame, track.end_frame) for track in tracks], np.int64)
        spans = np.minimum(spans, info.frame_count)
        spans_s = np.interp(spans, list(known), list(known.values()))
        return self.drain(), tuple(
            Track(track.track_id, track.label, track.score, *span_s, *span)
            for track, span_s, span in zip(tracks, spans_s.tolist(), spans.tolist(), strict=True)
        )

    def _check_rate(self, info: VideoInfo) -> None:
        """Refuse tracks that were made on a copy of the video at another frame rate."""
        stated, frames = self._video.info, self._video.tubelets.frames
        if self._video.keyframes_only or not len(frames):
            return
        # Either sign alone is innocent: rates vary, and videos are cut short.
        slower = stated.fps < 0.9 * info.fps and stated.frame_count < 0.9 * info.frame_count - 2
        faster = stated.fps > 1.1 * info.fps and frames[-1] > 1.1 * info.frame_count + 2
        if slower or faster:
            raise VideoError(
                f"The tracks are for {stated.frame_count} frames at {stated.fps:.4g} a second, but "
                f"the video has {info.frame_count} at {info.fps:.4g}. Tracks are matched by frame "
                "number: use the video that they were made from."
            )

    def _rows_on(self, frame: int) -> slice:
        return slice(*np.searchsorted(self._video.tubelets.frames, (frame, frame + 1)))

    def _boxes_on(self, frame: Frame) -> np.ndarray:
        height, width = frame.rgb.shape[:2]
        stated = self._video.info
        scale_x, scale_y = width / stated.width, height / stated.height
        # A resized copy keeps its shape, and a tool that ignores pixel aspect keeps the height.
        # Anything else is a rotation or a crop, which the two sizes do not determine.
        if scale_y != 1 and not math.isclose(scale_x, scale_y, rel_tol=0.02):
            raise VideoError(
                f"The tracks are for a {stated.width}x{stated.height} picture, but the video "
                f"shows as {width}x{height}. Give boxes in the picture as displayed."
            )
        boxes = self._video.tubelets.boxes_xyxy[self._rows_on(frame.index)]
        return boxes * np.array([scale_x, scale_y] * 2, np.float32)
