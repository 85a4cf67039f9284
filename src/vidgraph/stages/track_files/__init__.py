"""Readers of the user's own tracks."""

from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.stages.track_files.vidvrd import read_json_tracks

__all__ = ["TRACK_SUFFIXES", "read_tracks"]

TRACK_SUFFIXES = (".json", ".txt", ".csv", ".tsv")


def read_tracks(data: bytes, name: str, info: VideoInfo | None = None) -> TrackedVideo:
    """Every frame's boxes. `name` is the file's name, and `info` its video's, if there is one."""
    return read_json_tracks(data, name)
