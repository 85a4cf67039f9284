"""From what the user typed to a stream of videos, each with its id and its track file."""

import hashlib
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile
from pathlib import Path, PurePosixPath

from vidgraph.pipeline.files import File, open_file
from vidgraph.pipeline.listing import Buckets, Lister, in_real_folder, suffix_of
from vidgraph.schemas.errors import UsageError, VideoError
from vidgraph.stages.track_files import TRACK_SUFFIXES
from vidgraph.store.filesystems import is_remote, public_uri, resolve_uri
from vidgraph.store.folder import OutputFolder
from vidgraph.store.rendered import is_rendered

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    f".{name}"
    for name in (
        *("mp4", "m4v", "mov", "qt", "mkv", "webm", "avi", "wmv", "asf", "flv", "f4v", "3gp"),
        *("3g2", "mpg", "mpeg", "mpe", "m1v", "m2v", "m2p", "vob", "mod", "tod", "ts", "mts"),
        *("m2ts", "m2t", "mxf", "dv", "ogv", "ogm", "rm", "rmvb", "divx", "gif", "y4m", "ivf"),
        *("h264", "264", "h265", "265", "hevc", "mjpeg", "mjpg", "nut", "dav", "wtv"),
    )
)
LIST_SUFFIX = ".txt"
MAX_LIST_BYTES = 1 << 30
_LOOKUPS_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Video:
    """An input. It has pixels, tracks or both, or else a `problem` that says why not."""

    video_id: str
    uri: str
    pixels: File | None = None
    tracks: File | None = None
    problem: str | None = None

    @property
    def files(self) -> list[File]:
        return [file for file in (self.pixels, self.tracks) if file]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def stamp(self) -> str:
        """Changes when one of its files does."""
        return " ".join(f"{file.size}@{file.mtime_ns}" for file in self.files)


def make_video_id(uri: str) -> str:
    """The file's name for people, then a digest of the whole path."""
    name = re.sub(r"[^\w.-]+", "_", PurePosixPath(uri).stem)[:60].strip("_.-") or "video"
    return f"{name}-{hashlib.sha256(uri.encode()).hexdigest()[:12]}"


def find_videos(
    inputs: Sequence[str],
    tracks: str | None,
    out: OutputFolder,
    buckets: Buckets,
    known_ids: Container[str] = (),
) -> Iterator[Video]:
    """Each video once. What is wrong with the call itself is raised here, before the first.

    `known_ids` are those that `out` holds. Their files are not opened.
    """
    if not inputs and tracks is None:
        raise UsageError("Give at least one video, folder, glob or list, or --tracks.")
    track_files = (
        None if tracks is None else _find_track_files(tracks, Lister(TRACK_SUFFIXES, out, buckets))
    )
    if track_files and not inputs:
        return _videos_from_tracks(track_files)
    lister = Lister(VIDEO_SUFFIXES, out, buckets)
    listed = chain(*(_open_input(text, lister) for text in inputs), _unreadable(lister))
    found = _once_each(_without_rendered(listed, known_ids))
    videos = TrackIndex(track_files).attach_all(found) if track_files else found
    if (first := next(videos, None)) is None:
        shown = ", ".join(map(public_uri, inputs[:3]))
        raise UsageError(
            f"Found no video in {shown}. Folders are searched for the usual endings, such as "
            ".mp4 and .mkv; name any other file directly, or with a glob. "
            "Track files go in --tracks."
        )
    return chain([first], videos)


def _once_each(videos: Iterable[Video]) -> Iterator[Video]:
    seen: set[str] = set()
    for video in videos:
        if video.video_id not in seen:
            seen.add(video.video_id)
            yield video


def _without_rendered(videos: Iterable[Video], known_ids: Container[str]) -> Iterator[Video]:
    count = 0
    for video in videos:
        if video.video_id not in known_ids and _is_stray_rendering(video.pixels):
            count += 1
        else:
            yield video
    if count:
        logger.warning("Passed over videos that vidgraph rendered: %d. Name one to run it.", count)


def _is_stray_rendering(file: File | None) -> bool:
    with suppress(OSError):  # its task will say why it cannot be read
        return bool(file and not (file.is_named or file.store) and is_rendered(Path(file.path)))
    return False


def _unreadable(lister: Lister) -> Iterator[Video]:
    for path, reason in lister.unreadable:
        yield _missing(path, f"Cannot read it: {reason}.")
    if lister.passed_over:
        logger.info("Passed over %d files without a video's ending.", lister.passed_over)


def _missing(text: str, problem: str) -> Video:
    path = public_uri(text) if is_remote(text) else in_real_folder(resolve_uri(text)[1])
    uri = os.fsencode(path).decode(errors="backslashreplace")
    return Video(make_video_id(uri), uri, problem=problem)


def _as_videos(files: Iterable[File]) -> Iterator[Video]:
    return (Video(make_video_id(file.uri), file.uri, pixels=file) for file in files)


def _open_input(text: str, lister: Lister) -> Iterator[Video]:
    if not text or (files := lister.find(text)) is None:
        raise UsageError(f"The input {public_uri(text)!r} does not exist, and matches no file.")
    if suffix_of(public_uri(text)) == LIST_SUFFIX:
        return chain(*(_open_list(file, lister) for file in files))
    if suffix_of(public_uri(text)) == ".json":
        raise UsageError(f"{public_uri(text)} is not a video. Give track files with --tracks.")
    return _as_videos(files)


def _open_list(file: File, lister: Lister) -> Iterator[Video]:
    """A line that names nothing becomes a failed video, unless every line is like that."""
    lines = _read_list(file)
    found = _look_up(lines, file, lister)
    missing: list[Video] = []
    for video in found:
        if not video.problem:
            return chain(missing, [video], found)
        missing.append(video)
    example = f", such as {public_uri(lines[0])[:200]!r}," if lines else ""
    raise UsageError(f"The list {file.uri} has no line{example} that names an existing video.")


