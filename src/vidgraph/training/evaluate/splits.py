"""Which videos are scored, and which the prior may learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.errors import UsageError, suggest
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.training.datasets import Dataset
from vidgraph.training.datasets.dataset import join_segments, predicates_of
from vidgraph.training.evaluate.prior import FrequencyPrior
from vidgraph.training.holdout import is_learned_anyway, split_validation

SPLITS = ("test", "validation")
MAX_FRAMES = 2_000_000  # 18 hours at 30 a second. The measures hold a box for each.


@dataclass(frozen=True, slots=True)
class Split:
    name: str
    videos: Sequence[LabelledVideo]
    predicates: tuple[str, ...]  # the data set's own
    prior: FrequencyPrior | None  # None without training videos

    @property
    def is_images(self) -> bool:
        return all(video.video.info.frame_count == 1 for video in self.videos)


def check_length(name: str, video: TrackedVideo) -> None:
    if (count := video.info.frame_count) > MAX_FRAMES:
        raise UsageError(f"{name} has {count} frames, and evaluation's limit is {MAX_FRAMES}.")


def choose_split(dataset: Dataset, name: str, scored: Sequence[CheckpointInfo] = ()) -> Split:
    """Validation leaves out the videos that one of the `scored` checkpoints could not spare."""
    if (name := name.strip().lower()) not in SPLITS:
        raise UsageError(f"There is no split {name!r}. {suggest(name, SPLITS)}")
    videos: Sequence[LabelledVideo]
    training: Sequence[LabelledVideo]
    if name == "validation":
        training, held_out = split_validation(dataset.train)
        unseen = [v for v in held_out if not any(is_learned_anyway(info, v) for info in scored)]
        if held_out and not unseen:
            raise UsageError(
                f"The checkpoint learned from all videos of {dataset.name}, since each held-out "
                "one had a predicate of its own. Label more videos, or some in test/."
            )
        videos = [replace(video, relations=join_segments(video.relations)) for video in unseen]
    else:
        videos, training = dataset.test, dataset.train if dataset.read_test else ()
    if not any(video.relations for video in videos):
        raise UsageError(f"{dataset.name} has no labelled relation in a {name} split.")
    for video in videos:
        check_length(video.name, video.video)
    predicates = predicates_of([*training, *videos])
    return Split(name, videos, predicates, FrequencyPrior(training) if training else None)
