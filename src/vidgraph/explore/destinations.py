"""Where results may be written: never over the tables or the inputs, and whole or not at all."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from vidgraph.explore.database import Database
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.tables import TABLES
from vidgraph.store.filesystems import describe_os_error, is_local, is_remote, public_uri
from vidgraph.store.manifest import MANIFEST_NAME, PRIVATE_FOLDER

PathName = str | os.PathLike[str]
_OUT_ENTRIES = {MANIFEST_NAME, PRIVATE_FOLDER, *(table.partition("/")[0] for table in TABLES)}


@contextmanager
def reporting_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {describe_os_error(error)}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, whose file takes the place of `path` if the block ends well."""
    with reporting_faults(path):
        target = path.resolve()  # a link stays a link
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".vidgraph-{secrets.token_hex(4)}.tmp")
        try:
            yield temporary
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


class Destinations:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._snapshot = database.snapshot

    def file(
        self, name: PathName, *, overwrite: bool, is_ours: Callable[[Path], bool] | None = None
    ) -> Path:
        """A path that may be written. A file that `is_ours` is replaced without `overwrite`."""
        path = self._outside_tables(name)
        with reporting_faults(path):
            if not path.exists():
                return path
            if not path.is_file():
                raise UsageError(f"{path} is not a file. Give a file name to write to.")
            if self.is_input(path):
                raise UsageError(f"{path} is an input of this corpus. Choose another name.")
            if not (overwrite or path.stat().st_size == 0 or (is_ours and is_ours(path))):
                raise UsageError(f"{path} exists. Choose another name, or pass --overwrite.")
        return path

    def folder(self, name: PathName) -> Path:
        path = self._outside_tables(name)
        with reporting_faults(path):
            if path.exists() and not path.is_dir():
                raise UsageError(f"{path} is a file. Give a folder to write to.")
        return path

    def is_input(self, path: Path) -> bool:
        status = path.stat()
        return (status.st_dev, status.st_ino) in self._inputs

    @cached_property
    def _inputs(self) -> set[tuple[int, int]]:
        """By identity, so that no link or other spelling gets past."""
        found = set()
        entries = self._database.entries.values()
        for uri in (uri for entry in entries for uri in (entry.uri, entry.tracks_uri) if uri):
            with suppress(OSError):
                status = Path(uri).stat()
                found.add((status.st_dev, status.st_ino))
        return found

    def _outside_tables(self, name: PathName) -> Path:
        text = os.fspath(name)
        if not text or is_remote(text):
            raise UsageError(f"Cannot write to {public_uri(text)!r}: give a local path.")
        path = Path(os.path.expanduser(text))  # noqa: PTH111 - leaves an unknown `~user` as it is
        root, real = Path(self._snapshot.folder.root).resolve(), path.resolve()
        if is_local(self._snapshot.filesystem) and real.is_relative_to(root):
            inner = real.relative_to(root).parts
            if not inner or inner[0].lower() in _OUT_ENTRIES:
                raise UsageError(f"{path} belongs to the output folder's tables. Choose another.")
        return path