def _read_list(file: File) -> list[str]:
    if file.size > MAX_LIST_BYTES:
        raise UsageError(f"The list {file.uri} is over {MAX_LIST_BYTES >> 30} GB. Split it.")
    try:
        with open_file(file) as stream:
            text = stream.read().decode("utf-8-sig")
    except (VideoError, OSError) as error:
        raise UsageError(str(error)) from error
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise UsageError(f"The list {file.uri} is not UTF-8 text. Save it as UTF-8.")
    lines = (re.sub(r"""^(["'])(.*)\1$""", r"\2", line.strip()) for line in text.splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _look_up(lines: Sequence[str], listed_in: File, lister: Lister) -> Iterator[Video]:
    find = partial(_find_line, listed_in=listed_in, lister=lister)
    with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
        for start in range(0, len(lines), _LOOKUPS_AT_ONCE):
            batch = lines[start : start + _LOOKUPS_AT_ONCE]
            # An object store takes tens of milliseconds to answer each look-up.
            mapper = pool.map if listed_in.store or any(map(is_remote, batch)) else map
            yield from chain.from_iterable(mapper(find, batch))


def _find_line(line: str, *, listed_in: File, lister: Lister) -> Iterable[Video]:
    """A relative line is looked for beside the list, and in the working folder."""
    places = [line]
    if "://" not in line and not line.startswith(("/", "~")):
        places.insert(0, f"{listed_in.uri.rpartition('/')[0]}/{line}")
        if listed_in.store:
            places.pop()
        elif all(map(os.path.exists, places)) and not Path(line).samefile(places[0]):
            raise UsageError(
                f"{line!r} in {listed_in.uri} names one file beside the list and another in the "
                "working folder. Write its full path."
            )
    for place in places:
        try:
            if (files := lister.find(place)) is not None:
                return _as_videos(files)
        except UsageError as error:
            return [_missing(place, str(error))]
    return [_missing(places[0], f"No such file. It is named in {listed_in.name}.")]


def _find_track_files(tracks: str, lister: Lister) -> list[File]:
    if not tracks or (found := lister.find(tracks)) is None:
        raise UsageError(f"--tracks {public_uri(tracks)} does not exist.")
    if not (files := list(found)):
        endings = ", ".join(TRACK_SUFFIXES)
        raise UsageError(f"--tracks {public_uri(tracks)} has no track file ({endings}).")
    return files


def _videos_from_tracks(files: Sequence[File]) -> Iterator[Video]:
    usable = [file for file in files if suffix_of(file.name) == ".json"]
    reason = "MOTChallenge text has no picture size or frame rate, so it needs the videos as INPUT."
    if not usable:
        raise UsageError(f"--tracks has no JSON file. {reason}")
    if len(usable) < len(files):
        logger.warning("Passed over %d text files. %s", len(files) - len(usable), reason)
    return _once_each(Video(make_video_id(file.uri), file.uri, tracks=file) for file in usable)


class TrackIndex:
    """Finds a video's track file by its stem. Of several, the one in like-named folders wins."""

    def __init__(self, files: Iterable[File]) -> None:
        # Every tail of each path: (stem,), (stem, folder), (stem, folder, its folder), ...
        self._by_tail: dict[tuple[str, ...], list[File]] = defaultdict(list)
        for file in files:
            steps = _steps_up(file.uri)
            if suffix_of(steps[0]) in VIDEO_SUFFIXES:  # clip.mp4.json
                steps = (PurePosixPath(steps[0]).stem, *steps[1:])
            for length in range(1, len(steps) + 1):
                self._by_tail[steps[:length]].append(file)

    def attach_all(self, videos: Iterable[Video]) -> Iterator[Video]:
        """`a/clip.json` is not for `b/clip.mp4` if there is an `a/clip.mp4`."""
        attached = list(map(self._attach, videos))
        best: dict[str, Video] = {}
        for video in attached:
            if video.tracks:
                best[video.tracks.uri] = max(best.get(video.tracks.uri, video), video, key=_fit)
        for video in attached:
            if video.tracks and _fit(video) < _fit(owner := best[video.tracks.uri]):
                problem = f"Its only track file, {video.tracks.uri}, belongs to {owner.uri}."
                video = Video(video.video_id, video.uri, problem=problem)
            yield video

    def _attach(self, video: Video) -> Video:
        if video.problem:
            return video
        steps = _steps_up(video.uri)
        tails = (self._by_tail.get(steps[:length]) for length in range(1, len(steps) + 1))
        best = [[], *takewhile(bool, tails)][-1] or []
        stem = PurePosixPath(video.uri).stem
        best = [file for file in best if PurePosixPath(file.uri).stem == stem] or best
        if len(best) == 1:
            return Video(video.video_id, video.uri, video.pixels, best[0])
        problem = (
            f"Several track files fit it: {best[0].uri} and {best[1].uri}. Keep one."
            if best
            else f"--tracks has no file named {stem} with an ending {', '.join(TRACK_SUFFIXES)}."
        )
        return Video(video.video_id, video.uri, problem=problem)


def _fit(video: Video) -> int:
    """How many of the folders around a video and its track file have the same names."""
    folders = zip(*(_steps_up(file.uri)[1:] for file in video.files), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, folders)))


def _steps_up(uri: str) -> tuple[str, ...]:
    path = PurePosixPath(unicodedata.normalize("NFC", uri).casefold())
    return (path.stem, *reversed(path.parent.parts))
