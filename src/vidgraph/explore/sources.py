"""Finds the pixels that a video's rows were made from."""

from dataclasses import dataclass
from typing import BinaryIO

from pyarrow import fs

from vidgraph.explore.videos import Video
from vidgraph.schemas.errors import UsageError, VideoError
from vidgraph.stages.track_files import TRACK_SUFFIXES
from vidgraph.store.filesystems import describe_os_error, resolve_uri


@dataclass(frozen=True, slots=True)
class Source:
    filesystem: fs.FileSystem
    path: str
    size: int
    modified_ns: int

    def open(self) -> BinaryIO:
        try:
            return self.filesystem.open_input_file(self.path)
        except OSError as error:
            raise VideoError(f"The video cannot be read: {describe_os_error(error)}.") from error


def has_pixels(video: Video) -> bool:
    """A run on track files alone records the track file as the source."""
    return not video.uri.lower().endswith(TRACK_SUFFIXES)


def find_source(uri: str, size_when_run: int | None) -> Source:
    """Raises VideoError if it is gone or has changed. Its time is no guide: copying changes it."""
    try:
        filesystem, path = resolve_uri(uri)
        found = filesystem.get_file_info(path)
    except OSError as error:
        raise VideoError(f"The video cannot be reached: {describe_os_error(error)}.") from error
    except UsageError as error:
        raise VideoError(str(error)) from error
    if not found.is_file:
        raise VideoError("The video is missing.")
    if size_when_run not in (None, found.size):
        raise VideoError(
            f"The video has changed since the run: it has {found.size:,} bytes, "
            f"not {size_when_run:,}."
        )
    return Source(filesystem, path, found.size, found.mtime_ns or 0)
