"""MOTChallenge text: a row per box, `frame, id, left, top, width, height, score, class, ...`."""

import csv
import io
import json
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import itemgetter

import numpy as np

from vidgraph.schemas.errors import VideoError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.schemas.vocabulary import UNKNOWN_LABEL, normalise_name
from vidgraph.stages.track_files.columns import assemble_tracks
from vidgraph.stages.track_files.numbers import choose_number_reader

_LAYOUT = "frame, id, left, top, width, height"
_REQUIRED = ("frame", "id", "left", "top", "width", "height")
_SPELLINGS = {
    "frame": r"frame(id|idx|index|no|num|number)?|fid",
    "id": r"(track|tracker|tracking|object|obj|target|t)?id|track|identity(number)?",
    "left": r"(bb|bbox|box)?(left|x|x1|xmin)",
    "top": r"(bb|bbox|box)?(top|y|y1|ymin)",
    "width": r"(bb|bbox|box)?(width|w)",
    "height": r"(bb|bbox|box)?(height|h)",
    "right": r"(bb|bbox|box)?(right|x2|xmax)",
    "bottom": r"(bb|bbox|box)?(bottom|y2|ymax)",
    "score": r"conf(idence)?(score)?|score",
    "name": r"label|category|(class|cls|label|category)?name",
    "class": r"(class|cls)(id)?|(category|label)id",
}
# The classes of MOT16, MOT17 and MOT20's ground truth, from 1. Four of them are kinds of person.
_GROUND_TRUTH_CLASSES = (
    *("person", "person", "car", "bicycle", "motorcycle", "vehicle", "person", "distractor"),
    *("occluder", "occluder", "occluder", "reflection", "crowd"),
)
_EMPTY = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})
_MAX_TITLE_ROWS = 50


@dataclass(frozen=True, slots=True)
class _Columns:
    required: tuple[int, ...] = (0, 1, 2, 3, 4, 5)
    has_corners: bool = False  # the last two are right and bottom, not width and height
    score: int | None = 6
    label: int | None = 7
    visibility: int | None = 8


@dataclass(frozen=True, slots=True)
class _Rows:
    columns: _Columns
    numbers: np.ndarray  # (R, 8): the six required, score, visibility; NaN where absent
    classes: list[str]  # as written


