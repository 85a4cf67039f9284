"""Finds the pixels that a video's rows were made from."""

from dataclasses import dataclass
from typing import BinaryIO

from pyarrow import fs

from vidgraph.explore.videos import Video
from vidgraph.schemas.errors import UsageError, VideoError
from vidgraph.stages.track_files import TRACK_SUFFIXES
from vidgraph.store.filesystems import describe_os_error, is_remote, resolve_uri
from vidgraph.store.snapshot import Snapshot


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


class Sources:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._sizes_when_run = snapshot.source_sizes()

    def find(self, video: Video, moved_to: str | None = None) -> Source:
        """Raises VideoError if it is gone or has changed. Its time is no guide: copies differ."""
        try:
            filesystem, path = (
                self._resolve(video.uri) if moved_to is None else resolve_uri(moved_to)
            )
            found = filesystem.get_file_info(path)
        except OSError as error:
            raise VideoError(f"The video cannot be reached: {describe_os_error(error)}.") from error
        except UsageError as error:
            raise VideoError(str(error)) from error
        if not found.is_file:
            raise VideoError("The video is missing.")
        if (size := self._sizes_when_run.get(video.video_id, found.size)) != found.size:
            raise VideoError(
                f"The video has changed since the run: it has {found.size:,} bytes, not {size:,}."
            )
        return Source(filesystem, path, found.size, found.mtime_ns or 0)

    def _resolve(self, uri: str) -> tuple[fs.FileSystem, str]:
        """A stored URI has no endpoint or credentials. In OUT's bucket, OUT's own apply."""
        out = self._snapshot.folder.shown
        if is_remote(out) and uri.split("/")[:3] == out.split("/")[:3]:
            return self._snapshot.filesystem, uri.partition("://")[2]
        return resolve_uri(uri)
