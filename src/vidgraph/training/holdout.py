"""Which videos are held out, and from which members. It follows hashes of names, so it changes
little when a data set grows.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.training.datasets.dataset import predicates_of

# Calibration holds all their candidate spans. Bagging has twice as many, which cost it no data.
_MOST_HELD_OUT = 400


def _draw(text: str) -> float:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:6]) / 2**48


def _is_held_out(
    videos: Sequence[LabelledVideo], share: float, most: int, size: int | None = None
) -> list[bool]:
    """Of two or more videos, at least one and not all; of the whole data set, about `most`."""
    share = min(share, most / max(size or len(videos), 1))
    draws = [_draw(f"0/{video.name}") for video in videos]
    lowest, highest = min(draws, default=0), max(draws, default=0)
    return [draw != highest and (draw < share or draw == lowest) for draw in draws]


def split_validation(
    videos: Sequence[LabelledVideo], share: float = 0.15
) -> tuple[list[LabelledVideo], list[LabelledVideo]]:
    """Training videos, and those that a recipe without bagging holds out."""
    placed = list(zip(videos, _is_held_out(videos, share, _MOST_HELD_OUT), strict=True))
    return [video for video, held in placed if not held], [video for video, held in placed if held]


def _mark(video: LabelledVideo) -> str:
    """Stands for its name in a checkpoint, which may be published."""
    return hashlib.sha256(video.name.encode()).hexdigest()[:12]


def needed_anyway(videos: Sequence[LabelledVideo], share: float) -> list[str]:
    """The marks of those held-out videos without which a predicate would never be learned."""
    kept, held_out = split_validation(videos, share)
    learned = set(predicates_of(kept))
    needed = []
    for video in sorted(held_out, key=_mark):
        if new := set(predicates_of([video])) - learned:
            learned |= new
            needed.append(_mark(video))
    return needed


def is_learned_anyway(info: CheckpointInfo, video: LabelledVideo) -> bool:
    return _mark(video) in info.training.get("learned_anyway", ())


@dataclass(frozen=True, slots=True)
class Judges:
    """The members that never learn from a video, by number. None unless it is held out."""

    members: tuple[int, ...] = ()
    fewest: tuple[int, ...] = ()  # with bagging, one of each kind; or else all of them

    def panel(self, *, fewest: bool) -> tuple[int, ...]:
        return self.fewest if fewest else self.members


class Holdout:
    """The plan in a checkpoint's recipe. Members are of a kind if they have the same predicates."""

    def __init__(self, info: CheckpointInfo) -> None:
        recipe = info.training["recipe"]
        self._info, self._share = info, recipe["validation_share"]
        self.held_out_by: int | None = recipe.get("held_out_by")
        self.member_count: int = info.architecture.get("members", 1)
        kinds: dict[tuple[str, ...], list[int]] = {}
        for number, predicates in enumerate(info.member_predicates or [()] * self.member_count):
            kinds.setdefault(predicates, []).append(number)
        self.kinds = list(kinds.values())

    @property
    def reach(self) -> float:
        """The step from a video's judges to the whole ensemble, in steps from one judge to all.

        The noise in a mean of n members falls as 1 / n, and calibration follows that noise.
        """
        members = max(map(len, self.kinds))
        judges = min(self.held_out_by or 1, members - 1)
        return (1 / judges - 1 / members) / (1 - 1 / judges) if judges > 1 else 0.0

    def _judges(self, name: str) -> Judges:
        if not self.held_out_by:
            everyone = tuple(range(self.member_count))
            return Judges(everyone, everyone)
        chosen = []
        for kind in self.kinds:
            drawn = sorted(kind, key=lambda number: _draw(f"{self._info.model}/{number}/{name}"))
            chosen.append(drawn[: min(self.held_out_by, len(kind) - 1)])
        return Judges(
            tuple(number for own in chosen for number in own), tuple(own[0] for own in chosen)
        )

    def assign(self, videos: Sequence[LabelledVideo], size: int | None = None) -> dict[str, Judges]:
        """By video name. `size` is that of the data set, if the videos are only a part of it."""
        most = _MOST_HELD_OUT * (2 if self.held_out_by else 1)
        held_out = _is_held_out(videos, self._share, most, size)
        return {
            video.name: self._judges(video.name)
            if held and not is_learned_anyway(self._info, video)
            else Judges()
            for video, held in zip(videos, held_out, strict=True)
        }
