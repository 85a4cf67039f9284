"""Finds the files that a path, a folder, a glob or a URI stands for."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath
from stat import S_ISDIR, S_ISREG

from pyarrow import fs

from vidgraph.pipeline.files import File
from vidgraph.schemas.errors import UsageError
from vidgraph.store.filesystems import (
    describe_os_error,
    is_local,
    is_remote,
    public_uri,
    resolve_uri,
)
from vidgraph.store.folder import OutputFolder
from vidgraph.store.manifest import PRIVATE_FOLDER, REPORT_MARK

_WILDCARD = re.compile(r"[*?\[]")
# What operating systems, archivers and storage boxes leave beside people's files.
_LITTER = re.compile(r"\..*|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information|lost\+found")
# Outputs and reports may hold copies of the videos, and rendered ones.
_OWN_FOLDER_MARKS = frozenset({PRIVATE_FOLDER, REPORT_MARK})
_FOLDERS_LISTED_ONE_BY_ONE = 100


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


class Buckets:
    """A plain URI gets the options and credentials that its bucket was named with in this run."""

    def __init__(self, uris: Iterable[str]) -> None:
        self._known = {_bucket(uri): uri for uri in uris if is_remote(uri) and not _is_plain(uri)}

    def resolve(self, uri: str) -> tuple[fs.FileSystem, str]:
        if is_remote(uri) and _is_plain(uri) and _bucket(uri) in self._known:
            return resolve_uri(self._known[_bucket(uri)])[0], uri.partition("://")[2].rstrip("/")
        return resolve_uri(uri)


def _bucket(uri: str) -> tuple[str, ...]:
    return tuple(public_uri(uri).split("/")[:3])


def _is_plain(uri: str) -> bool:
    return public_uri(uri) == uri


class Lister:
    """In folders and globs it takes only the files with one of `suffixes`, and none from OUT."""

    def __init__(self, suffixes: Collection[str], out: OutputFolder, buckets: Buckets) -> None:
        self._buckets = buckets
        self._suffixes = suffixes
        self._out = os.path.realpath(out.root) if is_local(out.filesystem) else out.root
        self.passed_over = 0
        self.unreadable: list[tuple[str, str]] = []  # a path, and why

    def find(self, uri: str) -> Iterator[File] | None:
        """The files in a stable order, or None if there is nothing of that name."""
        filesystem, path = self._buckets.resolve(uri)
        try:
            if is_local(filesystem):
                return self._find_on_disk(uri, path)
            return self._find_in_store(filesystem, path)
        except OSError as error:
            raise _cannot_list(uri, error) from error

    def _wanted(self, name: str) -> bool:
        wanted = suffix_of(name) in self._suffixes
        self.passed_over += not wanted
        return wanted

    def _find_on_disk(self, typed: str, path: str) -> Iterator[File] | None:
        try:
            stat = Path(path).stat()
        except (FileNotFoundError, NotADirectoryError):
            # The pattern as typed, since the working folder's own name is no pattern.
            pattern = os.path.expanduser(typed)  # noqa: PTH111
            matches = sorted(glob.iglob(pattern, recursive=True))  # noqa: PTH207
            return self._matches_on_disk(matches, pattern) if matches else None
        if S_ISDIR(stat.st_mode):
            os.scandir(path).close()  # one that was named must be readable
            return self._walk(os.path.realpath(path), set())
        if not S_ISREG(stat.st_mode):
            raise UsageError(f"{typed} is a pipe or a device. Save the video to a file first.")
        return iter([File.on_disk(in_real_folder(path), stat, is_named=True)])

    def _matches_on_disk(self, matches: list[str], pattern: str) -> Iterator[File]:
        visited: set[str] = set()
        plain = _plain_steps(Path(pattern).parts)

        @cache
        def is_own(folder: Path) -> bool:
            """A folder that the pattern names outright is wanted, whatever it is."""
            return len(folder.parts) > plain and (
                any(os.path.lexists(folder / mark) for mark in _OWN_FOLDER_MARKS)
                or is_own(folder.parent)
            )

        for match in matches:
            real = in_real_folder(match)
            if not (f"{real}/".startswith(f"{self._out}/") or is_own(Path(match).parent)):
                yield from self._visit(real, visited, any_suffix=_names_suffix(pattern))

    def _walk(self, folder: str, visited: set[str]) -> Iterator[File]:
        if folder == self._out or folder in visited:
            return
        visited.add(folder)
        try:
            names = sorted(os.listdir(folder))  # noqa: PTH208
        except OSError as error:
            self.unreadable.append((folder, describe_os_error(error)))
            return
        if _OWN_FOLDER_MARKS.isdisjoint(names):
            for name in names:
                if not _LITTER.fullmatch(name):
                    yield from self._visit(f"{folder.rstrip('/')}/{name}", visited)

    def _visit(self, path: str, visited: set[str], *, any_suffix: bool = False) -> Iterator[File]:
        try:
            stat = os.stat(path)  # noqa: PTH116
        except OSError as error:  # a broken link, mostly
            if any_suffix or self._wanted(path):
                self.unreadable.append((path, describe_os_error(error)))
            return
        if S_ISDIR(stat.st_mode):
            yield from self._walk(os.path.realpath(path), visited)
        elif S_ISREG(stat.st_mode) and (any_suffix or self._wanted(path)):
            yield File.on_disk(path, stat)

    def _find_in_store(self, filesystem: fs.FileSystem, path: str) -> Iterator[File] | None:
        info = filesystem.get_file_info(path)
        if info.is_file:
            return iter([File.listed(filesystem, info)])
        if info.type == fs.FileType.Directory:
            return self._objects(filesystem, path, ())
        steps = path.split("/")
        if (plain := _plain_steps(steps)) in (0, len(steps)):
            return None
        return self._objects(filesystem, "/".join(steps[:plain]), steps[plain:])

    def _objects(
        self, filesystem: fs.FileSystem, folder: str, pattern: Collection[str]
    ) -> Iterator[File]:
        any_suffix = _names_suffix("/".join(pattern))
        try:
            for info in _list_store(filesystem, folder):
                steps = info.path.removeprefix(f"{folder}/").split("/")
                if (
                    info.is_file
                    and not info.path.startswith(f"{self._out}/")
                    and not any(map(_LITTER.fullmatch, steps))
                    and _matches(steps, list(pattern))
                    and (any_suffix or self._wanted(info.path))
                ):
                    yield File.listed(filesystem, info)
        except OSError as error:
            raise _cannot_list(folder, error) from error


def _list_store(filesystem: fs.FileSystem, folder: str) -> Iterator[fs.FileInfo]:
    """Folder by folder, so that work can start early, unless that takes too many requests."""

    def listing(path: str, *, recursive: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        return sorted(filesystem.get_file_info(selector), key=lambda info: info.path)

    top = listing(folder, recursive=False)
    if sum(not info.is_file for info in top) > _FOLDERS_LISTED_ONE_BY_ONE:
        yield from _without_own_folders(listing(folder, recursive=True), folder)
        return
    for info in top:
        below = [info] if info.is_file else listing(info.path, recursive=True)
        yield from _without_own_folders(below, folder)


def _without_own_folders(listed: list[fs.FileInfo], root: str) -> Iterator[fs.FileInfo]:
    marks = (info for info in listed if info.base_name in _OWN_FOLDER_MARKS)
    own = tuple({info.path.removesuffix(info.base_name) for info in marks} - {f"{root}/"})
    return (info for info in listed if not info.path.startswith(own))


def _plain_steps(steps: Sequence[str]) -> int:
    """How many come before the first wildcard."""
    return next((index for index, step in enumerate(steps) if _WILDCARD.search(step)), len(steps))


def _matches(steps: list[str], pattern: list[str]) -> bool:
    """Whether a path, or a folder that it lies in, matches a glob."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(steps[skipped:], pattern[1:]) for skipped in range(len(steps)))
    return bool(steps) and fnmatchcase(steps[0], pattern[0]) and _matches(steps[1:], pattern[1:])


def _names_suffix(pattern: str) -> bool:
    """`*.bin` asks for those files, whatever they are called; `*` asks for the videos."""
    suffix = suffix_of(pattern)
    return bool(suffix) and not _WILDCARD.search(suffix)


def in_real_folder(path: str) -> str:
    """One name for a file by whichever linked folders it is reached. Its own name is kept."""
    return str(Path(os.path.realpath(Path(path).parent), Path(path).name))


def _cannot_list(uri: str, error: OSError) -> UsageError:
    return UsageError(f"Cannot read {public_uri(uri)}: {describe_os_error(error)}.")