def read_mot(data: bytes, name: str, info: VideoInfo) -> TrackedVideo:
    """The file states no size or rate, so both are the video's."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise VideoError(f"{name} is not Unicode text: save it as UTF-8.") from error
    rows = _parse(text, name)
    numbers, classes = rows.numbers, np.array(rows.classes, object)
    # Trackers mark a detection that joined no track with the id -1.
    tracked = numbers[:, 1] >= 0
    if len(numbers) and not tracked.any():
        raise VideoError(f"{name} holds detections, not tracks: every id is negative.")
    numbers, classes = numbers[tracked], classes[tracked]
    frames, track_ids = numbers[:, :2].astype(np.int64).T
    first_frame_number = int(frames.min(initial=1))
    frames = frames - first_frame_number
    end_frame = int(frames.max(initial=-1)) + 1
    # The header's count is an estimate, so only a gross excess shows a mismatch.
    if info.frame_count and end_frame > 1.5 * info.frame_count + 2:
        raise VideoError(
            f"{name} has boxes on {end_frame} frames, but the video has about {info.frame_count}."
        )
    boxes = numbers[:, 2:6].copy()
    if not rows.columns.has_corners:
        boxes[:, 2:] += boxes[:, :2]
    flags, visibility = numbers[:, 6:].T
    is_ground_truth = bool((np.isin(flags, (0, 1)) & (visibility >= 0) & (visibility <= 1)).all())
    frame_count = max(info.frame_count, end_frame)
    return assemble_tracks(
        name,
        replace(info, frame_count=frame_count, duration_s=frame_count / info.fps),
        labels=_vote_labels(track_ids, classes, is_ground_truth=is_ground_truth),
        track_scores={},
        track_ids=track_ids,
        frames=frames,
        boxes_xyxy=boxes,
        scores=_as_probabilities(flags),
        first_frame_number=first_frame_number,
    )


def _split_rows(text: str, name: str) -> tuple[Iterator[tuple[int, list[str]]], str]:
    """The rows that are not blank, with their line numbers, and the delimiter."""
    lines = io.StringIO(text.rstrip("\x1a"), newline=None)
    sample = list(islice(lines, 2 * _MAX_TITLE_ROWS))
    # Commas come late because they may be decimal marks between other delimiters.
    patterns = {";": ";", "\t": "\t", "|": r"\|", " ": r"(?<=\d) +(?=[-\d])", ",": ","}
    counts = {
        mark: sum(len(re.findall(pattern, line)) >= 5 for line in sample)
        for mark, pattern in patterns.items()
    }
    most = max(counts.values())
    delimiter = next(mark for mark, count in counts.items() if 2 * count > most) if most else ","

    def rows() -> Iterator[tuple[int, list[str]]]:
        stripped = (line.strip(" \n\ufeff") for line in chain(sample, lines))
        reader = csv.reader(stripped, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise VideoError(f"{name}, line {reader.line_num}: {error}.") from error

    return rows(), delimiter


def _read_header(cells: list[str]) -> _Columns | None:
    # `numpy.savetxt` writes its header as a comment.
    if cells[0] == "#" and len(cells) > 1 and re.fullmatch(_SPELLINGS["frame"], cells[1].lower()):
        cells = cells[1:]
    found: dict[str, int] = {}
    names = [re.sub(r"\(.*\)|[^a-z0-9]", "", cell.lower()) for cell in cells]
    for key, pattern in _SPELLINGS.items():
        # The longest spelling wins: beside `bb_left`, `x` is a position in the world.
        if matches := [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]:
            found[key] = max(matches, key=lambda index: len(names[index]))
    has_corners = "width" not in found
    keys = (*_REQUIRED[:4], "right", "bottom") if has_corners else _REQUIRED
    if not set(keys) <= set(found):
        return None
    visibility = next((index for index, name in enumerate(names) if name.startswith("vis")), None)
    label = found.get("name", found.get("class"))
    return _Columns(
        tuple(map(found.__getitem__, keys)), has_corners, found.get("score"), label, visibility
    )


def _parse(text: str, name: str) -> _Rows:
    rows, delimiter = _split_rows(text, name)
    read_number, float_agrees = choose_number_reader(text, delimiter)

    def is_number(cell: str) -> bool:
        return bool(re.fullmatch(r"['\s]*[-+\u2212]?[\d.,][-+\d.,eE\s]*", cell))

    header, unknown_header = None, None
    first: list[tuple[int, list[str]]] = []
    for line, cells in rows:
        if sum(map(is_number, cells)) >= 4 and not cells[0].startswith("#"):
            first = [(line, cells)]
            break
        if line > _MAX_TITLE_ROWS:
            break
        if found := _read_header(cells):
            header = found
        elif sum(map(bool, cells)) >= len(_REQUIRED) and not cells[0].startswith("#"):
            unknown_header = (line, cells)
    if not first and header is None and re.search(r"^[^#\n]*\w", text, re.MULTILINE):
        raise VideoError(f"{name} is not MOTChallenge text: no row reads `{_LAYOUT}`.")
    if header is None and unknown_header is not None and delimiter != " ":
        raise VideoError(
            f"{name}, line {unknown_header[0]}: the header does not name the columns `{_LAYOUT}`. "
            "Rename them, or delete the header if they are in that order."
        )
    columns = header or _Columns()
    # A spreadsheet's table may start some columns in.
    indent = 0 if header or not first else next(i for i, cell in enumerate(first[0][1]) if cell)

    def optional(cells: list[str], column: int | None) -> str:
        return cells[column] if column is not None and column < len(cells) else ""

    def read_optional(cell: str) -> float:
        return math.nan if cell.strip().lower() in _EMPTY else read_number(cell)

    def read_row(cells: list[str]) -> list[float]:
        if len(cells) <= max(columns.required):
            raise ValueError(f"there are {len(cells)} values, too few for `{_LAYOUT}`")
        wanted = (*required(cells), optional(cells, columns.score) or "nan")
        if float_agrees:
            try:
                return list(map(float, wanted))
            except ValueError:
                pass
        return [*map(read_number, wanted[:-1]), read_optional(wanted[-1])]

    required = itemgetter(*columns.required)
    numbers = array("d")
    classes: list[str] = []
    seen: dict[tuple[str, ...], tuple[str, float]] = {}
    for line, cells in chain(first, rows):
        cells = cells[indent:] if indent else cells
        try:
            values = read_row(cells)
            frame, track_id = values[:2]
            if not (frame.is_integer() and 0 <= frame < 1e9):
                raise ValueError(f"the frame is {frame:g}, not a whole number from 1")
            if not (track_id.is_integer() and abs(track_id) < 2**53):
                raise ValueError(f"the id is {track_id:g}, not a whole number of up to 15 digits")
        except ValueError as error:
            if not cells or cells[0].startswith("#") or not "".join(cells).strip():
                continue
            if header is not None and _read_header(cells) == header:  # files joined end to end
                continue
            raise VideoError(f"{name}, line {line}: {error}.") from error
        tail = (
            optional(cells, columns.label),
            optional(cells, columns.visibility),
            "" if header else optional(cells, 9),
        )
        if tail not in seen:
            label, visibility, tenth = (cell.strip() for cell in tail)
            share = read_optional(visibility) if is_number(visibility) else math.nan
            if tenth:  # ten columns end in a position in the world, or in -1 for none
                share = math.nan
                if is_number(label) and not tenth.startswith("-1"):
                    label = ""
            if is_number(label):
                index = read_number(label)
                label = str(int(index)) if index >= 0 and index.is_integer() else ""
            seen[tail] = ("" if label.lower() in _EMPTY else normalise_name(label), share)
        label, share = seen[tail]
        numbers.extend((*values, share))
        classes.append(label)
    return _Rows(columns, np.array(numbers).reshape(-1, 8), classes)


def _vote_labels(
    track_ids: np.ndarray, classes: np.ndarray, *, is_ground_truth: bool
) -> dict[int, str]:
    """Each track's commonest class. Numbers have names only in the ground truth's layout."""
    votes = Counter(zip(track_ids.tolist(), classes, strict=True))
    named = {str(number): name for number, name in enumerate(_GROUND_TRUTH_CLASSES, 1)}
    if not is_ground_truth or any(c.isdecimal() and c not in named for _, c in votes):
        named = {}
    labels: dict[int, str] = {}
    for (track_id, written), _ in votes.most_common():
        if written:
            label = named.get(written, f"class_{written}") if written.isdecimal() else written
            labels.setdefault(track_id, label)
    return {track_id: labels.get(track_id, UNKNOWN_LABEL) for track_id, _ in votes}


def _as_probabilities(scores: np.ndarray) -> np.ndarray:
    """Trackers write a probability, a percentage, a raw score, a 0/1 flag, or -1 for none."""
    given = scores[scores > 0]
    if np.isin(given, 1).all():
        return np.ones(len(scores))
    if np.median(given) > 10 and given.max() <= 100:
        scores = scores / 100
    return np.where(scores >= 0, np.minimum(scores, 1), 1.0)
