"""Tells the videos that vidgraph drew on from people's footage."""

from pathlib import Path

RENDER_MARK = "Rendered by vidgraph"
_TAGS_BYTES = 256


def is_rendered(path: Path) -> bool:
    """The mark is a tag at the end of the index (`moov`), which is such a file's second box."""
    with path.open("rb") as file:
        index_end = 0
        for wanted in (b"ftyp", b"moov"):
            file.seek(index_end)
            header = file.read(8)
            if header[4:] != wanted:
                return False
            index_end += int.from_bytes(header[:4])
        file.seek(max(index_end - _TAGS_BYTES, 0))
        return RENDER_MARK.encode() in file.read(_TAGS_BYTES)
