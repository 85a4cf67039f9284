"""The columns of MOTChallenge text, found by their header or else by their standard places."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from operator import itemgetter

import numpy as np

from vidgraph.schemas.vocabulary import normalise_name
from vidgraph.stages.track_files.delimited import DelimitedText, is_blank, is_number

_LAYOUT = "`frame, id, left, top, width, height`"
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
    "other score": r"det(ection)?(conf(idence)?|score)|prob(ability)?",
    "label": r"label|category|(class|cls|label|category)name",
    "class": r"class|cls",
    "other class": r"(class|object|obj)(label|category|class)",
    "name": r"name",
    "class id": r"(class|cls|category|label)id",
    "type": r"(object|obj)?type",
    "visibility": r"vis(ibility)?(ratio)?",
}
_LABEL_KEYS = ("label", "class", "name", "other class", "class id")
_MAX_TITLE_ROWS = 50
_ABSENT = -1  # the place of the blank cell that is added to every row


@dataclass(frozen=True, slots=True)
class MotRows:
    frames: np.ndarray  # (R,) int64, as written
    track_ids: np.ndarray  # (R,) int64
    boxes_xyxy: np.ndarray  # (R, 4)
    scores: np.ndarray  # (R,), NaN where absent
    visibility: np.ndarray  # (R,), NaN where absent
    classes: np.ndarray  # (R,) of str: a normalised name, a number, or empty


@dataclass(frozen=True, slots=True)
class _Columns:
    required: tuple[int, ...]
    score: int
    labels: tuple[int, ...]  # the likeliest first
    visibility: int
    has_corners: bool = False  # the last two required are right and bottom, not width and height
    world_z: int = _ABSENT


def parse_rows(text: DelimitedText) -> MotRows:
    """Raises `ValueError` about the line that was read last."""
    rows = text.rows()
    columns, first = _find_columns(text, rows)
    pick_numbers = itemgetter(*columns.required, columns.score, columns.visibility)
    width = 1 + max(
        *columns.required, columns.score, *columns.labels, columns.visibility, columns.world_z
    )
    needed, blanks = 1 + max(columns.required), ["nan"] * (width + 1)
    numbers, classes = array("d"), []
    for cells in chain(first, rows):
        count = len(cells)
        cells += blanks[min(count, width) :]
        try:
            if count < needed:
                raise ValueError(f"there are {count} values, too few for {_LAYOUT}")
            values = text.numbers(pick_numbers(cells))
            frame, track_id = values[:2]
            if not (frame.is_integer() and 0 <= frame < 1e9):
                raise ValueError(f"the frame is {frame:g}, not a whole number from 1")
            if not (track_id.is_integer() and abs(track_id) < 1e15):
                raise ValueError(f"the id is {track_id:g}, not a whole number of up to 15 digits")
        except ValueError:
            # Files joined end to end repeat their header.
            if cells[0].startswith("#") or _read_header(cells) == columns:
                continue
            raise
        world_z = cells[columns.world_z]
        if not is_blank(world_z):
            values[-1] = np.nan  # the ninth of ten columns is a position in the world
        numbers.extend(values)
        classes.append(_read_label(tuple(cells[place] for place in columns.labels), world_z))
    table = np.array(numbers).reshape(-1, 8)
    boxes = table[:, 2:6]
    if not columns.has_corners:
        boxes[:, 2:] += boxes[:, :2]
    frames, track_ids = table[:, :2].astype(np.int64).T
    return MotRows(frames, track_ids, boxes, table[:, 6], table[:, 7], np.array(classes, object))


def _find_columns(
    text: DelimitedText, rows: Iterator[list[str]]
) -> tuple[_Columns, list[list[str]]]:
    """Reads past any titles and header, and also returns the first row of numbers, if any."""
    header, has_text, has_other_header = None, False, False
    for cells in rows:
        is_comment = cells[0].startswith("#")
        if sum(map(is_number, cells)) >= 4 and not is_comment:
            if header is None and has_other_header:
                raise ValueError(
                    f"the header above does not name the columns {_LAYOUT}; rename them, or "
                    "delete the header if they are in that order"
                )
            # A spreadsheet's table may start some columns in.
            start = next(index for index, cell in enumerate(cells) if cell.strip())
            *required, score, label, visibility, world_z = range(start, start + 10)
            standard = _Columns(tuple(required), score, (label,), visibility, world_z=world_z)
            return header or standard, [cells]
        header = _read_header(cells) or header
        if not is_comment:
            has_text = True
            has_other_header = text.delimiter != " " and sum(map(bool, cells)) >= 6
            if text.line > _MAX_TITLE_ROWS:
                raise ValueError(f"no row so far reads {_LAYOUT}")
    if has_text and header is None:
        raise ValueError(f"no row reads {_LAYOUT}")
    return _Columns((0,), _ABSENT, (), _ABSENT), []


def _read_header(cells: list[str]) -> _Columns | None:
    names = [re.sub(r"\([^()]*\)|[^a-z0-9]", "", cell.lower()) for cell in cells]
    # `numpy.savetxt` writes its header as a comment.
    if cells[0] == "#" and len(names) > 1 and re.fullmatch(_SPELLINGS["frame"], names[1]):
        names = names[1:]
    found: dict[str, int] = {}
    for key, pattern in _SPELLINGS.items():
        # The longest spelling wins: beside `bb_left`, `x` is a position in the world.
        if matches := [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]:
            found[key] = max(matches, key=lambda index: len(names[index]))
    has_corners = "right" in found and "bottom" in found
    keys = (
        "frame",
        "id",
        "left",
        "top",
        *(("right", "bottom") if has_corners else ("width", "height")),
    )
    if not set(keys) <= set(found):
        return None
    labels = tuple(found[key] for key in _LABEL_KEYS if key in found)
    return _Columns(
        required=tuple(found[key] for key in keys),
        score=found.get("score", found.get("other score", _ABSENT)),
        labels=labels or (found.get("type", _ABSENT),),
        visibility=found.get("visibility", _ABSENT),
        has_corners=has_corners,
    )


@lru_cache(maxsize=1024)
def _read_label(cells: tuple[str, ...], world_z: str) -> str:
    """A word wins over a number: `name` is the class beside `class` 0, but not beside `person`."""
    written = filter(None, (_read_class(cell, world_z) for cell in cells))
    return min(written, key=str.isdecimal, default="")


def _read_class(cell: str, world_z: str) -> str:
    if not is_number(cell):
        return "" if is_blank(cell) else normalise_name(cell)
    # Where the tenth column is in use, the eighth is a position in the world too.
    if not is_blank(world_z) and not re.match(r"\s*[-\u2212]1", world_z):
        return ""
    try:
        index = float(cell.replace(",", "."))
    except ValueError:
        return ""
    return str(int(index)) if index >= 0 and index.is_integer() else ""
