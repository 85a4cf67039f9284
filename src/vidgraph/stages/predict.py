"""Runs the predicate models on a scene: proposals, relations, and per-frame graphs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from vidgraph.models.catalog import Checkpoint
from vidgraph.models.checkpoints import PredicateModel, load_model
from vidgraph.models.layers import tensor_like
from vidgraph.models.precision import pack_layers
from vidgraph.models.social_fabric import SocialFabric
from vidgraph.models.tempura import Tempura
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.runs import ranges, span_means
from vidgraph.schemas.scene import (
    Columns,
    FrameGraph,
    PairFrames,
    Scene,
    SceneRelations,
    join_rows,
    take_rows,
)
from vidgraph.schemas.settings.relate import DEFAULT_MIN_SCORE, RelateSettings
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.schemas.vocabulary import predicate_kind
from vidgraph.stages.conflicts import cap_opposites, consistent_rows
from vidgraph.stages.pairs import describe_pairs
from vidgraph.stages.propose import watershed
from vidgraph.stages.spans import Candidates, cut_spans, whole_proposals


@dataclass(frozen=True, slots=True)
class Reading:
    """What one model makes of some pair rows, before spans are cut and scored."""

    model: PredicateModel
    pairs: PairFrames
    rows: Columns  # its own table's: proposals, or frame relations
    probabilities: np.ndarray  # (pair rows, predicates), or (proposals, predicates)
    offered: np.ndarray  # like `probabilities`, or broadcast to it: where it may give a relation
    proposals: tuple[np.ndarray, np.ndarray] | None = None  # set if it names them whole
    pooled: np.ndarray | bool = False  # like `offered`: where the other model had a say

    def candidates(self, video_s: float) -> Candidates:
        """A brief span is seldom right, unless the whole video is as brief."""
        names, shortest_s = self.model.info.predicates, self.model.info.shortest_video_s
        stretch = shortest_s / video_s if 0 < video_s < shortest_s else 1.0
        if self.proposals:
            return whole_proposals(self.pairs, names, *self.proposals, self.probabilities, stretch)
        return cut_spans(self.pairs, names, self.probabilities, self.offered, self.pooled, stretch)


def _read_social_fabric(model: SocialFabric, pairs: PairFrames, core: np.ndarray) -> Reading:
    interactivity = model.proposer.on_frames(pairs, model.proposer.embed(pairs))[:, 0]
    inside, in_core = pairs.take(core), tensor_like(core, interactivity)
    starts, ends, scores = watershed(interactivity.cpu().numpy()[core], inside.runs)
    proposals = inside.span_columns(starts, ends) | {"score": scores}
    names_whole = model.shape.spans == "proposal"
    total = interactivity.new_zeros(
        len(starts if names_whole else core), len(model.info.predicates)
    )
    for namer in model.members:
        embedded = namer.embed(pairs)
        if "primitives" not in proposals:
            weights = namer.primitive_weights(embedded[in_core]).cpu().numpy()
            proposals["primitives"] = span_means(weights, starts, ends).astype(np.float32)
        if names_whole:
            total += namer.on_spans(embedded[in_core], starts, ends)[:, : total.shape[1]]
        else:
            total += namer.on_frames(pairs, embedded)[in_core, : total.shape[1]]
    probabilities = (total / len(model.members)).cpu().numpy()
    if names_whole:
        return Reading(model, inside, proposals, probabilities, np.ones(1, bool), (starts, ends))
    proposed = np.zeros((len(core), 1), dtype=bool)
    proposed[ranges(starts, ends)] = True
    return Reading(model, inside, proposals, probabilities, proposed)


def _read_tempura(model: Tempura, pairs: PairFrames, core: np.ndarray, min_score: float) -> Reading:
    prediction = model(pairs)
    calibrated = model.frame_scores(pairs, prediction.probability)
    scores, probabilities, aleatoric, epistemic = (
        values.cpu().numpy()[core] for values in (calibrated, *prediction)
    )
    names = model.info.predicates
    cap_opposites(scores, names, DEFAULT_MIN_SCORE)
    rows, predicates = cells = np.nonzero(scores >= min_score)
    boxes, subjects, objects = pairs.boxes, pairs.subjects[core[rows]], pairs.objects[core[rows]]
    frame_relations = {
        "frame": boxes.frames[subjects],
        "time_s": boxes.times_s[subjects],
        "subject_id": boxes.track_ids[subjects],
        "object_id": boxes.track_ids[objects],
        "predicate": np.array(names, dtype=object)[predicates],
        "score": scores[cells],
        "aleatoric": aleatoric[cells],
        "epistemic": epistemic[cells],
    }
    is_action = np.array([predicate_kind(name) == "action" for name in names])
    return Reading(model, pairs.take(core), frame_relations, probabilities, is_action)


@torch.inference_mode()
def read_pairs(
    model: PredicateModel, pairs: PairFrames, core: np.ndarray, min_score: float
) -> Reading:
    """Read the rows `core` of `pairs`; the others are context."""
    if isinstance(model, SocialFabric):
        return _read_social_fabric(model, pairs, core)
    return _read_tempura(model, pairs, core, min_score)


@torch.inference_mode()
def score_candidates(model: PredicateModel, pairs: PairFrames, candidates: Candidates) -> Columns:
    """Rows of `relations`, which may still overlap or contradict each other."""
    evidence = tensor_like(candidates.evidence, model.calibrator.output.weight)
    return pairs.span_columns(candidates.starts, candidates.ends) | {
        "predicate": np.array(model.info.predicates, dtype=object)[candidates.predicates],
        "score": model.calibrator(evidence).sigmoid().cpu().numpy(),
        "model": np.full(len(evidence), model.info.model, dtype=object),
    }


def _knows_both(reading: Reading) -> np.ndarray:
    """Per pair row: whether the model has a class for its subject and for its object."""
    pairs, index = reading.pairs, reading.model.class_index
    known = index.box_rows(pairs) != index.unknown
    return known[pairs.subjects] & known[pairs.objects]


def pool_opinions(fabric: Reading, tempura: Reading) -> tuple[Reading, Reading]:
    """Where both models can judge a fact, it becomes one relation, from their mean probability."""
    names, other_names = fabric.model.info.predicates, tempura.model.info.predicates
    if fabric.proposals or tempura.model.info.reversed_predicates:
        return fabric, tempura
    _, own, other = np.intersect1d(names, other_names, return_indices=True)
    rows = np.flatnonzero(_knows_both(fabric) & _knows_both(tempura) & fabric.offered[:, 0])
    mean, cells = fabric.probabilities.copy(), np.ix_(rows, own)
    mean[cells] = (mean[cells] + tempura.probabilities[np.ix_(rows, other)]) / 2
    pooled = np.zeros(mean.shape, bool)
    pooled[cells] = True
    offered = np.broadcast_to(tempura.offered, tempura.probabilities.shape).copy()
    offered[np.ix_(rows, other)] = False
    return replace(fabric, probabilities=mean, pooled=pooled), replace(tempura, offered=offered)


def _in_spoken_order(rows: Columns, reversed_predicates: Sequence[str]) -> Columns:
    """Action Genome stores `floor beneath person` with the person first."""
    if not reversed_predicates or "predicate" not in rows:
        return rows
    turned = np.isin(rows["predicate"], reversed_predicates)
    subjects, objects = rows["subject_id"], rows["object_id"]
    return rows | {
        "subject_id": np.where(turned, objects, subjects),
        "object_id": np.where(turned, subjects, objects),
    }


def best_relations(relations: Columns, min_score: float) -> Columns:
    order = np.argsort(-relations["score"], kind="stable")
    order = order[relations["score"][order] >= min_score]
    return take_rows(relations, consistent_rows(relations, order))


class Predictor:
    """Holds the predicate models. It keeps nothing from one scene to the next."""

    def __init__(
        self,
        checkpoints: Sequence[Checkpoint],
        *,
        min_score: float,
        settings: RelateSettings,
        device: str,
    ) -> None:
        in_order = sorted(checkpoints, key=lambda checkpoint: checkpoint.info.model)
        self._models = [load_model(checkpoint, device) for checkpoint in in_order]
        for model in self._models:
            pack_layers(model.members)
        self._features = {name for model in self._models for name in model.features}
        self._min_score, self._neighbours = min_score, settings.neighbours

    def __call__(self, scene: Scene) -> SceneRelations:
        pairs = describe_pairs(scene, self._neighbours, self._features)
        core = np.flatnonzero((pairs.times_s >= scene.start_s) & (pairs.times_s < scene.end_s))
        if not len(core):
            return SceneRelations()
        readings = [read_pairs(model, pairs, core, self._min_score) for model in self._models]
        if len(readings) == 2:
            readings = list(pool_opinions(*readings))
        own_rows, relations = {}, []
        for reading in readings:
            info = reading.model.info
            candidates = reading.candidates(scene.info.duration_s)
            scored = score_candidates(reading.model, reading.pairs, candidates)
            own_rows[info.model] = _in_spoken_order(reading.rows, info.reversed_predicates)
            relations.append(_in_spoken_order(scored, info.reversed_predicates))
        return SceneRelations(
            proposals=own_rows.get("social-fabric"),
            relations=best_relations(join_rows(relations), self._min_score),
            frame_relations=own_rows.get("tempura"),
        )

    @torch.inference_mode()
    def frame_graph(
        self, video: TrackedVideo, *, class_scores: np.ndarray | None = None
    ) -> FrameGraph:
        """TEMPURA as the paper tests it: on frames without tracks, with every pair.

        With a detector's `class_scores`, (boxes, classes), the OSPU names each box. Without them
        the tracks' labels are taken as true.
        """
        model = next((model for model in self._models if isinstance(model, Tempura)), None)
        if model is None or (class_scores is not None and model.ospu is None):
            raise UsageError("Frames without tracks need a TEMPURA checkpoint with an OSPU.")
        scene = Scene(video.info, video.info.fps, video.tracks, video.tubelets)
        pairs = describe_pairs(scene, len(video.tubelets), self._features)
        source_rows = pairs.boxes.source_rows
        labels, label_scores = model.class_index.box_rows(pairs), np.ones(len(source_rows))
        if class_scores is not None:
            posterior = model.classify(pairs, class_scores[source_rows])[1].softmax(1).cpu().numpy()
            labels, label_scores = posterior.argmax(1), posterior.max(1)
        probabilities = np.zeros((0, len(model.info.predicates)), np.float32)
        if len(pairs):
            tokens = model.tokens(pairs, box_classes=labels)
            probabilities = model.judge(tokens).probability.cpu().numpy()
        original = np.argsort(source_rows)
        return FrameGraph(
            labels[original],
            label_scores[original],
            source_rows[pairs.subjects],
            source_rows[pairs.objects],
            probabilities,
        )
