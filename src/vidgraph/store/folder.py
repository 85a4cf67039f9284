"""Where an output folder's files lie, and the removal of those that no longer count."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs

from vidgraph.schemas.errors import SetupError, UsageError
from vidgraph.schemas.tables import TABLES
from vidgraph.store.filesystems import (
    TEMPORARY_SUFFIX,
    describe_os_error,
    is_local,
    move_file,
    public_uri,
    resolve_uri,
)
from vidgraph.store.manifest import MANIFEST_NAME, PRIVATE_FOLDER, SCHEMA_PART, Manifest

_STAGED_FOLDER = f"{PRIVATE_FOLDER}/update/"
_STAGED_SUFFIX = ".staged"
# Nothing else is ever deleted, whatever else people keep in the folder.
_OWN_FILE = re.compile(
    rf"part-\d+-[0-9a-f]{{8}}\.parquet(\{_STAGED_SUFFIX})?|.+-[0-9a-f]{{16}}\.safetensors"
    rf"|\..+-[0-9a-f]{{8}}\{TEMPORARY_SUFFIX}"
)
_HARMLESS = re.compile(rf"\..*|lost\+found|Thumbs\.db|desktop\.ini|{PRIVATE_FOLDER}")


def staged(path: str) -> str:
    """Where a file of an unfinished update waits, out of the reach of `*.parquet`."""
    return f"{_STAGED_FOLDER}{path}{_STAGED_SUFFIX}"


class OutputFolder:
    def __init__(self, out: str | os.PathLike[str]) -> None:
        if not os.fspath(out):
            raise UsageError("The output folder's name is empty.")
        self.filesystem, self.root = resolve_uri(out)
        self.shown = public_uri(out).rstrip("/") or "/"

    def path(self, relative: str) -> str:
        return f"{self.root}/{relative}"

    @contextmanager
    def reporting_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = describe_os_error(error)
            raise SetupError(f"Cannot write to {self.shown}: {reason}.") from error

    def refuse_if_foreign(self) -> None:
        if self.filesystem.get_file_info(self.root).type == fs.FileType.File:
            raise UsageError(f"{self.shown} is a file. The output needs a folder.")
        names = [entry.base_name for entry in self._list(self.root, recursive=False)]
        if MANIFEST_NAME in names:
            return
        if PRIVATE_FOLDER in names and "videos" in names and self._has_no_rows("videos"):
            names.remove("videos")  # of a run that was killed before its first manifest
        if not all(map(_HARMLESS.fullmatch, names)):
            raise UsageError(
                f"{self.shown} is not empty and is not a vidgraph output. "
                "Choose a new or empty folder."
            )

    def tidy(self, manifest: Manifest | None) -> None:
        """Undo whatever a killed run did after its last commit."""
        present = self._own_files()
        wanted = manifest.current.paths() if manifest else set()
        if manifest and manifest.update:
            for path in manifest.update.paths() - wanted:
                if path in present and staged(path) not in present:
                    self.move(path, staged(path))
                    present ^= {path, staged(path)}
                wanted.add(staged(path))
        if missing := wanted - present:
            raise UsageError(
                f"{self.shown} has lost {len(missing)} of its files, such as {min(missing)}. "
                "Restore them, or write to a new folder."
            )
        self.delete(present - wanted)

    def move(self, source: str, target: str) -> None:
        move_file(self.filesystem, self.path(source), self.path(target))

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.filesystem.delete_file(self.path(path))
            if is_local(self.filesystem):
                with suppress(OSError):  # a table that is gone leaves no empty folder
                    for folder in Path(path).parents[:-1]:
                        Path(self.root, folder).rmdir()

    def _has_no_rows(self, table: str) -> bool:
        entries = self._list(self.path(table), recursive=False)
        return all(e.base_name.startswith((".", f"part-{SCHEMA_PART:06d}-")) for e in entries)

    def _own_files(self) -> set[str]:
        entries = self._list(self.root, recursive=False)
        ours = {PRIVATE_FOLDER, *(table.partition("/")[0] for table in TABLES)}
        for folder in [entry.path for entry in entries if entry.base_name in ours]:
            entries += self._list(folder, recursive=True)
        return {
            entry.path.removeprefix(f"{self.root}/")
            for entry in entries
            if entry.is_file
            and _OWN_FILE.fullmatch(entry.base_name)
            and (entry.path != self.path(entry.base_name) or entry.base_name.startswith("."))
        }

    def _list(self, folder: str, *, recursive: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
        return self.filesystem.get_file_info(selector)
