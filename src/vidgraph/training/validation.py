"""Calibrates a trained model's scores on held-out videos, true and noisy, and measures it there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vidgraph.models.checkpoints import PredicateModel
from vidgraph.models.tempura import Tempura
from vidgraph.schemas.scene import take_rows
from vidgraph.schemas.settings.relate import DEFAULT_MIN_SCORE
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.stages.predict import (
    Reading,
    best_relations,
    pool_opinions,
    read_pairs,
    score_candidates,
)
from vidgraph.training.calibration import (
    FRAME_FLOOR,
    Trial,
    as_predictions,
    fit_frames,
    fit_spans,
    refit_linear_part,
)
from vidgraph.training.examples import Videos
from vidgraph.training.holdout import Holdout
from vidgraph.training.metrics.calibration import FilterQuality
from vidgraph.training.metrics.frames import FrameRecall, PooledPrecision, match_frames
from vidgraph.training.metrics.video import PREDICTIONS_PER_VIDEO, VideoScorer, summarise
from vidgraph.training.partner import Partner
from vidgraph.training.views import View, unseen_views


def make_trial(view: View, reading: Reading, group: str) -> Trial | None:
    video, scene = view.video, view.scene
    if view.timeline and not reading.proposals:
        video, scene = view.timeline.video, view.timeline.fill(scene)
        if not (stretched := view.timeline.stretch(reading, scene)):
            return None
        reading = stretched
    candidates = reading.candidates()
    tracks = TrackedVideo(scene.info, scene.tracks, scene.tubelets) if view.noisy else video.video
    return Trial(
        group,
        replace(reading.pairs, box_features={}, union_features={}, pair_features={}),
        candidates,
        view.source.known[candidates.predicates],
        VideoScorer.on_tracks(video, tracks),
        view.spurious,
    )


def _read(model: PredicateModel, view: View) -> Reading:
    pairs = view.example.pairs
    return read_pairs(model, pairs, np.arange(len(pairs)), FRAME_FLOOR)


def _filter_figures(quality: FilterQuality) -> dict[str, float]:
    figures = quality.figures()
    return {"precision": figures["precision"], "ECE": 100 * figures["calibration_error"]}


def _frame_figures(model: Tempura, videos: Videos) -> dict[str, dict[str, float]]:
    measures: dict[str, tuple[FrameRecall, PooledPrecision, FilterQuality]] = {}
    for view in unseen_views(model, videos):
        scene, known = view.scene, view.source.predicates
        recall, precision, quality = measures.setdefault(
            view.group, (FrameRecall(known), PooledPrecision(known), FilterQuality())
        )
        frames, rows = np.unique(scene.tubelets.frames), as_predictions(_read(model, view).rows)
        for measure in (recall, precision):
            measure.add(view.video, view.tracks, rows, frames)
        passed = rows.take((rows.scores >= DEFAULT_MIN_SCORE) & np.isin(rows.predicates, known))
        hits, true = match_frames(view.video, view.tracks, passed, frames)
        quality.add(passed.scores, hits, len(true))
    return {
        group: {name: recall.figures()["no"][name] for name in ("R@10", "mR@10")}
        | {"mean AP": precision.mean()}
        | _filter_figures(quality)
        for group, (recall, precision, quality) in measures.items()
    }


def _span_figures(model: PredicateModel, trials: Iterable[Trial]) -> dict[str, dict[str, float]]:
    scores, qualities = defaultdict(list), defaultdict[str, FilterQuality](FilterQuality)
    for trial in trials:
        rows = take_rows(score_candidates(model, trial.pairs, trial.candidates), trial.known)
        best = as_predictions(best_relations(rows, 0)).best(PREDICTIONS_PER_VIDEO)
        score, passed = trial.scorer(best), best.scores >= DEFAULT_MIN_SCORE
        scores[trial.group].append(score)
        qualities[trial.group].add(best.scores[passed], score.hits[passed], score.truth_count)
    return {name: summarise(own) | _filter_figures(qualities[name]) for name, own in scores.items()}


def _trials(
    model: PredicateModel, videos: Videos, partner: Partner | None, *, fewest: bool = False
) -> Iterator[Trial]:
    for view in unseen_views(model, videos, fewest=fewest):
        reading = _read(model, view)
        readings = {view.group: reading}
        names = view.source.name, view.video.name
        if partner and (other := partner.read(*names, reading.pairs, fewest=fewest)):
            readings[f"{view.group}, beside tempura"] = pool_opinions(reading, other)[0]
        yield from filter(None, (make_trial(view, own, name) for name, own in readings.items()))


def _calibrate_for_judges(
    model: PredicateModel, videos: Videos, partner: Partner | None
) -> dict[str, dict[str, float]]:
    if isinstance(model, Tempura):
        model.frame_calibration.copy_(fit_frames(model, videos))
        model.calibrator.load_state_dict(
            fit_spans(model, _trials(model, videos, None)).state_dict()
        )
        return _frame_figures(model, videos)
    trials = list(_trials(model, videos, partner))
    model.calibrator.load_state_dict(fit_spans(model, trials).state_dict())
    return _span_figures(model, trials)


def _extend_to_ensemble(
    model: PredicateModel, videos: Videos, partner: Partner | None, reach: float
) -> None:
    """A few members' mean is noisier than that of all, so its calibration would be too timid.

    No video is unseen by all of them. The weights go on as they went from one judge to several.
    """
    linear = refit_linear_part(model, _trials(model, videos, partner, fewest=True))
    own = model.calibrator.linear
    steps: list[tuple[Tensor, Tensor]] = [(own.weight, linear.weight), (own.bias, linear.bias)]
    if isinstance(model, Tempura):
        steps.append((model.frame_calibration, fit_frames(model, videos, fewest=True)))
    with torch.no_grad():
        for weights, for_one in steps:
            weights.lerp_(for_one, -reach)


def validate(
    model: PredicateModel, videos: Videos, partner: Partner | None = None
) -> dict[str, dict[str, float]]:
    """Calibrate `model` in place. Returns figures in percent, by data set and kind of track."""
    figures = _calibrate_for_judges(model, videos, partner)
    if reach := Holdout(model.info).reach:
        _extend_to_ensemble(model, videos, partner, reach)
    return {group: {key: round(v, 2) for key, v in own.items()} for group, own in figures.items()}
