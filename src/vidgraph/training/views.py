"""Held-out videos as a model meets them: with their true tracks, and with noisy ones."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from vidgraph.models.checkpoints import PredicateModel
from vidgraph.models.layers import only_members
from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.scene import Scene
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.training.datasets.dataset import join_segments
from vidgraph.training.examples import Example, Source, Videos
from vidgraph.training.noise import add_doubles, add_noise, add_strays
from vidgraph.training.timeline import Timeline, first_window, has_gaps, skip_to_labels

_NOISY_COPIES = 2


@dataclass(frozen=True, slots=True)
class View:
    source: Source
    video: LabelledVideo
    noisy: bool
    scene: Scene
    example: Example
    spurious: list[int]  # tracks that repeat another, or follow nothing
    timeline: Timeline | None  # if only some segments of the video are labelled

    @property
    def tracks(self) -> TrackedVideo:
        return TrackedVideo(self.scene.info, self.scene.tracks, self.scene.tubelets)

    @property
    def group(self) -> str:
        return f"{self.source.name}, {'noisy' if self.noisy else 'true'} tracks"


def views(videos: Videos) -> Iterator[View]:
    for number, (source, whole) in enumerate(videos):
        clean = source.scene(whole)
        if not len(clean.tubelets):
            continue
        video = replace(whole, relations=join_segments(whole.relations))
        video, clean = first_window(*skip_to_labels(video, clean))
        timeline = None
        if has_gaps(whole.video):
            timeline = Timeline(video, clean, np.random.default_rng(number))
        for copy in range(1 + _NOISY_COPIES):
            rng = np.random.default_rng([number, copy])
            scene = clean
            true_ids: dict[int, int] = {}
            spurious: dict[int, int] = {}
            if copy:
                scene, true_ids = add_noise(clean, source.classes, rng)
                for add in (add_doubles, add_strays):
                    scene, added = add(scene, true_ids, source.classes, rng)
                    spurious |= added
            example = source.label(video, scene, true_ids | spurious)
            if len(example.pairs):
                yield View(source, video, bool(copy), scene, example, list(spurious), timeline)


def judges_only(
    model: PredicateModel, view: View, *, fewest: bool = False
) -> AbstractContextManager[None]:
    """For a while, the model has only this video's judges, or the `fewest` of them, if any."""
    panel = view.source.judges[view.video.name].panel(fewest=fewest)
    return only_members(model, panel or range(len(model.members)))
