"""The losses of each model's phases of training."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vidgraph.models.checkpoints import PredicateModel
from vidgraph.models.layers import Blend, tensor_like
from vidgraph.models.outputs import Outputs
from vidgraph.models.precision import ROW_STEP, low_precision
from vidgraph.models.social_fabric import SocialFabric
from vidgraph.models.social_fabric.model import Stage
from vidgraph.models.tempura import Tempura
from vidgraph.models.tempura.model import Member
from vidgraph.models.tempura.ospu import contrastive_loss
from vidgraph.models.tempura.peg import PairTokens
from vidgraph.schemas.runs import active_spans, run_bounds
from vidgraph.stages.propose import watershed
from vidgraph.training.examples import Example
from vidgraph.training.recipe import Recipe, SocialFabricRecipe, TempuraRecipe

_PART_WEIGHT = 0.5
_CONTRASTED_BOXES = 256  # the loss is quadratic in them
# Of steps. A specialist shares a few predicates with other data, and must know them there too.
_STEPS_ON_ALL_DATA = 0.125


@dataclass(frozen=True, slots=True)
class Phase:
    name: str
    module: nn.Module  # whose parameters it trains
    epochs: int
    loss: Callable[[Example], Tensor]
    begin: Callable[[Example], None] = lambda sample: None
    end_epoch: Callable[[], None] = lambda: None


def _labels(targets: np.ndarray, known: np.ndarray, outputs: Outputs) -> tuple[Tensor, Tensor]:
    """Targets and weights of the predicates, on the model's device."""
    expected, weight = (
        tensor_like(v.astype(np.float32), outputs.members) for v in (targets, known)
    )
    return expected, weight


def _open_to(number: int, member: nn.Module, example: Example) -> np.ndarray:
    """The rows that a member learns from, or outside training, is judged on."""
    return example.held_out[:, number] != member.training


def _rounded_rows(chosen: np.ndarray, module: nn.Module, recipe: Recipe) -> np.ndarray:
    """A shuffled batch loses a few, so that `low_precision` meets few counts of rows."""
    rows = np.flatnonzero(chosen)
    if module.training and recipe.shuffle_rows and len(rows) > 4 * ROW_STEP:
        return rows[: len(rows) - len(rows) % ROW_STEP]
    return rows


def _mixup(example: Example, module: nn.Module, recipe: Recipe) -> Blend | None:
    """Blends each subject's pairs with rows about half a batch away, mostly by a little.

    Pictures are left alone: there a pair is told by its rivals, which a blend would garble.
    """
    mixed, pairs = np.flatnonzero(~example.in_picture), example.pairs
    if not (recipe.mixup and module.training and len(mixed)):
        return None
    partners = np.arange(len(pairs))
    partners[mixed] = np.roll(mixed, round(len(mixed) * (0.25 + torch.rand(()).item() / 2)))
    shares = (torch.rand(len(pairs.labels), 1) ** 1.5 / 2)[pairs.boxes.tracks[pairs.subjects]]
    return lambda rows: torch.lerp(
        rows, rows.index_select(0, tensor_like(partners, rows)), shares.to(rows.device)
    )


