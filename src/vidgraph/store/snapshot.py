"""What an output folder has committed at one moment."""

import os
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
from pyarrow import fs

from vidgraph.schemas.errors import UsageError, suggest
from vidgraph.schemas.tables import TABLES
from vidgraph.store.filesystems import describe_os_error, read_bytes
from vidgraph.store.folder import OutputFolder
from vidgraph.store.manifest import MANIFEST_NAME, SCHEMA_PART, Manifest, read_manifest

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset

    from vidgraph.store.ledger import Entry


class Snapshot:
    def __init__(self, folder: OutputFolder, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.filesystem: fs.FileSystem = folder.filesystem
        self.config: dict[str, Any] = manifest.current.config
        self.tables = tuple(table for table in TABLES if table in manifest.current.files)
        self.models = tuple(manifest.current.checkpoints)

    @classmethod
    def open(cls, out: str | os.PathLike[str]) -> Self:
        folder = OutputFolder(out)
        try:
            if manifest := read_manifest(folder.filesystem, folder.root, folder.shown):
                return cls(folder, manifest)
            exists = folder.filesystem.get_file_info(folder.root).type != fs.FileType.NotFound
        except OSError as error:
            raise UsageError(f"Cannot read {folder.shown}: {describe_os_error(error)}.") from error
        problem = f"has no {MANIFEST_NAME}" if exists else "does not exist"
        raise UsageError(f"{folder.shown} {problem}. Give a folder that `vidgraph run` wrote.")

    def files(self, table: str) -> list[str]:
        """Paths within `filesystem`. A table without rows has one file, with its schema."""
        parts = self.manifest.current.files.get(table)
        if parts is None:
            raise UsageError(
                f"{self.folder.shown} has no table {table!r}. {suggest(table, self.tables)}"
            )
        names = [parts[part] for part in sorted(parts) if part != SCHEMA_PART]
        return [self.folder.path(f"{table}/{name}") for name in names or parts.values()]

    def schema(self, table: str) -> pa.Schema:
        return TABLES[table].schema(self.manifest.current.vector_sizes.get(table, 1))

    def dataset(self, table: str) -> "Dataset":
        from pyarrow.dataset import dataset  # slow to import

        schema = self.schema(table) if table in TABLES else None
        return dataset(self.files(table), schema, "parquet", self.filesystem)

    def checkpoint(self, model: str) -> bytes:
        """The checkpoint that made this output."""
        if model not in self.models:
            raise UsageError(f"{self.folder.shown} was made without the {model} model.")
        path = self.manifest.current.checkpoint_path(model)
        return read_bytes(self.filesystem, self.folder.path(path))

    def entries(self) -> dict[str, "Entry"]:
        from vidgraph.store.ledger import LEDGER, read_ledger  # slow to import

        return read_ledger(self.filesystem, self.files(LEDGER))

    def source_sizes(self) -> dict[str, int]:
        """The bytes of each video when it was run. Runs without pixels have none."""
        sizes = {video_id: entry.video_bytes for video_id, entry in self.entries().items()}
        return {video_id: size for video_id, size in sizes.items() if size is not None}
