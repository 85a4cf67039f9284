"""One video through the CPU stages. It knows the models only as something to call."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from vidgraph.models.loading import CLIP_FEATURES
from vidgraph.pipeline.files import File, RangeReader, open_file
from vidgraph.pipeline.outbox import Outbox
from vidgraph.pipeline.stopwatch import Stopwatch
from vidgraph.pipeline.stored import StoredRows
from vidgraph.pipeline.work import Outcome, Steps, Work
from vidgraph.schemas.errors import VideoError
from vidgraph.schemas.frames import Detections, Frame, FrameGroup, VideoInfo
from vidgraph.schemas.tracks import Track, TrackedVideo, Tubelets, tracks_to_table
from vidgraph.stages.relate import relate_video
from vidgraph.stages.supplied import SuppliedLinker, sample_tracks
from vidgraph.stages.track_files import read_tracks
from vidgraph.store.spool import Spool

if TYPE_CHECKING:
    from vidgraph.stages.link import Linker

MAX_TRACK_FILE_BYTES = 1 << 30
_FRAMES_PER_CHUNK = 100


class Models(Protocol):
    """Each call also returns the seconds that the model spent on it."""

    def class_names(self) -> Sequence[str]: ...

    def perceive(self, groups: Iterable[FrameGroup]) -> Iterator[tuple[list[Detections], float]]:
        """Detections in the order of the frames. It may read ahead."""

    def predict(self, scene: Any) -> tuple[Any, float]: ...


class VideoProcessor:
    def __init__(
        self,
        steps: Steps,
        models: Models,
        outbox: Outbox,
        *,
        from_driver: RangeReader | None = None,
        decode_threads: int = 1,
    ) -> None:
        self._steps, self._config = steps, steps.config
        self._models, self._outbox = models, outbox
        self._from_driver, self._decode_threads = from_driver, decode_threads
        self._stored = StoredRows(from_driver)
        self._watch = Stopwatch()

    def close(self) -> None:
        self._stored.close()

    def __call__(self, work: Work) -> Outcome:
        """Rows go to the outbox as they are made. `VideoError` if the input is of no use."""
        self._watch = Stopwatch()
        video = work.video
        if work.stored is not None:
            row, tracks = self._redo(video.video_id, work)
        else:
            with closing(Spool[Tubelets]()) as spool:
                row, tracks = self._find_tracks(work, spool)
                self._outbox.add_rows(
                    video.video_id, {"tracks": tracks_to_table(video.video_id, tracks)}
                )
                self._relate(video.video_id, row, tracks, spool, frozenset())
        labels = {track.track_id: track.label for track in tracks}
        return Outcome(video.video_id, row, labels, dict(self._watch.seconds))

    def _find_tracks(
        self, work: Work, spool: Spool[Tubelets]
    ) -> tuple[dict[str, Any], Sequence[Track]]:
        video = work.video

        def keep(chunk: Tubelets | None) -> None:
            if chunk:
                self._outbox.add_rows(video.video_id, chunk.to_tables(video.video_id))
                spool.append(*_for_models(chunk, self._steps.model_features))

        if video.pixels:
            return self._track_pixels(video.pixels, video.tracks, keep)
        assert video.tracks, "a video with neither has a problem, and is not sent here"
        supplied = self._read_tracks(video.tracks, None)
        rows, frames_analysed = sample_tracks(supplied, self._config.fps)
        keep(rows)
        self._outbox.advance(frames_analysed)
        return _video_row(supplied.info, frames_analysed, None), supplied.tracks

    def _track_pixels(
        self, pixels: File, track_file: File | None, keep: Callable[[Tubelets | None], None]
    ) -> tuple[dict[str, Any], Sequence[Track]]:
        # Imported here, as a job on track files alone would pay a second for them.
        from vidgraph.stages.decode import VideoReader

        clips = not CLIP_FEATURES.isdisjoint(self._steps.pixel_features)
        options: dict[str, Any] = {"fps": self._config.fps, "threads": self._decode_threads}
        with open_file(pixels, self._from_driver) as stream, ExitStack() as stack:
            with self._watch.stage("decode"):
                reader = stack.enter_context(VideoReader(stream, clips=clips, **options))
            supplied = self._read_tracks(track_file, reader.info) if track_file else None
            if supplied and supplied.keyframes_only:
                stack.close()
                stream.seek(0)
                keyframes = np.unique(supplied.tubelets.frames).tolist()
                reader = stack.enter_context(
                    VideoReader(stream, clips=clips, only_frames=keyframes, **options)
                )
            stack.enter_context(self._outbox.reading(stream))
            linker = SuppliedLinker(supplied) if supplied else self._new_linker()
            groups = self._watch.each("decode", reader.groups())
            if isinstance(linker, SuppliedLinker):
                groups = map(linker.give_boxes, groups)
            for count, detections in enumerate(self._detect(groups, supplied), 1):
                with self._watch.stage("link"):
                    linker.push(detections)
                    chunk = linker.drain() if count % _FRAMES_PER_CHUNK == 0 else None
                keep(chunk)
                self._outbox.advance(1, min(count / (reader.expected_frames or np.inf), 1))
        with self._watch.stage("link"):
            chunk, tracks = linker.finish(reader.info)
        keep(chunk)
        return _video_row(reader.info, reader.frames_analysed, reader.error), tracks

    def _new_linker(self) -> "Linker":
        from vidgraph.stages.link import Linker

        return Linker(self._models.class_names(), self._config.link, fps=self._config.fps)

    def _detect(
        self, groups: Iterable[FrameGroup], supplied: TrackedVideo | None
    ) -> Iterator[Detections]:
        if supplied and not self._steps.pixel_features:
            yield from (_as_given(frame) for group in groups for frame in group.frames)
            return
        for detections, seconds in self._models.perceive(groups):
            self._watch.seconds["detect"] += seconds
            yield from detections

    def _read_tracks(self, file: File, info: VideoInfo | None) -> TrackedVideo:
        if file.size > MAX_TRACK_FILE_BYTES:
            raise VideoError(f"{file.name} is over the limit of {MAX_TRACK_FILE_BYTES >> 30} GB.")
        with self._watch.stage("read"), open_file(file, self._from_driver) as stream:
            return read_tracks(stream.read(), file.name, info)

    def _redo(self, video_id: str, work: Work) -> tuple[dict[str, Any], Sequence[Track]]:
        """Make the tables that an update does not keep from those that it does."""
        assert work.stored is not None
        with self._watch.stage("read"):
            row = self._stored.video_row(video_id, work.stored)
            tracks = self._stored.tracks(video_id, work.stored)
        if row["status"] != "failed":
            chunks = self._stored.chunks(video_id, work.stored, self._steps.model_features)
            kept = self._steps.kept_tables
            self._relate(video_id, row, tracks, self._watch.each("read", chunks), kept)
            self._outbox.advance(row["frames_analysed"])
        return row, tracks

    def _relate(
        self,
        video_id: str,
        row: dict[str, Any],
        tracks: Sequence[Track],
        chunks: Iterable[Tubelets],
        kept_tables: frozenset[str],
    ) -> None:
        predict = self._predict if self._config.models and "relations" not in kept_tables else None
        motion = self._steps.motion and "features/motion" not in kept_tables
        if not tracks or not (predict or motion):
            return
        info = VideoInfo(**{column.name: row[column.name] for column in fields(VideoInfo)})
        pieces = relate_video(
            video_id,
            info,
            tracks,
            self._alive(chunks),
            predict,
            fps=self._config.fps,
            motion=motion,
        )
        for tables in self._watch.each("relate", pieces):
            self._outbox.add_rows(
                video_id, {n: t for n, t in tables.items() if n not in kept_tables}
            )

    def _alive(self, chunks: Iterable[Tubelets]) -> Iterator[Tubelets]:
        for chunk in chunks:
            self._outbox.advance()
            yield chunk

    def _predict(self, scene: Any) -> Any:
        with self._watch.stage(None):
            relations, seconds = self._models.predict(scene)
        self._watch.seconds["predict"] += seconds
        return relations


def _video_row(info: VideoInfo, frames_analysed: int, error: str | None) -> dict[str, Any]:
    status = "partial" if error else "done"
    return asdict(info) | {"status": status, "error": error, "frames_analysed": frames_analysed}


def _for_models(chunk: Tubelets, names: Collection[str]) -> tuple[Tubelets, int]:
    """The chunk without the vectors that no model reads, and about its size in bytes."""
    features = {name: v for name, v in chunk.features.items() if name in names}
    pair_features = {name: v for name, v in chunk.pair_features.items() if name in names}
    arrays = (chunk.pairs, *features.values(), *pair_features.values())
    nbytes = 3 * chunk.boxes_xyxy.nbytes + sum(array.nbytes for array in arrays)
    return replace(chunk, features=features, pair_features=pair_features), nbytes


def _as_given(frame: Frame) -> Detections:
    """What a frame with supplied boxes comes to when no model looks at it."""
    boxes = frame.given_boxes_xyxy
    assert boxes is not None
    scores, nothing = np.ones(len(boxes), np.float32), np.zeros((len(boxes), 0), np.float32)
    return Detections(frame.index, frame.time_s, frame.starts_shot, boxes, scores, nothing, nothing)
