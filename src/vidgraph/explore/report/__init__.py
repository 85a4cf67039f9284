"""A static site about a corpus, which needs no server and no network."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from vidgraph.explore.destinations import PathName, reporting_faults
from vidgraph.explore.render import Progress
from vidgraph.explore.report.media import MediaFolder
from vidgraph.explore.report.pages import CorpusPage, key_moment_s, page_name, video_page
from vidgraph.explore.report.site import Site
from vidgraph.explore.sources import Sources
from vidgraph.explore.timeline import load_timelines
from vidgraph.explore.videos import VideoNames
from vidgraph.schemas.errors import UsageError, suggest

if TYPE_CHECKING:
    from vidgraph.explore.corpus import Corpus

__all__ = ["write_report"]

_MEDIA_MODES = ("auto", "all", "none")


def write_report(
    corpus: "Corpus",
    folder: PathName,
    *,
    media: str = "auto",
    video: VideoNames = None,
    progress: Progress | None = None,
    notify: Callable[[str], None] | None = None,
) -> Path:
    """Returns the path of `index.html`. `notify` is told of videos whose pictures are not in it."""
    if (mode := media.lower()) not in _MEDIA_MODES:
        raise UsageError(f"Unknown media choice {media!r}. {suggest(mode, _MEDIA_MODES)}")
    snapshot = corpus.database.snapshot
    videos = corpus.videos.load(corpus.videos.select(video))
    analysed = [video for video in videos if video.status != "failed"]
    index = CorpusPage(PurePosixPath(snapshot.folder.root).name)
    for faulty in (video for video in videos if video.status != "done"):
        index.add_failure(faulty)

    path = corpus.destinations.folder(folder)
    with reporting_faults(path):
        site = Site(path, corpus.destinations.is_input)
        for asset in (files(__name__) / "assets").iterdir():
            if asset.name.endswith((".js", ".css")):
                site.write(f"assets/{asset.name}", asset.read_text(encoding="utf-8"))
        media_folder = MediaFolder(site, mode, Sources(snapshot))
        for done, timeline in enumerate(load_timelines(corpus.database, analysed), 1):
            moment_s = key_moment_s(timeline)
            found = media_folder.add(timeline.video, moment_s)
            site.write(page_name(timeline.video), video_page(timeline, found))
            index.add(timeline, found, moment_s)
            if progress:
                progress(done, len(analysed))
        start_page = site.write("index.html", index.html())
        site.remove_stale()
    if notify:
        for warning in media_folder.warnings():
            notify(warning)
    return start_page
