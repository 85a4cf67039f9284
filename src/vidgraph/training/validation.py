"""Calibrates a trained model's scores on held-out videos, true and noisy, and measures it there."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from vidgraph.models.checkpoints import PredicateModel
from vidgraph.models.precision import pack_layers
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
    Sample,
    Trial,
    as_predictions,
    fit_frames,
    fit_spans,
    frame_sample,
    refit_linear_part,
    span_sample,
)
from vidgraph.training.examples import Videos
from vidgraph.training.holdout import Holdout
from vidgraph.training.metrics.calibration import FilterQuality
from vidgraph.training.metrics.frames import FrameRecall, PooledPrecision, match_frames
from vidgraph.training.metrics.video import PREDICTIONS_PER_VIDEO, VideoScorer, summarise
from vidgraph.training.partner import Partner
from vidgraph.training.views import View, judges_only, views


def make_trial(view: View, reading: Reading, group: str) -> Trial | None:
    video, scene = view.video, view.scene
    if view.timeline and not reading.proposals:
        video, scene = view.timeline.video, view.timeline.fill(scene)
        if not (stretched := view.timeline.stretch(reading, scene)):
            return None
        reading = stretched
    candidates = reading.candidates(scene.info.duration_s)
    tracks = TrackedVideo(scene.info, scene.tracks, scene.tubelets) if view.noisy else video.video
    return Trial(
        group,
        replace(reading.pairs, box_features={}, union_features={}, pair_features={}),
        candidates,
        view.source.known[candidates.predicates],
        VideoScorer.on_tracks(video, tracks),
        view.spurious,
    )


def _read(model: PredicateModel, view: View, min_score: float, *, fewest: bool = False) -> Reading:
    pairs = view.example.pairs
    with judges_only(model, view, fewest=fewest):
        return read_pairs(model, pairs, np.arange(len(pairs)), min_score)


def _filter_figures(quality: FilterQuality) -> dict[str, float]:
    figures = quality.figures()
    return {"precision": figures["precision"], "ECE": 100 * figures["calibration_error"]}


def _frame_figures(model: Tempura, videos: Videos) -> dict[str, dict[str, float]]:
    measures: dict[str, tuple[FrameRecall, PooledPrecision, FilterQuality]] = {}
    for view in filter(lambda view: view.source.holds_out(view.video), views(videos)):
        scene, known = view.scene, view.source.predicates
        recall, precision, quality = measures.setdefault(
            view.group, (FrameRecall(known), PooledPrecision(known), FilterQuality())
        )
        frames = np.unique(scene.tubelets.frames)
        rows = as_predictions(_read(model, view, FRAME_FLOOR).rows)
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


@dataclass(slots=True)
class _Panel:
    """What each video's judges, or the `fewest` of them, made of its views."""

    fewest: bool
    frames: list[Sample] = field(default_factory=list)
    spans: list[Sample] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)  # those behind Social Fabric's figures

    def hear(self, model: PredicateModel, view: View, partner: Partner | None) -> None:
        reading = _read(model, view, 1.0, fewest=self.fewest)
        readings = {view.group: reading}
        names = view.source.name, view.video.name
        if partner and (other := partner.read(*names, reading.pairs, fewest=self.fewest)):
            readings[f"{view.group}, beside tempura"] = pool_opinions(reading, other)[0]
        trials = [t for name, own in readings.items() if (t := make_trial(view, own, name))]
        self.spans += [span_sample(model, trial) for trial in trials]
        if isinstance(model, Tempura):
            self.frames.append(frame_sample(view, reading))
        elif view.source.holds_out(view.video) and not self.fewest:
            self.trials += trials


def _calibrate_for_judges(
    model: PredicateModel, videos: Videos, judges: _Panel
) -> dict[str, dict[str, float]]:
    model.calibrator.load_state_dict(fit_spans(judges.spans).state_dict())
    if not isinstance(model, Tempura):
        return _span_figures(model, judges.trials)
    model.frame_calibration.copy_(fit_frames(model, judges.frames, videos))
    return _frame_figures(model, videos)


def _extend_to_ensemble(model: PredicateModel, videos: Videos, one: _Panel, reach: float) -> None:
    """A few members' mean is noisier than that of all, so its calibration would be too timid.

    No video is unseen by all of them. The weights go on as they went from one judge to several.
    """
    linear, own = refit_linear_part(model, one.spans), model.calibrator.linear
    steps: list[tuple[Tensor, Tensor]] = [(own.weight, linear.weight), (own.bias, linear.bias)]
    if isinstance(model, Tempura):
        steps.append((model.frame_calibration, fit_frames(model, one.frames, videos)))
    with torch.no_grad():
        for weights, for_one in steps:
            weights.lerp_(for_one, -reach)


def validate(
    model: PredicateModel, videos: Videos, partner: Partner | None = None
) -> dict[str, dict[str, float]]:
    """Calibrate `model` in place. Returns figures in percent, by data set and kind of track.

    The figures are of those `videos` that are held out. The model's layers are packed, so it
    cannot be trained further.
    """
    pack_layers(model.members)
    reach = Holdout(model.info).reach
    judges, one = _Panel(fewest=False), _Panel(fewest=True)
    for view in views(videos):
        for panel in (judges, one) if reach else (judges,):
            panel.hear(model, view, partner)
    figures = _calibrate_for_judges(model, videos, judges)
    if reach:
        _extend_to_ensemble(model, videos, one, reach)
    return {group: {key: round(v, 2) for key, v in own.items()} for group, own in figures.items()}
