"""Where the rows of a query or a search go: a table, standard output, a file, and clips."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from rich.cells import cell_len

from vidgraph.cli.wording import count, printable
from vidgraph.explore.corpus import Corpus
from vidgraph.explore.destinations import replacing
from vidgraph.explore.query import triplet_suffixes
from vidgraph.explore.results import WRITERS
from vidgraph.explore.times import format_time
from vidgraph.schemas.errors import UsageError

_SHORT_LIST = 20
_LIST_ITEMS_SHOWN = 6


def remark(text: str) -> None:
    sys.stdout.flush()
    print(printable(text), file=sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float, float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class Results:
    """Checks the flags at once, so that a mistake in them costs no query."""

    def __init__(
        self,
        corpus: Corpus,
        limit: int | None,
        *,
        json: bool,
        csv: bool,
        file: str | None,
        clips: str | None,
        overwrite: bool,
    ) -> None:
        self._corpus, self._clips, self._overwrite = corpus, clips, overwrite
        suffix = Path(file or "").suffix.lower().removeprefix(".")
        formats = {"json" * json, "csv" * csv, suffix} & WRITERS.keys()
        if len(formats) > 1:
            raise UsageError(f"Choose one format, not {' and '.join(sorted(formats))}.")
        if file is not None and not formats:
            raise UsageError(f"{file!r} must end in .json, .jsonl, .csv or .parquet.")
        self._format = formats.pop() if formats else None
        self._file = None if file is None else corpus.destinations.file(file, overwrite=overwrite)
        self._is_short = limit is None and (self._format is None or clips is not None)
        self._limit = _SHORT_LIST if self._is_short else limit
        # One more than is shown tells whether there are more.
        self.rows_needed = _SHORT_LIST + 1 if self._is_short else limit

    def show_hits(self, rows: pa.RecordBatchReader, why_none: Callable[[], str] = str) -> None:
        self._show(rows, self._hit_lines, why_none)

    def show_rows(self, rows: pa.RecordBatchReader) -> None:
        self._show(rows, _plain_lines)

    def _show(
        self,
        rows: pa.RecordBatchReader,
        lines: Callable[[pa.Table], list[list[str]]],
        why_none: Callable[[], str] = str,
    ) -> None:
        if self._limit is None:
            self._write(rows)
            return
        batches, found = [], 0
        for batch in rows:
            batches.append(batch)
            if (found := found + len(batch)) > self._limit:
                break
        table = pa.Table.from_batches(batches, rows.schema).slice(0, min(found, self._limit))
        if self._format:
            self._write(table.to_reader())
        elif len(table):
            _print_columns(lines(table))
        else:
            remark(f"Nothing matches. {why_none()}".strip())
        if self._is_short and found > _SHORT_LIST:
            remark(f"These are the first {_SHORT_LIST}. Pass --limit for more.")
        if self._clips is not None and len(table):
            with progress_bar("Cutting clips") as progress:
                paths = self._corpus.clips(
                    table, self._clips, overwrite=self._overwrite, progress=progress
                )
            remark(f"Wrote {count(len(paths), 'clip')} to {self._clips}.")

    def _write(self, rows: pa.RecordBatchReader) -> None:
        write = WRITERS[str(self._format)]
        if self._file is None:
            write(rows, sys.stdout.buffer)
            return
        with replacing(self._file) as temporary, temporary.open("wb") as file:
            write(rows, file)

    def _hit_lines(self, hits: pa.Table) -> list[list[str]]:
        suffixes = triplet_suffixes(hits.column_names)
        models = ["model"] if "model" in hits.column_names and len(suffixes) == 1 else []
        lines = [
            [
                "video",
                "start",
                "end",
                *("subject", "predicate", "object") * len(suffixes),
                "score",
                *models,
            ]
        ]
        for hit in hits.to_pylist():
            name = self._corpus.videos.names[hit["video_id"]]
            triplets = [cell for suffix in suffixes for cell in _triplet_cells(hit, suffix)]
            times = map(format_time, (hit["start_s"], hit["end_s"]))
            lines.append(
                [name, *times, *triplets, f"{hit['score']:.2f}", *(hit[m] for m in models)]
            )
        return lines


def _triplet_cells(hit: Mapping[str, Any], suffix: str) -> list[str]:
    subject, object_ = (
        f"{hit[r + suffix]} #{hit[f'{r}_id{suffix}']}" for r in ("subject", "object")
    )
    return [subject, hit[f"predicate{suffix}"] or "-", object_]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        more = ["..."] * (len(value) > _LIST_ITEMS_SHOWN)
        return f"[{', '.join([*map(_cell, value[:_LIST_ITEMS_SHOWN]), *more])}]"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1 else str(round(value, 3))
    return "NULL" if value is None else str(value)


def _plain_lines(rows: pa.Table) -> list[list[str]]:
    columns = (map(_cell, column.to_pylist()) for column in rows.columns)
    return [rows.column_names, *map(list, zip(*columns, strict=True))]


def _print_columns(lines: Sequence[Sequence[str]]) -> None:
    """Aligned, and never cut or wrapped, so that names can be copied."""
    cells = [[printable(cell) for cell in line] for line in lines]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        padded = (cell + " " * (w - cell_len(cell)) for cell, w in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())
