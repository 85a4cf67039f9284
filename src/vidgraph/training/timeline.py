"""Stretches a video's labelled segments over its whole length, to calibrate spans on.

VidVRD's training videos have boxes and labels only on a few typical one-second segments, while a
run meets tracks and relations of any length. A model reads the segments as they are. Its
probabilities are then played to and fro into the gaps, and fade from one segment into the next.
"""

from dataclasses import replace

import numpy as np

from vidgraph.schemas.annotations import LabelledVideo
from vidgraph.schemas.runs import ranges, run_bounds
from vidgraph.schemas.scene import PairFrames, Scene
from vidgraph.schemas.tracks import TrackedVideo, Tubelets
from vidgraph.stages.pairs import describe_pairs
from vidgraph.stages.predict import Reading
from vidgraph.stages.relate import WINDOW_BOXES, WINDOW_S
from vidgraph.stages.sampling import is_analysed
from vidgraph.training.datasets.dataset import join_segments
from vidgraph.training.examples import NEIGHBOURS

_SPARSE_SHARE = 0.9  # of frames that have boxes; above it, a video is labelled throughout


def _past_first_window(rows: Tubelets) -> np.ndarray:
    beyond = (rows.times_s >= rows.times_s[0] + WINDOW_S) | (np.arange(len(rows)) >= WINDOW_BOXES)
    return beyond & (rows.frames > rows.frames[0])


def skip_to_labels(video: LabelledVideo, scene: Scene) -> tuple[LabelledVideo, Scene]:
    """From the first relation on, if the first window would have none."""
    rows, every = scene.tubelets, video.video.tubelets
    start = min((relation.start_frame for relation in video.relations), default=-1)
    later = rows.frames[_past_first_window(rows)]
    if not (len(later) and later[0] <= start <= later[-1]):
        return video, scene
    tracked = replace(video.video, tubelets=every.take(every.frames >= start))
    return replace(video, video=tracked), replace(scene, tubelets=rows.take(rows.frames >= start))


def first_window(video: LabelledVideo, scene: Scene) -> tuple[LabelledVideo, Scene]:
    """As much as a run reads at once, so that a long video takes no more memory in validation."""
    rows = scene.tubelets
    if not (beyond := _past_first_window(rows)).any():
        return video, scene
    end, every = int(rows.frames[beyond][0]), video.video.tubelets
    relations = tuple(
        replace(relation, end_frame=min(relation.end_frame, end))
        for relation in video.relations
        if relation.start_frame < end
    )
    tracked = replace(video.video, tubelets=every.take(every.frames < end))
    cut = replace(scene, tubelets=rows.take(rows.frames < end))
    return replace(video, video=tracked, relations=relations), cut


def has_gaps(video: TrackedVideo) -> bool:
    boxed = len(np.unique(video.tubelets.frames))
    return not video.keyframes_only and 0 < boxed < _SPARSE_SHARE * video.info.frame_count


