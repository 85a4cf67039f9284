"""The videos of an output folder, and the names that people call them by."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

import pyarrow as pa

from vidgraph.explore.database import Database
from vidgraph.schemas.errors import UsageError, suggest

VideoName = str | os.PathLike[str]
VideoNames = VideoName | Sequence[VideoName] | None


@dataclass(frozen=True, slots=True)
class Video:
    """A row of `videos`. A failed one has no sizes."""

    video_id: str
    uri: str
    status: str
    error: str | None
    duration_s: float
    fps: float
    width: int
    height: int
    frame_count: int
    frames_analysed: int
    name: str  # the file name, with as many folders as it takes to tell it from the others


def _folded(path: str) -> str:
    """macOS hands out decomposed accents, and people ignore letter case."""
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/")


def shortest_names(uris: Mapping[str, str]) -> dict[str, str]:
    """For each key, the shortest end of its path that no other path ends with."""
    pending = {key: uri.split("/") for key, uri in uris.items()}
    names: dict[str, str] = {}
    depth = 1
    while pending:
        ends = {key: "/".join(parts[-depth:]) for key, parts in pending.items()}
        counts = Counter(ends.values())
        for key, end in ends.items():
            if counts[end] == 1 or depth >= len(pending[key]):
                names[key] = end
                del pending[key]
        depth += 1
    return names


def unique_stems(names: Mapping[str, str]) -> dict[str, str]:
    """A name for each video's own file: its stem, and its id where stems collide."""

    def safe(text: str) -> str:
        # Within the 255 bytes of a file name, with room for an id and a suffix.
        short = text.encode()[:160].decode(errors="ignore")
        return re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", short)

    stems = {video_id: safe(PurePosixPath(name).stem) for video_id, name in names.items()}
    counts = Counter(map(_folded, stems.values()))
    return {
        video_id: stem if counts[_folded(stem)] == 1 else f"{stem}-{safe(video_id[-32:])}"
        for video_id, stem in stems.items()
    }


class Videos:
    def __init__(self, database: Database) -> None:
        self._database = database

    @cached_property
    def _rows(self) -> pa.Table:
        return self._database.fetch("FROM videos ORDER BY video_id", ["videos"])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {video_id: position for position, video_id in enumerate(self.uris)}

    @cached_property
    def uris(self) -> dict[str, str]:
        return dict(zip(*self._rows.select(["video_id", "uri"]).to_pydict().values(), strict=True))

    @cached_property
    def names(self) -> dict[str, str]:
        return shortest_names(self.uris)

    def load(self, video_ids: list[str] | None = None) -> list[Video]:
        """These videos, or all, in order of id."""
        rows = self._rows
        if video_ids is not None:
            wanted = sorted(self._positions[i] for i in video_ids if i in self._positions)
            rows = rows.take(pa.array(wanted, pa.int64()))
        return [Video(**row, name=self.names[row["video_id"]]) for row in rows.to_pylist()]

    def one(self, name: VideoName) -> Video:
        """The video with this id, path or file name. It must have been analysed."""
        matches = self._match(os.fspath(name))
        if len(matches) > 1:
            shown = sorted(self.names[video_id] for video_id in matches)
            raise UsageError(
                f"{os.fspath(name)!r} names {len(matches)} videos: {', '.join(shown[:5])}"
                f"{', ...' if len(shown) > 5 else ''}. Give more of the path, or the video_id."
            )
        (video,) = self.load(matches)
        if video.status == "failed":
            raise UsageError(f"{video.name} failed, so it has no graph: {video.error}")
        return video

    def select(self, names: VideoNames) -> list[str] | None:
        """The ids of every video that a name, folder or glob covers. None stands for all."""
        if names is None or names == "":
            return None
        listed = [names] if isinstance(names, str | os.PathLike) else names
        return sorted({found for name in listed for found in self._match(os.fspath(name))})

    def _match(self, name: str) -> list[str]:
        if name in self.uris:
            return [name]
        path = Path(os.path.expanduser(name))  # noqa: PTH111 - leaves an unknown `~user` as it is
        spellings = (name, os.path.abspath(path), os.path.realpath(path))  # noqa: PTH100
        if exact := [video_id for video_id, uri in self.uris.items() if uri in spellings]:
            return exact
        end = "/" + _folded(name).removeprefix("./").strip("/")
        folder = _folded(spellings[1]).rstrip("/") + "/"
        folded = {video_id: "/" + _folded(uri).lstrip("/") for video_id, uri in self.uris.items()}
        for fits in (
            lambda uri: uri.endswith(end),
            lambda uri: uri.rpartition(".")[0].endswith(end),
            lambda uri: f"{end}/" in uri or uri.startswith(folder),
            lambda uri: fnmatchcase(uri, f"*{end}"),
        ):
            if name and (found := [video_id for video_id, uri in folded.items() if fits(uri)]):
                return found
        hint = suggest(path.name, list(self.names.values())[:20_000])
        raise UsageError(f"No video is named {name!r}. {hint}".strip())
