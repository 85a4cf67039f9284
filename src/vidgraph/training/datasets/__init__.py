"""Readers of ImageNet-VidVRD, VidOR, Action Genome and data sets in their layouts."""

import os
from pathlib import Path

from vidgraph.schemas.errors import UsageError
from vidgraph.training.datasets import action_genome, vidvrd
from vidgraph.training.datasets.dataset import Dataset

__all__ = ["Dataset", "open_dataset"]


def open_dataset(path: str | os.PathLike[str], videos: Path | None = None) -> Dataset:
    """The data set in a folder, in its only such subfolder, or in a flat folder of JSON files.

    `videos` is the folder of video files, where that is not the data set's own `videos/`.
    """
    root = Path(path).expanduser().resolve()
    if not root.is_dir():
        reason = "is not a folder. Unpack it first" if root.exists() else "does not exist"
        raise UsageError(f"The data set {path} {reason}.")
    try:
        if dataset := _open_layout(root, videos):
            return dataset
        children = (c for c in sorted(root.iterdir()) if c.is_dir() and c.name[0] != ".")
        inside = [found for child in children if (found := _open_layout(child, videos))]
        if len(inside) > 1:
            names = ", ".join(found.name for found in inside)
            raise UsageError(f"{path} holds several data sets. Name one of them: {names}.")
        dataset = inside[0] if inside else vidvrd.open_flat(root, videos)
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if dataset is None:
        raise UsageError(
            f"{path} is not a data set: it needs JSON files in train/ and test/, VidOR's "
            "training/ and validation/, or Action Genome's annotations/."
        )
    return dataset


def _open_layout(root: Path, videos: Path | None) -> Dataset | None:
    return action_genome.open_annotations(root, videos) or vidvrd.open_splits(root, videos)
