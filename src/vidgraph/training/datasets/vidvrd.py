"""Data sets with one JSON file per video: ImageNet-VidVRD, VidOR and the user's own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.errors import UsageError, VideoError
from vidgraph.stages.track_files.predictions import is_prediction_file
from vidgraph.stages.track_files.vidvrd import read_labelled
from vidgraph.training.datasets.dataset import Dataset, VideoFiles, subfolder, visible_files

_TRAIN_FOLDERS = ("train", "training")
# VidOR withholds its test labels, so its figures are those of `validation`.
_TEST_FOLDERS = ("test", "validation", "val")


def open_splits(root: Path, videos: Path | None) -> Dataset | None:
    """The data set whose split folders are in `root` or in its `annotation/`, if there is one."""
    parent = subfolder(root, "annotation", "annotations") or root
    train, test = (_split_files(parent, names) for names in (_TRAIN_FOLDERS, _TEST_FOLDERS))
    if not train and not test:
        return None
    video_files = VideoFiles(root, videos)
    return Dataset(root.name, partial(_read, train, video_files), partial(_read, test, video_files))


def open_flat(root: Path, videos: Path | None) -> Dataset | None:
    """All JSON files below `root` as one split, if there are any."""
    files = _json_files(root)
    return (
        Dataset(root.name, partial(_read, files, VideoFiles(root, videos)), None) if files else None
    )


def _split_files(parent: Path, names: Sequence[str]) -> list[Path]:
    folders = filter(None, (subfolder(parent, name) for name in names))
    return next(filter(None, map(_json_files, folders)), [])


def _json_files(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder) if path.suffix.lower() == ".json"]


def _read(files: Sequence[Path], video_files: VideoFiles) -> list[LabelledVideo]:
    videos, label_files = [], []
    for path in files:
        try:
            video = read_labelled(path.read_bytes(), str(path))
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
        except VideoError as error:
            if is_prediction_file(path):  # `evaluate --save` may have put it there
                continue
            raise UsageError(str(error)) from error
        video_path = video_files.find(path.stem, path) or video_files.find(video.name, path)
        videos.append(replace(video, video_path=video_path))
        label_files.append(path)
    for name, count in Counter(video.name for video in videos).most_common(1):
        if count > 1:
            copies = [path for path, v in zip(label_files, videos, strict=True) if v.name == name]
            raise UsageError(f"{copies[0]} and {copies[1]} both label the video {name!r}.")
    return videos
