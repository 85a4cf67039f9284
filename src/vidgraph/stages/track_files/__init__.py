"""Readers of the user's own tracks."""

from vidgraph.schemas.errors import VideoError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.stages.track_files.mot import read_mot
from vidgraph.stages.track_files.strides import fill_strides
from vidgraph.stages.track_files.vidvrd import read_json_tracks

__all__ = ["TRACK_SUFFIXES", "read_tracks"]

TRACK_SUFFIXES = (".json", ".txt", ".csv", ".tsv")


def read_tracks(data: bytes, name: str, info: VideoInfo | None = None) -> TrackedVideo:
    """Every frame's boxes. `name` is the file's name, and `info` its video's, if there is one."""
    if name.lower().endswith(".json"):
        return fill_strides(read_json_tracks(data, name))
    if info is None:
        raise VideoError(
            f"{name} is MOTChallenge text, which states no picture size or frame rate: "
            "give its video as an input too."
        )
    return fill_strides(read_mot(data, name, info))