def _bounce(steps: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The step that a segment shows at these times, if it plays to and fro for ever."""
    lengths = ends - starts
    phase = (steps - starts) % (2 * lengths)
    return starts + np.minimum(phase, 2 * lengths - 1 - phase)


def _pair_keys(pairs: PairFrames, frames: np.ndarray) -> np.ndarray:
    """They ascend, as the rows do."""
    ids = pairs.boxes.track_ids
    return np.rec.fromarrays([ids[pairs.subjects], ids[pairs.objects], frames])


class Timeline:
    """Tracks and labels change over at a random moment in each gap."""

    def __init__(self, video: LabelledVideo, scene: Scene, rng: np.random.Generator) -> None:
        """`scene` has the analysed frames of the true tracks."""
        info, boxed = scene.info, np.unique(video.video.tubelets.frames)
        every = np.arange(max(info.frame_count, boxed[-1] + 1))
        seen = np.unique(scene.tubelets.frames)
        self._frames = np.union1d(every[is_analysed(every, info.fps, scene.fps)], seen)
        steps = np.searchsorted(self._frames, seen)
        first, after = run_bounds(steps - np.arange(len(steps)))
        starts, ends = steps[first], steps[after - 1] + 1
        gaps = starts[1:] - ends[:-1]
        changeovers = ends[:-1] + np.rint(gaps * rng.uniform(0.2, 0.8, len(gaps))).astype(np.int64)

        steps = np.arange(len(self._frames))
        own = np.searchsorted(changeovers, steps, side="right")
        other = (own + np.where(steps < starts[own], -1, 1)).clip(0, len(starts) - 1)
        beyond = np.maximum(steps - ends[own] + 1, starts[own] - steps).clip(0)
        self._shown = self._frames[_bounce(steps, starts[own], ends[own])]
        self._coming = self._frames[_bounce(steps, starts[other], ends[other])]
        self._fade = (other != own) * beyond / (np.append(gaps, 1)[np.minimum(own, other)] + 1)

        # A relation that reaches the edge of its segment goes on to the changeover.
        self._borders = np.append(self._frames, len(every))
        edges = np.concatenate([[0], changeovers, [len(steps)]]).tolist()
        earlier = dict(zip(starts.tolist(), self._borders[edges[:-1]].tolist(), strict=True))
        later = dict(zip(ends.tolist(), self._borders[edges[1:]].tolist(), strict=True))
        relations = []
        for relation in video.relations:
            start, end = np.searchsorted(self._frames, [relation.start_frame, relation.end_frame])
            relations.append(
                replace(
                    relation,
                    start_frame=earlier.get(start, relation.start_frame),
                    end_frame=later.get(end, relation.end_frame),
                )
            )
        filled = self.fill(scene)
        tracked = TrackedVideo(info, filled.tracks, filled.tubelets)
        whole = replace(video, video=tracked, relations=join_segments(relations))
        self.video, window = first_window(whole, filled)
        self._shown = self._shown[self._frames <= window.tubelets.frames[-1]]

    def fill(self, scene: Scene) -> Scene:
        """With boxes on all analysed frames, and no pixel features."""
        rows = replace(scene.tubelets, features={}, pair_features={})
        lows, highs = (np.searchsorted(rows.frames, self._shown, s) for s in ("left", "right"))
        steps = np.repeat(np.arange(len(lows)), highs - lows)
        frames, fps = self._frames[steps], scene.info.fps
        filled = replace(rows.take(ranges(lows, highs)), frames=frames, times_s=frames / fps)
        tracks = []
        for track in scene.tracks:
            if len(own := steps[filled.track_ids == track.track_id]):
                start, end = self._borders[[own[0], own[-1] + 1]].tolist()
                track = replace(
                    track, start_frame=start, end_frame=end, start_s=start / fps, end_s=end / fps
                )
            tracks.append(track)
        return replace(scene, tracks=tuple(tracks), tubelets=filled)

    def stretch(self, reading: Reading, filled: Scene) -> Reading | None:
        """A reading of the segments, on the pairs, if any, of the scene that `fill` made."""
        if not len(filled.tubelets):
            return None
        read, pairs = reading.pairs, describe_pairs(filled, NEIGHBOURS, ())
        known = _pair_keys(read, read.boxes.frames[read.subjects])
        steps = np.searchsorted(self._frames, pairs.boxes.frames[pairs.subjects])
        wanted = np.stack([_pair_keys(pairs, on[steps]) for on in (self._shown, self._coming)])
        rows = np.searchsorted(known, wanted).clip(max=len(known) - 1)
        is_shown, is_coming = known[rows] == wanted
        if not is_shown.any():
            return None
        shown, coming = rows[:, is_shown]
        fade = (self._fade[steps] * is_coming)[is_shown, None].astype(np.float32)
        values = reading.probabilities

        def per_row(marks: np.ndarray | bool) -> np.ndarray:
            return np.broadcast_to(marks, values.shape)[shown]

        return replace(
            reading,
            pairs=pairs.take(np.flatnonzero(is_shown)),
            probabilities=values[shown] + fade * (values[coming] - values[shown]),
            offered=per_row(reading.offered),
            pooled=per_row(reading.pooled),
        )
