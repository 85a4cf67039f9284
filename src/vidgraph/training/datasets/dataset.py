"""A data set of labelled videos, whatever its layout on disk."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from vidgraph.schemas.annotations import LabelledRelation, LabelledVideo
from vidgraph.schemas.errors import UsageError

logger = logging.getLogger(__name__)

_NOT_VIDEOS = (
    *(".json", ".txt", ".csv", ".srt", ".vtt", ".xml", ".npy", ".npz", ".pkl"),
    *(".jpg", ".jpeg", ".png", ".wav", ".mp3", ".m4a", ".aac", ".flac"),
)


@dataclass(frozen=True)
class Dataset:
    """Each split is read when it is first used."""

    name: str
    read_train: Callable[[], Sequence[LabelledVideo]]
    read_test: Callable[[], Sequence[LabelledVideo]] | None  # None: one folder serves as both
    # Predicates of which exactly one holds for a pair.
    exclusive: tuple[tuple[str, ...], ...] = ()
    # Predicates that are stored from person to object, and mean it the other way round.
    reversed_predicates: tuple[str, ...] = ()

    @cached_property
    def train(self) -> Sequence[LabelledVideo]:
        return self.read_train()

    @cached_property
    def test(self) -> Sequence[LabelledVideo]:
        return self.read_test() if self.read_test else self.train

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Those of the training videos, sorted."""
        return tuple(sorted({track.label for each in self.train for track in each.video.tracks}))

    @cached_property
    def predicates(self) -> tuple[str, ...]:
        """Those of the training videos, sorted."""
        return predicates_of(self.train)

    @cached_property
    def predicate_groups(self) -> tuple[tuple[str, ...], ...]:
        """The `exclusive` groups, as far as the training videos have them."""
        groups = (tuple(p for p in group if p in self.predicates) for group in self.exclusive)
        return tuple(filter(None, groups))


def predicates_of(videos: Sequence[LabelledVideo]) -> tuple[str, ...]:
    return tuple(sorted({relation.predicate for video in videos for relation in video.relations}))


def join_segments(relations: Iterable[LabelledRelation]) -> tuple[LabelledRelation, ...]:
    """Join the spans of a triplet that touch. VidVRD's training labels come in 30-frame pieces."""
    joined: dict[tuple[int, str, int], list[LabelledRelation]] = {}
    for relation in sorted(relations, key=lambda relation: relation.start_frame):
        own = joined.setdefault((relation.subject_id, relation.predicate, relation.object_id), [])
        if own and relation.start_frame <= own[-1].end_frame:
            own[-1] = replace(own[-1], end_frame=max(own[-1].end_frame, relation.end_frame))
        else:
            own.append(relation)
    return tuple(relation for own in joined.values() for relation in own)


def visible_files(folder: Path) -> list[Path]:
    """The files below a folder, less hidden ones such as the `._x.json` that macOS adds."""
    return sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    )


class VideoFiles:
    """The video files below `videos`, or else in the data set's `videos/` or `video/`."""

    def __init__(self, root: Path, videos: Path | None) -> None:
        if videos is None:
            folders = [path for name in ("videos", "video") if (path := subfolder(root, name))]
        elif videos.expanduser().is_dir():
            folders = [videos.expanduser()]
        else:
            raise UsageError(f"The folder of videos {videos} does not exist.")
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in (path for folder in folders for path in visible_files(folder)):
            if path.suffix.lower() not in _NOT_VIDEOS:
                self._by_stem[path.stem].append(path)

    def find(self, stem: str, labels: Path) -> Path | None:
        """Of several with this stem, the one whose folders are named like those of `labels`."""
        wanted = _folder_names(labels)
        shared = {p: (_folder_names(p) & wanted).total() for p in self._by_stem.get(stem, ())}
        most = max(shared.values(), default=0)
        best = [path for path, count in shared.items() if count == most]
        if best and best[0].parent != best[-1].parent:
            logger.warning("%s and %s both fit %s, so neither is used.", best[0], best[-1], stem)
            return None
        return best[0] if best else None


def _folder_names(path: Path) -> Counter[str]:
    return Counter(name.lower() for name in path.absolute().parent.parts)


def subfolder(parent: Path, *names: str) -> Path | None:
    """The first of `names` that is a folder in `parent`, in any letter case."""
    folders = {path.name.lower(): path for path in parent.iterdir() if path.is_dir()}
    return next((folders[name] for name in names if name in folders), None)
