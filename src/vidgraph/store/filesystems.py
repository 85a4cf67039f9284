"""Paths and object-store URIs as pyarrow file systems, and writes that appear whole."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from vidgraph.schemas.errors import UsageError

TEMPORARY_SUFFIX = ".tmp"

# The key is taken as typed, as the stores' own tools take it: `%`, `#` and spaces are part of it,
# and `?` starts options only where `name=` follows.
_URI = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]+)://(?:(?P<user>[^/:@]+)(?::(?P<secret>[^@]*))?@)?"
    r"(?P<path>.*?)(?P<options>\?\w+=.*)?",
    re.IGNORECASE | re.DOTALL,
)
_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}
_LOCAL = fs.LocalFileSystem()


def is_remote(uri: str) -> bool:
    match = _URI.fullmatch(uri)
    return match is not None and match["scheme"].lower() != "file"


def public_uri(uri: str | os.PathLike[str]) -> str:
    """The URI without credentials and options: the only form that is stored or shown."""
    text = os.fspath(uri)
    match = _URI.fullmatch(text)
    return f"{match['scheme'].lower()}://{match['path']}" if match else text


def resolve_uri(uri: str | os.PathLike[str]) -> tuple[fs.FileSystem, str]:
    """The file system of a local path or an `s3://` or `gs://` URI, and the path within it."""
    text = os.fspath(uri)
    match = _URI.fullmatch(text)
    if match is None or not is_remote(text):
        local = unquote(urlsplit(text).path) if match else text
        return _LOCAL, os.path.abspath(os.path.expanduser(local))  # noqa: PTH100, PTH111
    scheme = _SCHEMES.get(match["scheme"].lower())
    if scheme is None:
        raise UsageError(f"Cannot open {public_uri(text)}: use a local path, s3:// or gs://.")
    login = [quote(unquote(part), safe="") for part in match.group("user", "secret") if part]
    bucket = match["path"].partition("/")[0]
    root = f"{scheme}://{':'.join(login)}{'@' * bool(login)}{bucket}{match['options'] or ''}"
    try:
        return _connect(root), match["path"].rstrip("/")
    except (pa.ArrowException, OSError) as error:
        # Arrow's message may quote the URI, credentials and all.
        reason = "check the bucket, the credentials and the options." if login else error
        raise UsageError(f"Cannot open {public_uri(text)}: {reason}") from None


@cache
def _connect(bucket_uri: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(bucket_uri)[0]


def is_local(filesystem: fs.FileSystem) -> bool:
    return isinstance(filesystem, fs.LocalFileSystem)


def describe_os_error(error: OSError) -> str:
    """The cause alone, without the path that Python and Arrow repeat."""
    return os.strerror(error.errno) if error.errno else " ".join(str(error).split())


def read_bytes(filesystem: fs.FileSystem, path: str) -> bytes:
    with filesystem.open_input_stream(path, compression=None) as stream:
        return stream.read()


@contextmanager
def write_whole(filesystem: fs.FileSystem, path: str) -> Iterator[IO[bytes]]:
    """A stream whose content appears under `path` when the block ends, and not before."""
    if not is_local(filesystem):
        with filesystem.open_output_stream(path, compression=None) as stream:
            yield stream
        return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.stem}-{secrets.token_hex(4)}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    # The new name must reach the disk before a manifest that lists it. Some mounts cannot do this.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def move_file(filesystem: fs.FileSystem, source: str, target: str) -> None:
    if is_local(filesystem):
        Path(target).parent.mkdir(parents=True, exist_ok=True)
    elif filesystem.get_file_info(source).size > 4 << 30:  # S3 copies at most 5 GB by itself
        fs.copy_files(
            source, target, source_filesystem=filesystem, destination_filesystem=filesystem
        )
        filesystem.delete_file(source)
        return
    filesystem.move(source, target)
