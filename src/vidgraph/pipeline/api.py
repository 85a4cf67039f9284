"""`vidgraph.run`."""

import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import Any

from vidgraph.models.loading import resolve_perception
from vidgraph.pipeline.backlog import Backlog
from vidgraph.pipeline.collector import Collector
from vidgraph.pipeline.display import show_progress
from vidgraph.pipeline.inputs import find_videos
from vidgraph.pipeline.language import LanguageTable
from vidgraph.pipeline.listing import Buckets, Lister
from vidgraph.pipeline.planning import Plan
from vidgraph.pipeline.progress import ProgressCallback, Tally
from vidgraph.pipeline.recipe import Recipe, make_recipe
from vidgraph.pipeline.serving import PERCEIVER, PREDICTOR, Loader, PerceiverLoader, PredictorLoader
from vidgraph.pipeline.session import ray_session
from vidgraph.pipeline.work import Steps
from vidgraph.schemas.config import Config, load_config
from vidgraph.store.folder import OutputFolder
from vidgraph.store.manifest import read_manifest
from vidgraph.store.snapshot import Snapshot
from vidgraph.store.writer import Writer

PathLike = str | os.PathLike[str]
_BYTES_PER_SECOND = 300_000  # of a typical video


@dataclass(frozen=True, slots=True)
class RunSummary:
    """`done`, `partial` and `failed` count this run's inputs, whichever run processed them."""

    out: str
    done: int
    partial: int
    failed: int
    processed: int  # videos that this run worked on; the others were up to date
    frames: int  # that it analysed
    seconds: float
    stage_seconds: dict[str, float]  # summed over the workers

    @property
    def ok(self) -> bool:
        return not self.partial and not self.failed


def run(
    inputs: PathLike | Iterable[PathLike] | None,
    out: PathLike,
    *,
    config: Config | PathLike | None = None,
    progress: bool | ProgressCallback = True,
    **settings: Any,
) -> RunSummary:
    """Turn videos into scene graphs in the folder `out`, doing only what is missing there.

    Args:
        inputs: Files, folders, globs, `s3://` or `gs://` URIs, or `.txt` lists of those.
            None, with `tracks=` JSON files, for a run without pixels.
        config: A `Config`, or a YAML file.
        progress: Whether to show progress on standard error, or a function to call with it.
        settings: Keys of the config, laid over `config`: `fps=2`, `job={"cpus": 4}`.

    Raises:
        VidgraphError: For a wrong call, or a fault of the set-up. A bad video raises nothing:
            it becomes a `failed` row.
    """
    started = time.monotonic()
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs or ()
    uris = [os.fspath(uri) for uri in given]
    chosen = load_config(config, **settings)
    folder = OutputFolder(out)
    with folder.reporting_faults():
        folder.refuse_if_foreign()  # first, since inputs that lie in OUT are not listed
        manifest = read_manifest(folder.filesystem, folder.root, folder.shown)
        written = Snapshot(folder, manifest) if manifest else None
        known_ids = set(written.entries() if written and uris else ())
    buckets = Buckets([os.fspath(out), chosen.tracks or "", *uris])
    videos = find_videos(uris, chosen.tracks, folder, buckets, known_ids)
    recipe = make_recipe(chosen, has_pixels=bool(uris), written=written)
    with Writer(out) as writer:
        plan = Plan(recipe, writer, Lister((), folder, buckets))
        with closing(Backlog(plan.work(videos), chosen.job)) as backlog:
            tally = Tally(backlog)
            if backlog.videos:
                with _progress_callback(progress) as on_progress:
                    _work_off(backlog, recipe, plan, writer, tally, on_progress)
            else:
                _begin(recipe, plan, writer)
        writer.finish()
    statuses = Counter(writer.entries[video_id].status for video_id in plan.video_ids)
    return RunSummary(
        folder.shown,
        done=statuses["done"],
        partial=statuses["partial"],
        failed=statuses["failed"],
        processed=tally.statuses.total(),
        frames=tally.frames,
        seconds=time.monotonic() - started,
        stage_seconds=tally.stage_seconds,
    )


def _progress_callback(
    progress: bool | ProgressCallback,
) -> AbstractContextManager[ProgressCallback]:
    if callable(progress):
        return nullcontext(progress)
    return show_progress() if progress else nullcontext(lambda _: None)


def _begin(recipe: Recipe, plan: Plan, writer: Writer) -> None:
    if recipe.config.update and not plan.updating:
        writer.give_up_update()
    checkpoints: dict[str, bytes] = {found.info.model: found.data for found in recipe.checkpoints}
    writer.begin(recipe.edition(), checkpoints, plan.kept_tables)


def _work_off(
    backlog: Backlog,
    recipe: Recipe,
    plan: Plan,
    writer: Writer,
    tally: Tally,
    on_progress: ProgressCallback,
) -> None:
    config = recipe.config
    on_progress(tally.progress())
    loaders = _find_models(recipe, plan, backlog)
    language = None
    if "language" in recipe.features and plan.makes("features/language"):
        language = LanguageTable(config.word_vectors or "")
    steps = Steps(
        config,
        recipe.pixel_features,
        {name: size for c in recipe.checkpoints for name, size in c.info.features.items()},
        "motion" in recipe.features,
        plan.kept_tables,
    )
    _begin(recipe, plan, writer)
    writer.declare(recipe.tables(language.vector_size if language else None))
    writer.commit([], tally.videos_left)  # so that `status` shows the run
    collector = Collector(writer, config.job, plan.kept_tables, language)
    with ray_session(config.address) as is_private:
        from vidgraph.pipeline.job import Job  # it imports Ray, which has to wait for the session

        backlog.list_the_rest()
        try:
            Job(steps, loaders, backlog, collector, tally, is_private=is_private).run(on_progress)
        finally:
            collector.close(tally.videos_left)


def _find_models(recipe: Recipe, plan: Plan, backlog: Backlog) -> dict[str, Loader]:
    """Checks and downloads weights, so that bad ones stop the job before it starts."""
    config, features = recipe.config, recipe.pixel_features
    loaders: dict[str, Loader] = {}
    if recipe.perceives and plan.makes("tracks"):
        frames = int(backlog.size / _BYTES_PER_SECOND * config.fps) if backlog.is_listed else None
        source = resolve_perception(config, features)
        loaders[PERCEIVER] = PerceiverLoader(config, source, features, frames)
    if recipe.checkpoints and plan.makes("relations"):
        loaders[PREDICTOR] = PredictorLoader(config, recipe.checkpoints)
    return loaders
