"""`OUT/vidgraph.json`: the settings, and the files that count. Replacing it is the commit."""

import json
from typing import Any

from pyarrow import fs
from pydantic import BaseModel

from vidgraph.schemas.errors import UsageError
from vidgraph.store.filesystems import read_bytes, write_whole
from vidgraph.store.lock import Owner

FORMAT_VERSION = 1
MANIFEST_NAME = "vidgraph.json"
PRIVATE_FOLDER = "_vidgraph"
SCHEMA_PART = 0
"""The part that has no rows, so that every table has a file."""


class Edition(BaseModel):
    """The tables as one set of settings made them."""

    config: dict[str, Any]
    stages: dict[str, dict[str, Any]]  # per stage, everything that decides its result
    checkpoints: dict[str, str] = {}  # model: digest
    vector_sizes: dict[str, int] = {}  # table: length of its vector column
    files: dict[str, dict[int, str]] = {}  # table: part: file name

    def paths(self) -> set[str]:
        """Its files, relative to OUT."""
        tables = {f"{t}/{name}" for t, parts in self.files.items() for name in parts.values()}
        return tables | {self.checkpoint_path(model) for model in self.checkpoints}

    def checkpoint_path(self, model: str) -> str:
        return f"{PRIVATE_FOLDER}/checkpoints/{model}-{self.checkpoints[model]}.safetensors"


class OpenRun(BaseModel):
    """A run that has not reached its end."""

    owner: Owner
    videos_left: int | None = None  # unknown while its inputs are being listed


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    current: Edition
    update: Edition | None = None  # being built; it replaces `current` once it is complete
    next_part: int = SCHEMA_PART + 1
    run: OpenRun | None = None


def read_manifest(filesystem: fs.FileSystem, root: str, shown: str) -> Manifest | None:
    try:
        values = json.loads(read_bytes(filesystem, f"{root}/{MANIFEST_NAME}"))
        if values["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{shown} has output format {values['format_version']}, and this vidgraph reads "
                f"up to {FORMAT_VERSION}. Upgrade vidgraph."
            )
        return Manifest.model_validate(values)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{shown}/{MANIFEST_NAME} is damaged, or is not vidgraph's.") from error


def write_manifest(filesystem: fs.FileSystem, root: str, manifest: Manifest) -> None:
    data = manifest.model_dump_json(indent=1).encode()
    with write_whole(filesystem, f"{root}/{MANIFEST_NAME}") as stream:
        stream.write(data)
