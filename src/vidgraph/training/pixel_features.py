"""Pixel features at a data set's own boxes: extracted once by the pipeline, then read from it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vidgraph.models.loading import describe_perception
from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.config import PIXEL_FEATURES, Config, load_config
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tracks import TrackedVideo, Tubelets
from vidgraph.stages.track_files.vidvrd import write_labelled
from vidgraph.store.snapshot import Snapshot
from vidgraph.store.videos import StoredVideos


class PixelFeatures:
    """`folder` keeps the features, so a second training decodes only new or changed videos.

    Attributes:
        sizes: The length of each feature's vectors.
        sources: What made them, as a checkpoint records it.
    """

    def __init__(self, videos: Sequence[LabelledVideo], config: Config, folder: Path) -> None:
        features = [name for name in config.features or () if name in PIXEL_FEATURES]
        config = load_config(config, features=features, models=(), tracks=folder / "tracks")
        self.sources = describe_perception(config, features)
        self._stored, self._video_ids = run_on_tracks(videos, config, folder)
        self._infos = {video.name: video.video.info for video in videos}
        schemas = {name: self._stored.snapshot.schema(f"features/{name}") for name in features}
        self.sizes = {name: each.field("vector").type.list_size for name, each in schemas.items()}

    def tubelets(self, name: str) -> Tubelets:
        """A video's analysed frames, at the size and rate that its labels state."""
        video_id, info = self._video_ids[name], self._infos[name]
        tables = ("boxes", *(f"features/{feature}" for feature in self.sizes))
        rows = Tubelets.from_tables({table: self._stored.rows(video_id, table) for table in tables})
        rows = at_size(TrackedVideo(self._stored.info(video_id), (), rows), info).tubelets
        return replace(rows, times_s=rows.frames / info.fps)


def at_size(video: TrackedVideo, info: VideoInfo) -> TrackedVideo:
    """The same tracks, for a video that was labelled at another size than it was run at."""
    scale = np.array(
        [info.width / video.info.width, info.height / video.info.height] * 2, np.float32
    )
    rows = replace(video.tubelets, boxes_xyxy=video.tubelets.boxes_xyxy * scale)
    return replace(
        video, info=replace(video.info, width=info.width, height=info.height), tubelets=rows
    )


def video_paths(videos: Sequence[LabelledVideo]) -> list[Path]:
    """Refuses a data set that lacks any of its video files."""
    if missing := [video.name for video in videos if video.video_path is None]:
        raise UsageError(
            f"This needs pixels, but {len(missing)} of {len(videos)} videos have no file, such as "
            f"{missing[0]}. Pass --videos with the folder that holds {missing[0]}.mp4."
        )
    return [video.video_path.absolute() for video in videos if video.video_path]


def run_on_tracks(
    videos: Sequence[LabelledVideo], config: Config, folder: Path
) -> tuple[StoredVideos, dict[str, str]]:
    """`vidgraph run --tracks` on the videos' files, into `folder`; and each name's `video_id`."""
    from vidgraph.pipeline.api import run

    paths, tracks, out = video_paths(videos), folder / "tracks", folder / "out"
    tracks.mkdir(parents=True, exist_ok=True)
    stale = set(tracks.iterdir())
    for video, path in zip(videos, paths, strict=True):
        file, data = tracks / f"{path.stem}.json", write_labelled(replace(video, relations=()))
        # A file that is written again would look changed, and its video would be decoded again.
        if file not in stale or file.read_bytes() != data:
            file.write_bytes(data)
        stale.discard(file)
    for file in stale:
        file.unlink()
    run(paths, out, config=load_config(config, tracks=tracks, update=True, retry_failed=True))

    stored = StoredVideos(Snapshot.open(out))
    by_path = {Path(entry.uri).resolve(): entry for entry in stored.entries.values()}
    entries = [by_path[path.resolve()] for path in paths]
    if faulty := [entry for entry in entries if entry.status != "done"]:
        (row,) = stored.rows(faulty[0].video_id, "videos").to_pylist()
        raise UsageError(
            f"{len(faulty)} of {len(videos)} videos cannot be used, such as {faulty[0].uri}: "
            f"{row['error']}"
        )
    return stored, {v.name: entry.video_id for v, entry in zip(videos, entries, strict=True)}
