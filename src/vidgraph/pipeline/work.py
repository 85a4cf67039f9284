"""What passes between the driver and its tasks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Self

import pyarrow as pa

from vidgraph.pipeline.files import File
from vidgraph.pipeline.inputs import Video
from vidgraph.schemas.config import Config

TASK = "task"


@dataclass(frozen=True, slots=True)
class Steps:
    """What a task does to every video of a job."""

    config: Config
    pixel_features: tuple[str, ...]
    model_features: dict[str, int]  # those of them that a predicate model reads, with their sizes
    motion: bool
    kept_tables: frozenset[str]  # in an update: what a video with `Work.stored` is not made again


@dataclass(frozen=True, slots=True)
class Work:
    video: Video
    # In an update that keeps this video's tracks: per table, the file that holds its rows.
    stored: Mapping[str, File] | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one try at a video ended."""

    video_id: str
    row: dict[str, Any]  # of `videos`, less its id and URI
    labels: dict[int, str] = field(default_factory=dict)  # per track
    seconds: dict[str, float] = field(default_factory=dict)  # per stage
    # `TASK` or a model's role, if it failed unforeseeably: then another try may succeed.
    blame: str | None = None

    @classmethod
    def failure(cls, video_id: str, error: str, *, blame: str | None = None) -> Self:
        text = " ".join(error.split())[:1000].encode(errors="backslashreplace").decode()
        return cls(video_id, {"status": "failed", "error": text}, blame=blame)


@dataclass(frozen=True, slots=True)
class Rows:
    """One table's rows of several videos. One buffer travels far faster than many small tables."""

    data: bytes = field(repr=False)
    lengths: tuple[tuple[str, int], ...]

    @classmethod
    def pack(cls, pieces: Sequence[tuple[str, pa.Table]]) -> Self:
        table = pa.concat_tables([piece for _, piece in pieces]).combine_chunks()
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        lengths = tuple(
            (video_id, sum(len(piece) for _, piece in run))
            for video_id, run in groupby(pieces, key=lambda pair: pair[0])
        )
        return cls(sink.getvalue().to_pybytes(), lengths)

    def unpack(self) -> Iterator[tuple[str, pa.Table, int]]:
        """Each video's id, its rows, and about how many bytes they take."""
        table = pa.ipc.open_stream(self.data).read_all()
        start = 0
        for video_id, length in self.lengths:
            yield video_id, table.slice(start, length), len(self.data) * length // len(table)
            start += length


@dataclass(frozen=True, slots=True)
class Report:
    """What a task has done since its last report. A video's outcome never precedes its rows."""

    rows: dict[str, Rows]
    outcomes: list[Outcome]
    frames: int  # analysed
    share: float  # of the current video that is done
    idle_s: float  # since it last made progress
    waiting_for: str | None  # a model's role