def _binary_loss(
    outputs: Outputs,
    probabilities: Tensor,
    targets: np.ndarray,
    known: np.ndarray,
    blend: Blend | None = None,
) -> Tensor:
    """Summed over outputs and averaged over rows."""
    expected, weight = outputs.with_parts(*_labels(targets, known, outputs))
    weight[:, targets.shape[1] :] *= _PART_WEIGHT
    if blend:
        expected, weight = blend(expected * weight), blend(weight)
        expected = (expected / weight.clamp(min=1e-9)).clamp(0, 1)
    # Squeezed rather than clamped, which would leave a confident mistake without a gradient.
    squeezed = probabilities * (1 - 2e-6) + 1e-7
    total = functional.binary_cross_entropy(squeezed, expected, weight, reduction="sum")
    return total / len(probabilities)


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
    proposer = model.proposer

    def interactivity(example: Example) -> Tensor:
        return proposer.on_frames(example.pairs, proposer.embed(example.pairs))

    def related(example: Example) -> tuple[np.ndarray, np.ndarray]:
        targets = example.targets.max(axis=1, keepdims=True)
        return targets, np.ones_like(targets)

    def proposer_loss(example: Example) -> Tensor:
        return _binary_loss(proposer.outputs, interactivity(example), *related(example))

    def member_loss(namer: Stage, example: Example) -> Tensor:
        pairs = example.pairs
        if model.shape.spans == "per-predicate":
            blend = _mixup(example, namer, recipe)
            with low_precision(namer, len(pairs)):
                embedded = namer.embed(pairs, blend)
            named = namer.on_frames(pairs, embedded.float())
            return _binary_loss(namer.outputs, named, example.targets, example.known, blend)
        with torch.no_grad():
            starts, ends, _ = watershed(interactivity(example)[:, 0].cpu().numpy(), pairs.runs)
        if not len(starts):
            starts, ends = run_bounds(pairs.runs)
        starts, ends, targets = proposal_targets(example, starts, ends)
        named = namer.on_spans(namer.embed(pairs), starts, ends)
        return _binary_loss(namer.outputs, named, targets, example.known[starts])

    def namer_loss(example: Example) -> Tensor:
        losses = []
        for number, member in enumerate(model.members):
            if len(rows := _rounded_rows(_open_to(number, member, example), member, recipe)):
                losses.append(member_loss(member, example.select(rows)))
        return torch.stack(losses).mean()

    @torch.no_grad()
    def start_stage(stage: Stage, sample: Example, targets: np.ndarray, known: np.ndarray) -> None:
        # Hidden layers learn to fit the primitives, and an untrained one's output says nothing.
        if not model.shape.hidden:
            stage.encoding.place_primitives(stage.embed(sample.pairs))
        bias = stage.outputs.starting_bias(*_labels(targets, known, stage.outputs))
        stage.encoding.bias.rows.copy_(bias)

    def begin_proposer(sample: Example) -> None:
        if fresh:
            start_stage(proposer, sample, *related(sample))

    def begin_namer(sample: Example) -> None:
        if not fresh:
            return
        # With hidden layers, stage 1's encoder is narrower, so stage 2 cannot start from it.
        heads = ("encoding.weight", "encoding.bias")
        encoder = {k: v for k, v in proposer.state_dict().items() if not k.startswith(heads)}
        for namer in model.members:
            if model.shape.hidden:
                start_stage(namer, sample, sample.targets, sample.known)
            else:
                namer.load_state_dict(encoder, strict=False)

    return [
        Phase(
            "stage 1",
            proposer,
            min(recipe.proposer_epochs, 2 * recipe.epochs),
            proposer_loss,
            begin_proposer,
        ),
        Phase("stage 2", model.members, recipe.epochs, namer_loss, begin_namer),
    ]


def _tempura_phases(model: Tempura, recipe: TempuraRecipe, fresh: bool) -> list[Phase]:
    def share_of(example: Example, number: int, member: Member) -> Example:
        """The rows and predicates that a member is concerned with."""
        rows = _open_to(number, member, example)
        if member.predicates != model.info.predicates and not (
            member.training and torch.rand(()) < _STEPS_ON_ALL_DATA
        ):
            rows &= example.known[:, member.columns].all(axis=1)
        own = example.select(_rounded_rows(rows, member, recipe))
        targets, known = own.targets[:, member.columns], own.known[:, member.columns]
        for group in member.head.exclusive:  # a softmax needs only its true member's term
            known[:, group] &= targets[:, group] > 0
        return replace(own, targets=targets, known=known)

    def member_loss(member: Member, example: Example, tokens: PairTokens) -> Tensor:
        blend = _mixup(example, member, recipe)
        with low_precision(member, len(example.pairs)):
            embedded = member.embed(tokens, blend)
            if member.memory is not None and member.training:
                # From this pass, not one in eval mode: dropout averages out of a centroid.
                targets = tensor_like(example.targets, embedded)
                member.memory.remember(embedded.detach(), blend(targets) if blend else targets)
                embedded = member.memory(embedded)
            sampled = member.head.sample(embedded)
        return _binary_loss(member.head.outputs, sampled, example.targets, example.known, blend)

    def loss(example: Example) -> Tensor:
        class_logits, terms, losses = None, [], []
        if model.ospu is not None:
            hidden, class_logits = model.classify(example.pairs)
            classes = tensor_like(example.box_classes, hidden)
            some = torch.randperm(len(classes), device=classes.device)[:_CONTRASTED_BOXES]
            terms += [
                functional.cross_entropy(class_logits, classes),
                contrastive_loss(hidden[some], classes[some]),
            ]
        for number, member in enumerate(model.members):
            if len((own := share_of(example, number, member)).pairs):
                losses.append(member_loss(member, own, model.tokens(own.pairs, class_logits)))
        return torch.stack([*terms, torch.stack(losses).mean()]).sum()

    @torch.no_grad()
    def begin(sample: Example) -> None:
        for member in model.members if fresh else ():
            outputs, columns = member.head.outputs, member.columns
            labels = _labels(sample.targets[:, columns], sample.known[:, columns], outputs)
            member.head.bias.rows.copy_(outputs.starting_bias(*labels)[:, None])

    def end_epoch() -> None:
        for member in model.members:
            if member.memory is not None:
                member.memory.end_epoch()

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
