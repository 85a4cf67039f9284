"""How a model is trained: one typed recipe, from a preset, a YAML file and flags."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from vidgraph.schemas.architecture import SocialFabricShape, TempuraShape
from vidgraph.schemas.config import parse_settings, read_yaml
from vidgraph.schemas.errors import UsageError, suggest
from vidgraph.schemas.settings.base import Settings

PRESET_FOLDER = Path(__file__).parent / "presets"
PRESETS = ("default", "bundled", "paper")


class Recipe(Settings):
    architecture: SocialFabricShape | TempuraShape
    features: tuple[Literal["visual", "i3d", "union", "union_i3d"], ...] = Field(
        (), description="Pixel features that the model reads."
    )
    union_grid: int = Field(1, ge=1, le=7, description="Cells per side of a `union` vector.")
    fps: float = Field(5.0, gt=0, le=240, description="Frames sampled per second.")
    seed: int = Field(0, ge=0, description="Of the weights, the order and the augmentation.")
    validation_share: float = Field(0.15, gt=0, le=1, description="Training videos held out.")
    held_out_by: int | None = Field(
        None, ge=2, description="Bagging: the members that hold such a video out, if not all."
    )
    refit: bool = Field(False, description="After validation, train again on all videos.")
    epochs: int = Field(30, ge=1, description="Passes over the videos.")
    repeats: tuple[PositiveInt, ...] = Field(
        (), description="For each data set in order, how often an epoch shows its videos."
    )
    min_steps: int = Field(
        600, ge=0, description="Small data sets are repeated to about this many."
    )
    optimizer: Literal["adamw", "sgd"] = Field("adamw", description="SGD has no momentum.")
    learning_rate: float = Field(1.5e-3, gt=0, description="At its peak.")
    schedule: Literal["cosine", "constant", "plateau"] = Field(
        "cosine", description="`plateau` halves the rate when the validation loss stalls."
    )
    weight_decay: float = Field(0.4, ge=0, description="On matrices.")
    batch_rows: int = Field(320, ge=1, description="Pair rows in a batch.")
    shuffle_rows: int = Field(
        16_000,
        ge=0,
        description="Rows mixed before they are dealt into batches; 0 keeps videos whole.",
    )
    video_rows: int = Field(128, ge=1, description="Pair rows drawn from a video in one epoch.")
    pair_rows: int | None = Field(None, ge=1, description="And at most so many for each pair.")
    picture_rows: int | None = Field(
        None, ge=1, description="Those of a one-frame video, if fewer."
    )
    stretch_s: float = Field(0.6, gt=0, description="Seconds of a pair that stay in one batch.")
    mirror: bool = Field(
        False, description="Flip boxes, and swap `left` and `right` in predicates."
    )
    reverse: bool = Field(
        False, description="Play videos backwards, and swap `toward` and `away` in predicates."
    )
    camera: float = Field(
        0.0, ge=0, le=1, description="Share of videos given another framing, pace and pan."
    )
    tripod: float = Field(
        0.0, ge=0, le=1, description="Share of videos whose camera's movement is taken out."
    )
    noise: float = Field(0.4, ge=0, le=1, description="Share of videos given a detector's errors.")
    mixup: bool = Field(
        True, description="Blend each pair of a video, and its targets, with another."
    )
    swap_classes: float = Field(
        0.08, ge=0, le=1, description="Share of tracks renamed to a like class or to `object`."
    )
    far_pairs: float = Field(0.05, ge=0, le=1, description="Share of videos also shown torn apart.")

    @model_validator(mode="after")
    def _check_holdout(self) -> Self:
        if self.held_out_by and self.held_out_by >= self.architecture.members:
            raise ValueError("held_out_by must be less than `members`, or null.")
        if self.validation_share == 1 and not self.held_out_by:
            raise ValueError("validation_share can be 1 only with `held_out_by`.")
        return self


class SocialFabricRecipe(Recipe):
    proposer_epochs: int = Field(6, ge=1, description="Passes for stage 1; at most twice `epochs`.")
    architecture: SocialFabricShape = SocialFabricShape()


class TempuraRecipe(Recipe):
    favour_rare: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Lifts rare predicates' frame scores; at 1, the rarest's odds about tenfold.",
    )
    specialists: tuple[NonNegativeInt, ...] = Field(
        (), description="For each data set in order, the members that learn it alone."
    )
    architecture: TempuraShape = TempuraShape()


_RECIPES: dict[str, type[SocialFabricRecipe | TempuraRecipe]] = {
    "social-fabric": SocialFabricRecipe,
    "tempura": TempuraRecipe,
}


def load_recipe(
    model: str, preset: str = "default", *layers: dict[str, Any]
) -> SocialFabricRecipe | TempuraRecipe:
    """A preset with each of `layers` laid over it in turn."""
    if model not in _RECIPES:
        raise UsageError(f"There is no model {model!r}. {suggest(model, _RECIPES)}")
    if preset not in PRESETS:
        raise UsageError(f"There is no preset {preset!r}. {suggest(preset, PRESETS)}")
    values = {} if preset == "default" else read_yaml(PRESET_FOLDER / f"{model}-{preset}.yaml")
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = values[key] | value if both else value
    return parse_settings(_RECIPES[model], values)
