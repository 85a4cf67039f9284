"""What the pipeline says about each labelled video: from its stages, or from an output folder."""

import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from vidgraph.models.catalog import Checkpoint
from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.config import Config
from vidgraph.schemas.errors import UsageError, VideoError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tables import TABLES
from vidgraph.schemas.tracks import TrackedVideo, Tubelets, tracks_from_table
from vidgraph.stages.relate import relate_video
from vidgraph.stages.sampling import is_analysed
from vidgraph.stages.supplied import sample_tracks
from vidgraph.stages.track_files import TRACK_SUFFIXES, read_tracks
from vidgraph.store.videos import StoredVideos
from vidgraph.training.datasets.dataset import visible_files
from vidgraph.training.evaluate.splits import check_length
from vidgraph.training.pixel_features import at_size, run_on_tracks

_TABLES = ("relations", "frame_relations")


@dataclass(frozen=True, slots=True)
class Output:
    """One video's rows. A video without tracks or results has no rows, and scores 0."""

    truth: LabelledVideo
    tracks: TrackedVideo | None
    frames: np.ndarray  # those analysed
    relations: pa.Table
    frame_relations: pa.Table
    box_step: int = 1  # source frames from one box of an unbroken track to the next, at most


def analysed_frames(truth: LabelledVideo, info: VideoInfo, fps: float) -> np.ndarray:
    if truth.video.keyframes_only:
        return np.unique(truth.video.tubelets.frames)
    frames = np.arange(max(truth.video.info.frame_count, info.frame_count))
    return frames[is_analysed(frames, info.fps, fps)]


def _absent(truth: LabelledVideo, fps: float) -> Output:
    tables = (TABLES[name].schema().empty_table() for name in _TABLES)
    return Output(truth, None, analysed_frames(truth, truth.video.info, fps), *tables)


def _with_stems(
    videos: Sequence[LabelledVideo], stems: Container[str]
) -> Iterator[tuple[LabelledVideo, str]]:
    """Those found among `stems`: by name, or else by their labels' stem if no other has it."""
    claims = Counter(stem for video in videos for stem in {video.name, video.file_stem})
    for video in videos:
        if video.name in stems:
            yield video, video.name
        elif (stem := video.file_stem) and stem in stems and claims[stem] == 1:
            yield video, stem


def read_track_folder(folder: Path, videos: Sequence[LabelledVideo]) -> dict[str, TrackedVideo]:
    """The tracks of those videos that have a file with their name."""
    if not folder.is_dir():
        raise UsageError(f"--tracks {folder} is not a folder.")
    files = defaultdict(list)
    for path in visible_files(folder):
        if path.suffix.lower() in TRACK_SUFFIXES:
            files[path.stem].append(path)
    tracks = {}
    for video, stem in _with_stems(videos, files):
        path, *others = files[stem]
        if others:
            raise UsageError(f"{path} and {others[0]} both hold tracks of {video.name}.")
        try:
            tracks[video.name] = read_tracks(path.read_bytes(), str(path), video.video.info)
            check_length(str(path), tracks[video.name])
        except (OSError, VideoError) as error:
            raise UsageError(str(error)) from error
    if not tracks:
        raise UsageError(f"--tracks {folder} has no file for any video, such as {videos[0].name}.")
    return tracks


def from_stages(
    videos: Sequence[LabelledVideo],
    tracks: Mapping[str, TrackedVideo],
    checkpoints: Sequence[Checkpoint],
    config: Config,
) -> Iterator[Output]:
    """What `vidgraph run --tracks` does without pixels, in this process."""
    from vidgraph.stages.predict import Predictor
    from vidgraph.training.devices import choose_device

    predict = Predictor(
        checkpoints,
        min_score=config.min_score,
        settings=config.relate,
        device=choose_device(config.device),
    )
    for truth in videos:
        if (own := tracks.get(truth.name)) is None:
            yield _absent(truth, config.fps)
            continue
        chunks = [sample_tracks(own, config.fps)[0]]
        pieces = list(
            relate_video(
                truth.name, own.info, own.tracks, chunks, predict, fps=config.fps, motion=False
            )
        )
        tables = (
            pa.concat_tables(
                [piece[name] for piece in pieces if name in piece]
                or [TABLES[name].schema().empty_table()]
            )
            for name in _TABLES
        )
        yield Output(truth, own, analysed_frames(truth, own.info, config.fps), *tables)


def from_run(
    videos: Sequence[LabelledVideo], tracks: Mapping[str, TrackedVideo], config: Config
) -> Iterator[Output]:
    """The same for checkpoints that read pixels, through a run into a temporary folder."""
    supplied = [
        replace(truth, video=tracks[truth.name]) for truth in videos if truth.name in tracks
    ]
    with tempfile.TemporaryDirectory(prefix="vidgraph-evaluate-") as folder:
        stored, video_ids = run_on_tracks(supplied, config, Path(folder))
        yield from _read(stored, video_ids, videos, tracks)


def from_folder(
    stored: StoredVideos, videos: Sequence[LabelledVideo], tracks: Mapping[str, TrackedVideo]
) -> Iterator[Output]:
    """A finished run's rows. Boxes come from `tracks`, or else from between the run's own."""
    by_stem = defaultdict(list)
    for entry in stored.entries.values():
        by_stem[PurePosixPath(entry.uri).stem].append(entry.video_id)
    video_ids: dict[str, str] = {}
    for truth, stem in _with_stems(videos, by_stem):
        video_ids[truth.name], *others = by_stem[stem]
        if others:
            raise UsageError(f"{stored.snapshot.folder.shown} has two videos named {stem}.")
    if not video_ids:
        raise UsageError(
            f"{stored.snapshot.folder.shown} has none of the videos, such as {videos[0].name}."
        )
    return _read(stored, video_ids, videos, tracks)


def _read(
    stored: StoredVideos,
    video_ids: Mapping[str, str],
    videos: Sequence[LabelledVideo],
    supplied: Mapping[str, TrackedVideo],
) -> Iterator[Output]:
    fps = stored.snapshot.config["fps"]
    for truth in videos:
        video_id = video_ids.get(truth.name)
        if video_id is None or stored.entries[video_id].status == "failed":
            yield _absent(truth, fps)
            continue
        info = stored.info(video_id)
        own = tracks_from_table(stored.rows(video_id, "tracks"))
        if tracks := supplied.get(truth.name):
            box_step = 1
            if {(t.track_id, t.label) for t in own} - {
                (t.track_id, t.label) for t in tracks.tracks
            }:
                raise UsageError(f"The run had other tracks for {truth.name} than --tracks has.")
        else:
            boxes = Tubelets.from_tables({"boxes": stored.rows(video_id, "boxes")})
            tracks = at_size(TrackedVideo(info, own, boxes), truth.video.info)
            box_step = math.ceil(info.fps / fps)
        relations, frame_relations = (stored.rows(video_id, name) for name in _TABLES)
        frames = analysed_frames(truth, info, fps)
        yield Output(truth, tracks, frames, relations, frame_relations, box_step)
