"""The losses of each model's phases of training."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vidgraph.models.checkpoints import PredicateModel
from vidgraph.models.layers import tensor_like
from vidgraph.models.social_fabric import SocialFabric
from vidgraph.models.social_fabric.model import Stage
from vidgraph.models.tempura import Tempura
from vidgraph.models.tempura.ospu import contrastive_loss
from vidgraph.schemas.runs import active_spans, run_bounds
from vidgraph.stages.propose import watershed
from vidgraph.training.examples import Example
from vidgraph.training.recipe import SocialFabricRecipe, TempuraRecipe

_CONTRASTED_BOXES = 256  # the loss is quadratic in them


@dataclass(frozen=True, slots=True)
class Phase:
    name: str
    module: nn.Module  # whose parameters it trains
    epochs: int
    loss: Callable[[Example], Tensor]
    begin: Callable[[Example], None] = lambda sample: None
    end_epoch: Callable[[], None] = lambda: None


def _binary_loss(logits: Tensor, targets: np.ndarray, known: np.ndarray) -> Tensor:
    """Summed over predicates and averaged over rows."""
    expected, weight = (tensor_like(v.astype(np.float32), logits) for v in (targets, known))
    total = functional.binary_cross_entropy_with_logits(logits, expected, weight, reduction="sum")
    return total / max(len(logits), 1)


def proposal_targets(
    example: Example, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Proposals and the labelled spans, each with the predicates that it overlaps by half."""
    runs, targets = example.pairs.runs, example.targets
    labelled = [
        (*span, column)
        for column in np.flatnonzero(targets.any(axis=0))
        for span in zip(*active_spans(targets[:, column] > 0, runs), strict=True)
    ]
    true_starts, true_ends, columns = np.array(labelled, dtype=np.int64).reshape(-1, 3).T
    spans = np.stack([np.append(starts, true_starts), np.append(ends, true_ends)], axis=1)
    starts, ends = np.unique(spans, axis=0).T
    shared = np.minimum(ends[:, None], true_ends) - np.maximum(starts[:, None], true_starts)
    whole = np.maximum(ends[:, None], true_ends) - np.minimum(starts[:, None], true_starts)
    proposals, matches = np.nonzero(shared >= 0.5 * whole)
    wanted = np.zeros((len(starts), targets.shape[1]), np.float32)
    wanted[proposals, columns[matches]] = 1
    return starts, ends, wanted


def _social_fabric_phases(
    model: SocialFabric, recipe: SocialFabricRecipe, fresh: bool
) -> list[Phase]:
    proposer, namer = model.proposer, model.namer

    def interactivity(example: Example) -> Tensor:
        return proposer.frame_logits(example.pairs, proposer.embed(example.pairs))

    def proposer_loss(example: Example) -> Tensor:
        related = example.targets.max(axis=1, keepdims=True)
        return _binary_loss(interactivity(example), related, np.ones_like(related))

    def namer_loss(example: Example) -> Tensor:
        embedded = namer.embed(example.pairs)
        if model.shape.spans == "per-predicate":
            logits = namer.frame_logits(example.pairs, embedded)
            return _binary_loss(logits, example.targets, example.known)
        with torch.no_grad():
            scores = interactivity(example).sigmoid()[:, 0].cpu().numpy()
        starts, ends, _ = watershed(scores, example.pairs.runs)
        if not len(starts):
            starts, ends = run_bounds(example.pairs.runs)
        starts, ends, targets = proposal_targets(example, starts, ends)
        return _binary_loss(
            namer.span_logits(embedded, starts, ends), targets, example.known[starts]
        )

    @torch.no_grad()
    def start_stage(stage: Stage, sample: Example, rates: np.ndarray) -> None:
        stage.centre.train()
        stage.encoding.place_primitives(stage.embed(sample.pairs))
        stage.encoding.bias.rows.copy_(tensor_like(rates, stage.encoding.primitives).logit(1e-3))

    def begin_proposer(sample: Example) -> None:
        if fresh:
            start_stage(proposer, sample, sample.targets.max(axis=1).mean(keepdims=True))

    def begin_namer(sample: Example) -> None:
        if not fresh:
            return
        # A deep encoder that only had to tell near from far is a worse start than a random one.
        if model.shape.hidden:
            start_stage(namer, sample, sample.targets.mean(axis=0))
        else:
            heads = ("encoding.weight", "encoding.bias")
            encoder = {k: v for k, v in proposer.state_dict().items() if not k.startswith(heads)}
            namer.load_state_dict(encoder, strict=False)

    return [
        Phase("stage 1", proposer, recipe.proposer_epochs, proposer_loss, begin_proposer),
        Phase("stage 2", namer, recipe.epochs, namer_loss, begin_namer),
    ]


def _tempura_phases(model: Tempura, recipe: TempuraRecipe, fresh: bool) -> list[Phase]:
    exclusive = np.isin(model.info.predicates, sum(model.shape.exclusive, ()))

    def loss(example: Example) -> Tensor:
        pairs, class_logits, terms = example.pairs, None, []
        if model.ospu is not None:
            hidden, class_logits = model.classify(pairs)
            classes = tensor_like(example.box_classes, hidden)
            some = torch.randperm(len(classes), device=classes.device)[:_CONTRASTED_BOXES]
            terms += [
                functional.cross_entropy(class_logits, classes),
                contrastive_loss(hidden[some], classes[some]),
            ]
        embedded = model.embed(pairs, class_logits)
        targets = tensor_like(example.targets, embedded)
        if model.memory is not None and model.training:
            # From this pass, not a second one in eval mode: dropout averages out of a centroid.
            model.memory.remember(embedded.detach(), targets)
            embedded = model.memory(embedded)
        probability = model.head.sample(embedded).clamp(1e-7, 1 - 1e-7)
        # A softmax group needs only its true member's term.
        weight = tensor_like(example.known & ~(exclusive & (example.targets == 0)), embedded)
        total = functional.binary_cross_entropy(
            probability, targets, weight.float(), reduction="sum"
        )
        return torch.stack([total / len(pairs), *terms]).sum()

    @torch.no_grad()
    def begin(sample: Example) -> None:
        if fresh:
            rates = sample.targets.sum(axis=0) / np.maximum(sample.known.sum(axis=0), 1)
            bias = model.head.bias.rows
            bias.copy_(tensor_like(rates, bias).logit(1e-3)[:, None])

    end_epoch = model.memory.end_epoch if model.memory is not None else lambda: None
    return [Phase("tempura", model, recipe.epochs, loss, begin, end_epoch)]


def phases_of(
    model: PredicateModel, recipe: SocialFabricRecipe | TempuraRecipe, *, fresh: bool
) -> list[Phase]:
    """`fresh` is false when the weights come from a checkpoint."""
    if isinstance(model, SocialFabric) and isinstance(recipe, SocialFabricRecipe):
        return _social_fabric_phases(model, recipe, fresh)
    if isinstance(model, Tempura) and isinstance(recipe, TempuraRecipe):
        return _tempura_phases(model, recipe, fresh)
    raise TypeError(f"A {type(recipe).__name__} cannot train {model.info.model}.")
