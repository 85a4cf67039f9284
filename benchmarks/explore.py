"""How fast query, search and report are on a large output, and how well search ranks.

python benchmarks/explore.py speed FOLDER [--videos 10000]
python benchmarks/explore.py quality VIDVRD FOLDER [--split validation] [--model CHECKPOINT]

FOLDER keeps what is generated, so that a second call only measures.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa

import vidgraph
from vidgraph.models.catalog import find_checkpoint
from vidgraph.schemas.tables import TABLES
from vidgraph.schemas.vocabulary import predicate_kind
from vidgraph.training.datasets import open_dataset
from vidgraph.training.evaluate.splits import choose_split

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.outputs import write_output

RELATIONS, PROPOSALS, TRACKS = 1000, 100, 12  # in each generated video
FPS, FRAMES, STEP = 30, 900, 6
VIDEOS_PER_FILE = 100
MIN_INSTANCES, EXAMPLES, TOP = 20, 3, 10


def generate_video(index: int, labels: np.ndarray, predicates: np.ndarray, size: int) -> dict:
    """Half a minute of random rows. Names follow Zipf's law, the first being the most common."""
    rng = np.random.default_rng(index)

    def zipf(count: int, draws: int) -> np.ndarray:
        weights = 1 / np.arange(1, count + 1)
        return rng.choice(count, draws, p=weights / weights.sum())

    def spans(starts: np.ndarray, ends: np.ndarray) -> dict:
        frames = {"start_frame": starts, "end_frame": ends}
        return frames | {"start_s": starts / FPS, "end_s": ends / FPS}

    def pairs(count: int) -> dict:
        subjects = rng.integers(TRACKS, size=count)
        objects = (subjects + rng.integers(1, TRACKS, count)) % TRACKS
        starts = STEP * rng.integers(130, size=count)
        ends = starts + STEP * rng.integers(1, 21, count)
        ids = {"subject_id": subjects, "object_id": objects}
        return ids | spans(starts, ends) | {"score": rng.uniform(0.3, 1, count).astype("f")}

    names = labels[zipf(len(labels), TRACKS)]
    frames = np.repeat(np.arange(0, FRAMES, STEP), TRACKS)
    corners = rng.uniform(100, 500, (TRACKS, 2)) + rng.normal(
        0, 5, (FRAMES // STEP, TRACKS, 2)
    ).cumsum(0)
    x, y = corners.reshape(-1, 2).T.astype("f")
    relations, chosen = pairs(RELATIONS), zipf(len(predicates), RELATIONS)
    video = {"uri": f"/corpus/{index // 100}/clip-{index}.json", "status": "done", "error": None}
    video |= {"duration_s": FRAMES / FPS, "fps": FPS, "width": 1280, "height": 720}
    video |= {"frame_count": FRAMES, "frames_analysed": FRAMES // STEP}
    columns = {
        "videos": {name: [value] for name, value in video.items()},
        "tracks": {"track_id": np.arange(TRACKS), "label": names, "score": np.ones(TRACKS, "f")}
        | spans(np.zeros(TRACKS, int), np.full(TRACKS, FRAMES)),
        "boxes": {"track_id": np.arange(len(frames)) % TRACKS, "frame": frames}
        | {"time_s": frames / FPS, "x1": x, "y1": y, "x2": x + 120, "y2": y + 160}
        | {"score": np.ones(len(frames), "f"), "interpolated": np.zeros(len(frames), bool)},
        "proposals": pairs(PROPOSALS)
        | {"proposal_id": np.arange(PROPOSALS)}
        | {"primitives": rng.dirichlet(np.full(size, 0.3), PROPOSALS)},
        "relations": relations
        | {role: pa.array(names).take(relations[f"{role}_id"]) for role in ("subject", "object")}
        | {"predicate": pa.array(predicates).take(chosen)}
        | {"kind": pa.array(map(predicate_kind, predicates)).take(chosen)}
        | {"model": pa.repeat("social-fabric", RELATIONS)},
    }
    video_id = rng.bytes(8).hex()
    return {name: TABLES[name].build(video_id, values) for name, values in columns.items()}


def generate_output(out: Path, video_count: int) -> None:
    info = find_checkpoint("social-fabric").info
    labels = np.array(list(dict.fromkeys(["person", "car", "dog", "bicycle", *info.classes])))
    common = ["left", "right", "larger", "front", "walk_left", "ride"]
    predicates = np.array(list(dict.fromkeys([*common, *info.predicates])))
    for first in range(0, video_count, 1000):
        indices = range(first, min(first + 1000, video_count))
        videos = (generate_video(i, labels, predicates, info.primitive_count) for i in indices)
        write_output(out, videos, checkpoints=["social-fabric"], videos_per_part=VIDEOS_PER_FILE)


def time_command(arguments: list[str], repeats: int) -> dict:
    """From the shell, start-up included."""
    walls_s, cpus_s = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        command = [sys.executable, "-m", "vidgraph", *arguments]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"Failed: {command}")
        walls_s.append(time.perf_counter() - start)
        cpus_s.append(usage.ru_utime + usage.ru_stime)
    return {
        "wall_s": round(statistics.median(walls_s), 2),
        "slowest_s": round(max(walls_s), 2),
        "cpu_s": round(statistics.median(cpus_s), 2),
    }


def time_pages(index: Path) -> dict:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        figures = {"index_mb": round(index.stat().st_size / 1e6, 1)}
        for name, action in {
            "load_s": lambda: page.goto(index.resolve().as_uri()),
            "filter_s": lambda: page.fill("#filter", "person ride *"),
            "open_video_s": lambda: (
                page.locator(".card").first.click(),
                page.wait_for_selector(".span"),
            ),
        }.items():
            start = time.perf_counter()
            action()
            figures[name] = round(time.perf_counter() - start, 2)
    return figures


def measure_speed(folder: Path, video_count: int, repeats: int, report: bool) -> None:
    out = folder / f"out-{video_count}"
    if not out.exists():
        unfinished = out.with_suffix(".part")
        generate_output(unfinished, video_count)
        unfinished.rename(out)
    proposals = vidgraph.open(out).sql("FROM proposals LIMIT 3").to_pylist()
    examples = [
        "--example={video_id}@{start_s}:{subject_id},{object_id}".format(**p) for p in proposals
    ]
    print(json.dumps({"relations": video_count * RELATIONS, "proposals": video_count * PROPOSALS}))
    for command, *arguments in (
        ["query", "--sql", "SELECT 1"],
        ["query", "person ride bicycle"],
        ["query", "person ride bicycle", "--json"],
        ["query", "person walk *", "--min-duration", "2"],
        ["query", "* * *"],
        ["query", "?p ride bicycle", "car * ?p"],
        ["search", *examples],
    ):
        name = "search with three examples" if command == "search" else " ".join(arguments)
        print(json.dumps({name: time_command([command, str(out), *arguments], repeats)}))
    if report:
        site = folder / f"report-{video_count}"
        figures = time_command(["report", str(out), "-o", str(site)], 1)
        figures["peak_mb"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
        print(json.dumps({"report": figures}))
        print(json.dumps({"pages": time_pages(site / "index.html")}))


def run_on_true_tracks(dataset: Path, split: str, model: str, folder: Path) -> tuple:
    """The corpus, and each predicate's labelled instances in it."""
    labelled = open_dataset(dataset)
    videos = choose_split(labelled, split).videos
    tracks = folder / f"tracks-{split}"
    tracks.mkdir(parents=True, exist_ok=True)
    files = {path.stem: path for path in dataset.rglob("*.json")}
    for video in videos:
        if not (copy := tracks / f"{video.name}.json").exists():
            shutil.copy(files[video.name], copy)
    out = folder / f"out-{split}-{find_checkpoint(model).digest}"
    vidgraph.run(None, out, tracks=tracks, models=model, features="none", progress=False)
    corpus = vidgraph.open(out)
    ids = {Path(uri).stem: video_id for video_id, uri in corpus.videos.uris.items()}
    instances = defaultdict(list)
    for video in videos:
        for relation in video.relations:
            instances[relation.predicate].append((ids[video.name], video.video.info.fps, relation))
    return corpus, {
        p: found for p, found in sorted(instances.items()) if len(found) >= MIN_INSTANCES
    }


def proposals_with_predicate(proposals: list[dict], instances: list) -> set[tuple[str, int]]:
    """Those that share half of the shorter span with a labelled instance on their pair."""
    spans = defaultdict(list)
    for video_id, _, r in instances:
        spans[video_id, r.subject_id, r.object_id].append((r.start_frame, r.end_frame))
    return {
        (p["video_id"], p["proposal_id"])
        for p in proposals
        for start, end in spans.get((p["video_id"], p["subject_id"], p["object_id"]), ())
        if 2 * (min(end, p["end_frame"]) - max(start, p["start_frame"]))
        >= min(end - start, p["end_frame"] - p["start_frame"])
    }


def measure_quality(dataset: Path, split: str, model: str, folder: Path, trials: int) -> None:
    corpus, instances = run_on_true_tracks(dataset, split, model, folder)
    proposals = corpus.sql("SELECT * EXCLUDE primitives FROM proposals").to_pylist()
    rng = np.random.default_rng(0)
    precisions, chances = [], []
    for found in instances.values():
        right = proposals_with_predicate(proposals, found)
        results = []
        for _ in range(trials):
            drawn = [found[index] for index in rng.choice(len(found), EXAMPLES, replace=False)]
            examples = [
                f"{video_id}@{(r.start_frame + r.end_frame) / 2 / fps}:{r.subject_id},{r.object_id}"
                for video_id, fps, r in drawn
            ]
            hits = corpus.search(*examples, limit=TOP, other_videos=True).to_pylist()
            own = {video_id for video_id, _, _ in drawn}
            precision = sum((hit["video_id"], hit["proposal_id"]) in right for hit in hits) / TOP
            others = sum(p["video_id"] not in own for p in proposals)
            results.append((precision, sum(key[0] not in own for key in right) / others))
        precision, chance = np.mean(results, axis=0)
        precisions.append(precision)
        chances.append(chance)
    ratios = [p / c for p, c in zip(precisions, chances, strict=True) if c]
    figures = {
        "split": split,
        "predicates": len(instances),
        "proposals": len(proposals),
        "precision_at_10": round(np.mean(precisions), 4),
        "chance": round(np.mean(chances), 4),
        "ratio_of_means": round(np.mean(precisions) / np.mean(chances), 2),
        "mean_ratio": round(np.mean(ratios), 2),
        "median_ratio": round(np.median(ratios), 2),
    }
    print(json.dumps(figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    speed = commands.add_parser("speed")
    speed.add_argument("folder", type=Path)
    speed.add_argument("--videos", type=int, default=10_000)
    speed.add_argument("--repeats", type=int, default=5)
    speed.add_argument("--report", action=argparse.BooleanOptionalAction, default=True)
    quality = commands.add_parser("quality")
    quality.add_argument("dataset", type=Path)
    quality.add_argument("folder", type=Path)
    quality.add_argument("--split", choices=("validation", "test"), default="test")
    quality.add_argument("--model", default="social-fabric")
    quality.add_argument("--trials", type=int, default=10)
    options = parser.parse_args()
    if options.command == "speed":
        measure_speed(options.folder, options.videos, options.repeats, options.report)
    else:
        measure_quality(
            options.dataset, options.split, options.model, options.folder, options.trials
        )


if __name__ == "__main__":
    main()
