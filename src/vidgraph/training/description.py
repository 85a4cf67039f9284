"""What a checkpoint will say about itself, worked out from the recipe and the data."""

from collections.abc import Sequence

from vidgraph.models.catalog import Checkpoint
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.vocabulary import UNKNOWN_LABEL
from vidgraph.training.class_table import Meanings
from vidgraph.training.datasets import Dataset
from vidgraph.training.holdout import needed_anyway
from vidgraph.training.pixel_features import PixelFeatures
from vidgraph.training.recipe import Recipe, SocialFabricRecipe, TempuraRecipe

MAX_CLASSES = 5000
MAX_PREDICATES = 2000
_SHORTEST_VIDEO_S = 1.0


def _member_predicates(
    recipe: Recipe, datasets: Sequence[Dataset], predicates: tuple[str, ...]
) -> tuple[tuple[str, ...], ...]:
    """Empty if all members learn the same, as they do from a single data set."""
    if not isinstance(recipe, TempuraRecipe) or not recipe.specialists or len(datasets) == 1:
        return ()
    counts = recipe.specialists
    if len(counts) != len(datasets) or not all(data.predicates for data in datasets):
        raise UsageError(
            f"`specialists` needs {len(counts)} data sets, each with relations. "
            "Give a number for each data set, or set it to []."
        )
    general = recipe.architecture.members - sum(counts)
    if general < 0:
        raise UsageError("`specialists` add up to more than `members`.")
    if general + min(counts) == 0:
        raise UsageError("A data set has no member. Give it a specialist, or raise `members`.")
    if recipe.held_out_by and 1 in (general, *counts):
        raise UsageError(
            "With `held_out_by`, a single member of its kind has no other to judge for it. "
            "Change `specialists` or `members`."
        )
    pairs = zip(datasets, counts, strict=True)
    return (predicates,) * general + tuple(d.predicates for d, count in pairs for _ in range(count))


def describe_checkpoint(
    recipe: SocialFabricRecipe | TempuraRecipe,
    datasets: Sequence[Dataset],
    pixels: Sequence[PixelFeatures],
    meanings: Meanings,
    init: Checkpoint | None,
) -> tuple[CheckpointInfo, dict[str, str]]:
    """The checkpoint to be, and the class whose row each word outside the data will borrow."""
    classes = sorted({UNKNOWN_LABEL, *(name for data in datasets for name in data.classes)})
    predicates = sorted({name for data in datasets for name in data.predicates})
    if not predicates:
        raise UsageError("The training videos have no relation_instances to learn from.")
    if len(classes) > MAX_CLASSES or len(predicates) > MAX_PREDICATES:
        raise UsageError(
            f"The data has {len(classes)} classes and {len(predicates)} predicates; the limits "
            f"are {MAX_CLASSES} and {MAX_PREDICATES}."
        )
    borrowers = meanings.borrowers(classes)
    shape, primitive_count = recipe.architecture, 0
    if isinstance(recipe, SocialFabricRecipe):
        primitive_count = recipe.architecture.groups * recipe.architecture.primitives
    elif not recipe.architecture.exclusive:
        groups = tuple(group for data in datasets for group in data.predicate_groups)
        shape = recipe.architecture.model_copy(update={"exclusive": groups})
    elif unknown := set(sum(recipe.architecture.exclusive, ())) - set(predicates):
        raise UsageError(f"`exclusive` names {', '.join(sorted(unknown))}, which the data lacks.")
    # With bagging, some members learn from every video.
    unbagged = () if recipe.held_out_by else datasets
    needed = [m for data in unbagged for m in needed_anyway(data.train, recipe.validation_share)]
    info = CheckpointInfo(
        model="social-fabric" if isinstance(recipe, SocialFabricRecipe) else "tempura",
        classes=tuple(classes),
        words=tuple(dict.fromkeys([*classes, *borrowers, *(init.info.words if init else ())])),
        predicates=tuple(predicates),
        member_predicates=_member_predicates(recipe, datasets, tuple(predicates)),
        reversed_predicates=tuple(p for data in datasets for p in data.reversed_predicates),
        features={name: pixels[0].sizes[name] for name in recipe.features},
        feature_sources=pixels[0].sources if pixels else {},
        primitive_count=primitive_count,
        architecture=shape.model_dump(),
        training={
            "data": {data.name: len(data.train) for data in datasets},
            "learned_anyway": needed,
            "shortest_video_s": _SHORTEST_VIDEO_S,
            "from": init.digest if init else None,
            "recipe": recipe.model_dump(exclude={"architecture"}),
        },
    )
    return info, borrowers
