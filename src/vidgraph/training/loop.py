"""The optimisation loop, which can stop after any epoch and go on to the same weights."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from vidgraph.schemas.errors import SetupError, UsageError
from vidgraph.store.filesystems import describe_os_error, resolve_uri, write_whole
from vidgraph.training.examples import Example, Videos, batches
from vidgraph.training.objectives import Phase
from vidgraph.training.recipe import Recipe

_SAMPLE_ROWS = 4096
_WARM_UP = 0.04
_MAX_GRADIENT_NORM = 5.0


@dataclass(frozen=True, slots=True)
class Progress:
    """Reported after every epoch."""

    phase: str
    epoch: int  # from 1
    epochs: int
    loss: float
    validation_loss: float | None


@dataclass(slots=True)
class _Position:
    phase: int = 0
    epoch: int = 0  # epochs done
    rate_factor: float = 1.0
    best_loss: float = math.inf
    stalled: int = 0

    def note_validation(self, loss: float) -> None:
        """The plateau schedule, with a patience of one epoch."""
        self.stalled = 0 if loss < self.best_loss - 1e-4 else self.stalled + 1
        self.best_loss = min(self.best_loss, loss)
        if self.stalled > 1:
            self.rate_factor, self.stalled = max(self.rate_factor / 2, 0.01), 0


def _optimizer(module: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    parameters = [(name, p) for name, p in module.named_parameters() if p.requires_grad]
    decays = [p.dim() > 1 and not re.search("bias|primitives", name) for name, p in parameters]
    groups = [
        {
            "params": [
                p for (_, p), decay in zip(parameters, decays, strict=True) if decay == wanted
            ],
            "weight_decay": recipe.weight_decay * wanted,
        }
        for wanted in (True, False)
    ]
    kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.SGD
    return kind(groups, lr=recipe.learning_rate, fused=True)


def _rate(recipe: Recipe, done: float, position: _Position) -> float:
    if recipe.schedule == "cosine":
        return recipe.learning_rate * min(done / _WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2
    return recipe.learning_rate * (position.rate_factor if recipe.schedule == "plateau" else 1)


def write_durably(path: Path, data: bytes) -> None:
    try:
        with write_whole(*resolve_uri(path)) as stream:
            stream.write(data)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {describe_os_error(error)}.") from error


def _save(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, position: _Position
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    write_durably(path, safetensors.torch.save(tensors, {"position": json.dumps(asdict(position))}))


def _restore(path: Path, model: nn.Module) -> tuple[_Position, dict[int, dict[str, Tensor]]]:
    parts: dict[str, dict[str, Tensor]] = {}
    try:
        with safetensors.safe_open(path, "pt") as saved:
            position = _Position(**json.loads(saved.metadata()["position"]))
            for key in saved.keys():  # noqa: SIM118
                part, name = key.split("/", 1)
                parts.setdefault(part, {})[name] = saved.get_tensor(key)
        model.load_state_dict(parts.pop("model"))
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{path} is damaged. Delete it to train from the start.") from error
    return position, {int(index): state for index, state in parts.items()}


class _Epoch:
    """Shuffled, augmented examples, which know how far through the videos they are."""

    def __init__(self, videos: Videos, repeats: int, seed: Sequence[int]) -> None:
        self._videos, self._rng = videos, np.random.default_rng(seed)
        torch.manual_seed(int(self._rng.integers(2**62)))
        self._order = self._rng.permutation(len(videos) * repeats) % len(videos)
        self.done = 0.0

    def __iter__(self) -> Iterator[Example]:
        for count, index in enumerate(self._order.tolist(), start=1):
            source, video = self._videos[index]
            self.done = count / len(self._order)
            yield from source.views(video, self._rng)

    def batches(self, recipe: Recipe) -> Iterator[Example]:
        """A video's rows are nearly copies of each other, so a batch takes few from each."""
        begin = 0.0
        for pool in batches(self, max(recipe.shuffle_rows, recipe.batch_rows)):
            parts = (
                pool.deal(recipe.batch_rows, self._rng, recipe.stretch_s)
                if recipe.shuffle_rows
                else [np.arange(len(pool.pairs))]
            )
            end = self.done
            for number, rows in enumerate(parts):
                self.done = begin + (end - begin) * (number + 0.5) / len(parts)
                yield pool.take(rows)
            self.done = begin = end


def _sample(videos: Videos, recipe: Recipe) -> tuple[Example, int]:
    """Rows to initialise from, and how often an epoch repeats the videos to reach `min_steps`."""
    draws = max(1, 16 // len(videos))  # one draw of a tiny data set may be unlucky
    epoch = _Epoch(videos, draws, [recipe.seed])
    sample = next(batches(epoch, _SAMPLE_ROWS), None)
    if sample is None:
        raise UsageError("No training video has two tracks on one frame, so there is no pair.")
    steps = len(sample.pairs) / epoch.done / draws / recipe.batch_rows * recipe.epochs
    return sample, max(1, min(round(recipe.min_steps / steps), 50))


def fit(
    model: nn.Module,
    phases: Sequence[Phase],
    videos: Videos,
    validation: Videos,
    recipe: Recipe,
    state_file: Path,
    report: Callable[[Progress], None],
) -> None:
    """Train in place. `state_file` is written after every epoch, and read if it exists."""
    position, optimizer_state = (
        _restore(state_file, model) if state_file.exists() else (_Position(), {})
    )
    sample, repeats = _sample(videos, recipe)
    for number, phase in list(enumerate(phases))[position.phase :]:
        model.eval()
        optimizer = _optimizer(phase.module, recipe)
        if number == position.phase and position.epoch:
            optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})
        else:
            position = _Position(number)
            torch.manual_seed(recipe.seed + number)
            phase.begin(sample)
        while position.epoch < phase.epochs:
            phase.module.train()
            epoch = _Epoch(videos, repeats, [recipe.seed, number, position.epoch])
            losses = []
            for batch in epoch.batches(recipe):
                share = (position.epoch + epoch.done) / phase.epochs
                for group in optimizer.param_groups:
                    group["lr"] = _rate(recipe, share, position)
                loss = phase.loss(batch)
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(phase.module.parameters(), _MAX_GRADIENT_NORM)
                optimizer.step()
                losses.append(loss.item())
            if not np.isfinite(losses).all():
                raise UsageError("The loss is no longer finite. Lower learning_rate.")
            phase.end_epoch()
            model.eval()
            validation_loss = _validation_loss(phase, validation, recipe)
            if validation_loss is not None:
                position.note_validation(validation_loss)
            position.epoch += 1
            _save(state_file, model, optimizer, position)
            report(
                Progress(
                    phase.name,
                    position.epoch,
                    phase.epochs,
                    float(np.mean(losses)),
                    validation_loss,
                )
            )
    model.eval()


@torch.no_grad()
def _validation_loss(phase: Phase, videos: Videos, recipe: Recipe) -> float | None:
    """On the same draw in every epoch, so that epochs compare."""
    if not videos:
        return None
    draw = batches(_Epoch(videos, 1, [0]), recipe.batch_rows)
    losses = [(phase.loss(batch).item(), len(batch.pairs)) for batch in draw]
    return (
        float(np.average([loss for loss, _ in losses], weights=[n for _, n in losses]))
        if losses
        else None
    )
