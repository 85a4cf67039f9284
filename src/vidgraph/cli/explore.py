"""`vidgraph query`, `search`, `render`, `report` and `export`."""

import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import vidgraph

app = typer.Typer()

_SEARCH_HITS = 10
_LIKE_EXAMPLES = 3
_OUTPUT = ("--output", "--out", "-o")

Out = Annotated[str, Argument(metavar="OUT", help="A folder that `vidgraph run` wrote.")]
Videos = Annotated[
    list[str] | None,
    Option("--video", help="Only this video: an id, path, file name, folder or glob. Repeatable."),
]
Start = Annotated[str | None, Option(metavar="TIME", help="From this time: 90.5 or 1:30.5.")]
End = Annotated[str | None, Option(metavar="TIME", help="Up to this time.")]
Json = Annotated[bool, Option("--json", help="Print an array of rows.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]
RowsFile = Annotated[
    str | None,
    Option(*_OUTPUT, metavar="FILE", help="Write to a .json, .jsonl, .csv or .parquet file."),
]
Clips = Annotated[str | None, Option(metavar="DIR", help="Also cut a clip for each row.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that exist.")]


@app.command()
def query(
    out: Out,
    patterns: Annotated[
        list[str] | None,
        Argument(
            metavar="[PATTERN]...",
            help='Such as "person ride *". Several hold at once, and share their ?variables.',
        ),
    ] = None,
    sql: Annotated[str | None, Option(help="Run DuckDB's SQL, with a view per table.")] = None,
    video: Videos = None,
    start: Start = None,
    end: End = None,
    min_duration: Annotated[str | None, Option(metavar="TIME", help="At least this long.")] = None,
    max_duration: Annotated[str | None, Option(metavar="TIME", help="At most this long.")] = None,
    min_score: Annotated[float | None, Option(help="Lowest score, from 0 to 1.")] = None,
    kind: Annotated[list[str] | None, Option(help="action, spatial or comparative.")] = None,
    model: Annotated[str | None, Option(help="social-fabric or tempura.")] = None,
    limit: Annotated[
        int | None, Option(min=1, help="Most rows. [default: 20 in a table or as clips, else all]")
    ] = None,
    json: Json = False,
    csv: Csv = False,
    output: RowsFile = None,
    clips: Clips = None,
    overwrite: Overwrite = False,
) -> None:
    """Find relations by pattern or by SQL.

    \b
    vidgraph query OUT "dog chase *"
    vidgraph query OUT "?p ride bicycle" "car * ?p" --min-duration 2
    vidgraph query OUT --sql "SELECT predicate, count(*) FROM relations GROUP BY 1"
    """
    from vidgraph.cli.results import Results
    from vidgraph.explore.query import Filters
    from vidgraph.explore.times import parse_time
    from vidgraph.schemas.errors import UsageError

    corpus = vidgraph.open(out)
    results = Results(
        corpus, limit, json=json, csv=csv, file=output, clips=clips, overwrite=overwrite
    )
    start_s, end_s, shortest_s, longest_s = (
        None if text is None else parse_time(text)
        for text in (start, end, min_duration, max_duration)
    )
    filters = Filters(
        corpus.videos.select(video),
        start_s,
        end_s,
        shortest_s,
        longest_s,
        min_score,
        kind or None,
        model,
    )
    if sql is None:
        texts = patterns or []
        try:
            hits = corpus.patterns.run(texts, filters, results.rows_needed)
        except UsageError:
            if _lists_working_folder(texts):
                raise UsageError(
                    'The shell replaced * with file names. Quote the pattern: "person ride *"'
                ) from None
            raise
        results.show_hits(hits, lambda: corpus.patterns.explain_no_match(texts))
    elif patterns or filters != Filters():
        raise UsageError("--sql takes no pattern or filter. Write them into its WHERE clause.")
    else:
        results.show_rows(corpus.database.stream_sql(sql))


def _lists_working_folder(arguments: list[str]) -> bool:
    names = {path.name for path in Path().iterdir() if not path.name.startswith(".")}
    return bool(names) and names <= set(arguments)


@app.command()
def search(
    out: Out,
    example: Annotated[
        list[str] | None,
        Option(
            help="VIDEO@SECONDS:SUBJECT_ID,OBJECT_ID, or two boxes of your own and the picture's "
            "size: 'LABEL=X1,Y1,X2,Y2 LABEL=X1,Y1,X2,Y2 WIDTHxHEIGHT'. Repeatable."
        ),
    ] = None,
    like: Annotated[
        str | None,
        Option(metavar="PATTERN", help="Take the three best matches of a pattern as examples."),
    ] = None,
    video: Videos = None,
    other_videos: Annotated[
        bool, Option("--other-videos", help="Leave out the examples' own videos.")
    ] = False,
    limit: Annotated[int, Option(min=1, help="Most rows.")] = _SEARCH_HITS,
    json: Json = False,
    csv: Csv = False,
    output: RowsFile = None,
    clips: Clips = None,
    overwrite: Overwrite = False,
) -> None:
    """Find interactions that resemble your examples.

    \b
    vidgraph search OUT --example clip.mp4@2.5:0,3
    vidgraph search OUT --like "dog chase *" --other-videos
    """
    from vidgraph.cli.results import Results
    from vidgraph.schemas.errors import UsageError

    corpus = vidgraph.open(out)
    results = Results(
        corpus, limit, json=json, csv=csv, file=output, clips=clips, overwrite=overwrite
    )
    rows = [] if like is None else corpus.query(like, limit=_LIKE_EXAMPLES).to_pylist()
    if like is not None and not rows:
        raise UsageError(f"No relation matches {like!r}, so there is no example to start from.")
    if not (example or rows):
        raise UsageError("Give --example VIDEO@SECONDS:SUBJECT_ID,OBJECT_ID, or --like PATTERN.")
    hits = corpus.search(*example or (), *rows, limit=limit, video=video, other_videos=other_videos)
    results.show_hits(hits.to_reader())


@app.command()
def render(
    out: Out,
    video: Annotated[str, Argument(metavar="VIDEO", help="An id, a path or a file name.")],
    output: Annotated[str, Option(*_OUTPUT, metavar="FILE.mp4", help="The file to write.")],
    start: Start = None,
    end: End = None,
    relations: Annotated[int, Option(min=0, max=20, help="How many to show at once.")] = 3,
    source: Annotated[
        str | None,
        Option(metavar="FILE", help="The video, if it has moved or the run had only its tracks."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a video's boxes and relations on it."""
    from vidgraph.cli.results import progress_bar
    from vidgraph.explore.times import parse_time

    with progress_bar("Rendering") as progress:
        path = vidgraph.open(out).render(
            video,
            output,
            start_s=0 if start is None else parse_time(start),
            end_s=math.inf if end is None else parse_time(end),
            relations=relations,
            source=source,
            overwrite=overwrite,
            progress=progress,
        )
    print(path)


@app.command()
def report(
    out: Out,
    output: Annotated[str, Option(*_OUTPUT, metavar="DIR", help="The folder to write.")],
    media: Annotated[
        str,
        Option(help="Which videos to put in it: auto (up to 200, or 2 GB), all or none."),
    ] = "auto",
    video: Videos = None,
) -> None:
    """Write a site to browse the results in. It needs no server."""
    from vidgraph.cli.results import progress_bar, remark
    from vidgraph.explore.report import write_report

    corpus = vidgraph.open(out)
    with progress_bar("Writing pages") as progress:
        index = write_report(
            corpus, output, media=media, video=video, progress=progress, notify=remark
        )
    print(index.resolve().as_uri())


@app.command()
def export(
    out: Out,
    format: Annotated[str, Option(help="jsonl, vidvrd, mot, graphml or webvtt.")],
    output: Annotated[
        str,
        Option(
            *_OUTPUT,
            metavar="PATH",
            help="A file; for mot, graphml and webvtt, also a folder.",
        ),
    ],
    video: Videos = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the results in another tool's format."""
    print(vidgraph.open(out).export(format, output, video=video, overwrite=overwrite))
