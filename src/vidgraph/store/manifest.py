"""`OUT/vidgraph.json`: the settings, and the files that count. Replacing it is the commit."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from pyarrow import fs

from vidgraph.schemas.errors import UsageError
from vidgraph.store.filesystems import read_bytes, write_whole
from vidgraph.store.owner import Owner

FORMAT_VERSION = 1
MANIFEST_NAME = "vidgraph.json"
PRIVATE_FOLDER = "_vidgraph"
REPORT_MARK = ".vidgraph-report"  # in the folder of a report: the list of its files
SCHEMA_PART = 0
"""The part that has no rows, so that every table has a file."""


@dataclass(kw_only=True)
class Edition:
    """The tables as one set of settings made them."""

    config: dict[str, Any]
    stages: dict[str, dict[str, Any]]  # per stage, everything that decides its result
    checkpoints: dict[str, str] = field(default_factory=dict)  # model: digest
    vector_sizes: dict[str, int] = field(default_factory=dict)  # table: length of its vector column
    files: dict[str, dict[int, str]] = field(default_factory=dict)  # table: part: file name

    def paths(self) -> set[str]:
        """Its files, relative to OUT."""
        tables = {f"{t}/{name}" for t, parts in self.files.items() for name in parts.values()}
        return tables | {self.checkpoint_path(model) for model in self.checkpoints}

    def checkpoint_path(self, model: str) -> str:
        return f"{PRIVATE_FOLDER}/checkpoints/{model}-{self.checkpoints[model]}.safetensors"


@dataclass(kw_only=True)
class OpenRun:
    """A run that has not reached its end."""

    owner: Owner
    videos_left: int | None = None  # unknown while its inputs are being listed


@dataclass(kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    current: Edition
    update: Edition | None = None  # being built; it replaces `current` once it is complete
    next_part: int = SCHEMA_PART + 1
    run: OpenRun | None = None


def _parse_edition(values: dict[str, Any]) -> Edition:
    files = {
        table: {int(part): name for part, name in parts.items()}
        for table, parts in values["files"].items()
    }
    values["files"] = files
    return Edition(**values)


def _read_json(filesystem: fs.FileSystem, path: str) -> Any:
    try:
        return json.loads(read_bytes(filesystem, path))
    except ValueError:
        # An object store gives the size first and the content later, and a commit may come between.
        return json.loads(read_bytes(filesystem, path))


def read_manifest(filesystem: fs.FileSystem, root: str, shown: str) -> Manifest | None:
    try:
        values = _read_json(filesystem, f"{root}/{MANIFEST_NAME}")
        if values["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{shown} has output format {values['format_version']}, and this vidgraph reads "
                f"up to {FORMAT_VERSION}. Upgrade vidgraph."
            )
        run = values["run"]
        return Manifest(
            format_version=values["format_version"],
            current=_parse_edition(values["current"]),
            update=values["update"] and _parse_edition(values["update"]),
            next_part=values["next_part"],
            run=run and OpenRun(owner=Owner(**run["owner"]), videos_left=run["videos_left"]),
        )
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{shown}/{MANIFEST_NAME} is damaged, or is not vidgraph's.") from error


def write_manifest(filesystem: fs.FileSystem, root: str, manifest: Manifest) -> None:
    data = json.dumps(asdict(manifest), indent=1).encode()
    with write_whole(filesystem, f"{root}/{MANIFEST_NAME}") as stream:
        stream.write(data)
