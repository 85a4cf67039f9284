"""The parts of the benchmark. Each returns its figures."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import duckdb

from benchmarks.linking import REFERENCE_GFLOPS
from benchmarks.speed import footage
from benchmarks.speed.measure import VIDGRAPH, Figures, Measured, measure, spread, time_command
from vidgraph.models.detr.source import DEFAULT_WEIGHTS
from vidgraph.models.hub import fetch_from_hub

_HELP_REPEATS = 10
_SMALL_INPUT = {"shortest_edge": 160, "longest_edge": 288}


@dataclass(frozen=True, slots=True)
class Bench:
    folder: Path
    clips: list[Path]
    frames: int
    copies: int
    loop_frames: int
    repeats: int
    tracks: Path | None
    core_gflops: float

    def corpus(self) -> Path:
        footage.write_corpus(self.folder / "corpus", self.clips, self.frames)
        return self.folder / "corpus"

    def copied_corpus(self) -> Path:
        """Links, since encoding enough video to fill a GPU would take an hour."""
        folder = self.folder / "copies"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for video, number in product(list(self.corpus().iterdir()), range(self.copies)):
            (folder / f"{number}-{video.name}").hardlink_to(video)
        return folder

    def fresh_output(self) -> Path:
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        return self.folder / "out"


def _costs(runs: list[Measured]) -> Figures:
    return {
        "wall_s": spread([run.wall_s for run in runs]),
        "core_s": spread([run.core_s for run in runs]),
        "machine_core_s": spread([run.machine_core_s for run in runs]),
        "peak_memory_mb": round(max(run.peak_memory_mb for run in runs)),
    }


def _run(bench: Bench, *arguments: object, repeats: int = 1) -> Figures:
    """`vidgraph run`, from the start of its process to the end. It leaves its output in `out`."""
    runs = [
        measure(*VIDGRAPH, "run", *arguments, "-o", bench.fresh_output()) for _ in range(repeats)
    ]
    status = json.loads(
        subprocess.check_output([*VIDGRAPH, "status", bench.folder / "out", "--json"])
    )
    costs = _costs(runs)
    return costs | {
        "frames": status["frames_analysed"],
        "frames_per_s": status["frames_analysed"] / costs["wall_s"]["median"],
        "stage_seconds": status["stage_seconds"],
    }


def _query(bench: Bench, table: str, select: str) -> tuple | None:
    files = str(bench.folder / "out" / table / "*.parquet")
    return duckdb.execute(f"SELECT {select} FROM read_parquet(?)", [files]).fetchone()


def job(bench: Bench) -> Figures:
    return _run(bench, bench.copied_corpus(), repeats=bench.repeats)


def steady(bench: Bench) -> Figures:
    arguments = (bench.copied_corpus(), bench.fresh_output())
    run = measure(sys.executable, "-m", "benchmarks.speed.steady", *arguments)
    return json.loads(run.stdout) | {"peak_memory_mb": round(run.peak_memory_mb)}


def _detection_alone(way: str) -> Callable[[Bench], Figures]:
    def part(bench: Bench) -> Figures:
        arguments = (way, bench.corpus(), bench.loop_frames, bench.folder / "reference.npz")
        run = measure(sys.executable, "-m", "benchmarks.speed.detectors", *arguments)
        return json.loads(run.stdout) | {"peak_memory_mb": round(run.peak_memory_mb)}

    return part


def ray_data(bench: Bench) -> Figures:
    videos = bench.copied_corpus()
    run = measure(sys.executable, "-m", "benchmarks.speed.ray_data", videos, bench.fresh_output())
    frames = sum(map(footage.count_frames, videos.iterdir())) // footage.STEP
    (boxes,) = _query(bench, "", "count(*)")
    return _costs([run]) | {"frames": frames, "frames_per_s": frames / run.wall_s, "boxes": boxes}


def tracks(bench: Bench) -> Figures:
    figures = _run(bench, "--tracks", bench.tracks, repeats=bench.repeats)
    (frames,) = _query(bench, "boxes", "count(DISTINCT (video_id, frame))")
    scale = 1000 / frames * bench.core_gflops / REFERENCE_GFLOPS
    core_ms = {key: figures[key]["median"] * scale for key in ("core_s", "machine_core_s")}
    return figures | {
        "frames_with_boxes": frames,
        "scaled_core_ms_per_frame": {
            "at_least": core_ms["core_s"],
            "at_most": core_ms["machine_core_s"],
        },
    }


def short_clip(bench: Bench) -> Figures:
    video = bench.folder / "short" / "clip.mp4"
    footage.write_video(video, footage.looped(bench.clips[0], footage.HD), 10)
    figures = _run(bench, video, repeats=bench.repeats)
    beyond_s = figures["wall_s"]["median"] - figures["stage_seconds"]["detect"]
    return figures | {"seconds_beyond_detector": beyond_s}


def help_text(bench: Bench) -> Figures:
    return {"wall_s": spread([time_command(*VIDGRAPH, "--help") for _ in range(_HELP_REPEATS)])}


def _small_detector(bench: Bench) -> Path:
    """DETR at a fifth of its resolution, so that the detector does not hide every other cost."""
    folder = bench.folder / "small-detector"
    folder.mkdir(exist_ok=True)
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(fetch_from_hub(DEFAULT_WEIGHTS, name), folder / name)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": _SMALL_INPUT}))
    return folder


def _time_commands(bench: Bench, run_arguments: tuple[object, ...]) -> Figures:
    """Seconds of every command that reads the output of the run just made."""
    out, scratch = bench.folder / "out", bench.folder / "scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    (video_id,) = _query(bench, "videos", "min(video_id)")
    commands = {
        "run again": ("run", *run_arguments, "-o", out),
        "status": ("status", out),
        "query": ("query", out, "person * *"),
        "render": ("render", out, video_id, "-o", scratch / "video.mp4"),
        "report": ("report", out, "-o", scratch / "report"),
        "export": ("export", out, "--format", "vidvrd", "-o", scratch / "export"),
    }
    example = "format('{}@{}:{},{}', video_id, start_s, subject_id, object_id)"
    if found := _query(bench, "proposals", example):
        commands["search"] = ("search", out, "--example", found[0])
    seconds = {name: time_command(*VIDGRAPH, *command) for name, command in commands.items()}
    script = "import sys, vidgraph; vidgraph.open(sys.argv[1]).query('person * *')"
    return seconds | {"python query": time_command(sys.executable, "-c", script, out)}


def _breadth(
    name: str, size: tuple[int, int] | None, videos: int, seconds: float, *, small_detector: bool
) -> Callable[[Bench], Figures]:
    """`videos` clips of `size`, or a mosaic if it is None."""

    def part(bench: Bench) -> Figures:
        clip = bench.clips[0]
        pictures = footage.looped(clip, size) if size else footage.mosaic(clip, side=4)
        for index in range(videos):
            frames = round(seconds * footage.ANALYSED_RATE)
            footage.write_video(bench.folder / name / f"{index}.mp4", pictures, frames)
        weights = ("--weights", _small_detector(bench)) if small_detector else ()
        arguments = (bench.folder / name, *weights)
        figures = _run(bench, *arguments)
        return figures | {
            "small_detector": small_detector,
            "command_s": _time_commands(bench, arguments),
        }

    return part


PARTS: dict[str, Callable[[Bench], Figures]] = {
    "job": job,
    "steady": steady,
    "loop": _detection_alone("loop"),
    "kept": _detection_alone("kept"),
    "batched": _detection_alone("batched"),
    "ray-data": ray_data,
    "tracks": tracks,
    "short-clip": short_clip,
    "help": help_text,
    "4k": _breadth("4k", (3840, 2160), 1, 2, small_detector=False),
    "portrait": _breadth("portrait", (1080, 1920), 1, 2, small_detector=False),
    "crowd": _breadth("crowd", None, 1, 4, small_detector=False),
    "many": _breadth("many", (320, 180), 200, 0.4, small_detector=True),
    "long": _breadth("long", (320, 180), 1, 300, small_detector=True),
}
