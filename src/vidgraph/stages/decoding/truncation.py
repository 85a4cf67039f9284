"""Whether a file ends early. Most demuxers just stop there, without an error."""

import os
from typing import BinaryIO

import av
from av.container import InputContainer

HEAD_BYTES = 1024

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_OGG_MAX_PAGE_BYTES = 1 << 16
_OGG_LAST_PAGE = 4
_GIF_TRAILER = b"\x00\x3b"
_DURATION_SLACK_S = 1.0


def stated_size(format_name: str, head: bytes, stream: av.VideoStream) -> int | None:
    """How many bytes the header or index promises at least. A live recording promises none."""
    if format_name == "mov" and len(entries := stream.index_entries):
        last = entries[len(entries) - 1]
        return last.pos + last.size
    if format_name == "avi":
        size = int.from_bytes(head[4:8], "little")
        return size if 0 < size < 0xFFFFFFFF else None
    if format_name == "asf" and (rest := head.partition(_ASF_FILE_PROPERTIES)[2]):
        size, flags = (int.from_bytes(field, "little") for field in (rest[24:32], rest[72:76]))
        return None if flags & 1 else size  # 1 marks a broadcast
    if format_name == "matroska" and (rest := head.partition(_MATROSKA_SEGMENT)[2]):
        # An EBML number: leading zeros give its length, and all ones mean "unknown".
        length = 9 - rest[0].bit_length()
        unknown = (1 << 7 * length) - 1
        size = int.from_bytes(rest[:length]) & unknown
        return None if size == unknown else len(head) - len(rest) + length + size
    return None


def lacks_end_mark(format_name: str, file: BinaryIO) -> bool:
    def tail(count: int) -> bytes:
        file.seek(max(file.seek(0, os.SEEK_END) - count, 0))
        return file.read(count)

    if format_name == "ogg":
        flags = tail(_OGG_MAX_PAGE_BYTES).rpartition(b"OggS\0")[2][:1]
        return not (flags and flags[0] & _OGG_LAST_PAGE)
    return format_name == "gif" and _GIF_TRAILER not in tail(256)


def falls_short_of_duration(container: InputContainer, packets_end_s: float) -> bool:
    """`packets_end_s` is over all streams, since the sound may outlast the picture."""
    return (container.duration or 0) / av.time_base > packets_end_s + _DURATION_SLACK_S
