"""Generated track files, and the tables of an output folder in a form that can be compared."""

import json
import math
import random
from pathlib import Path

import duckdb

LABELS = ("person", "dog", "bicycle", "car", "horse")


def write_tracks(path, seed=0, *, frames=60, objects=3, fps=30, width=640, height=360):
    """A VidVRD file in which objects swing to and fro."""
    rng = random.Random(seed)
    paths = [[rng.uniform(0.1, 0.9) for _ in range(5)] for _ in range(objects)]

    def box(frame, centre_x, centre_y, size, speed, phase):
        x = (0.2 + 0.4 * centre_x + 0.15 * math.sin(speed * frame / fps + 6 * phase)) * width
        y, side = (0.1 + 0.4 * centre_y) * height, (0.15 + 0.2 * size) * height
        corners = (x, y, x + side, y + side)
        return dict(zip(("xmin", "ymin", "xmax", "ymax"), map(round, corners), strict=True))

    document = {
        "video_id": Path(path).stem,
        "frame_count": frames,
        "fps": fps,
        "width": width,
        "height": height,
        "subject/objects": [
            {"tid": tid, "category": LABELS[(seed + tid) % len(LABELS)]} for tid in range(objects)
        ],
        "trajectories": [
            [{"tid": tid, "bbox": box(frame, *way)} for tid, way in enumerate(paths)]
            for frame in range(frames)
        ],
        "relation_instances": [],
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(document))
    return Path(path)


def write_corpus(folder, count, **options):
    for seed in range(count):
        write_tracks(Path(folder) / f"clip{seed:05d}.json", seed, **options)
    return Path(folder)


def table_names(out):
    folders = {file.parent.relative_to(out).as_posix() for file in Path(out).rglob("*.parquet")}
    return sorted(name for name in folders if not name.startswith("_"))


def select(out, table, columns="*", rest=""):
    """Rows by a plain glob, as any reader would get them."""
    sql = f"SELECT {columns} FROM read_parquet(?) {rest} ORDER BY ALL"
    with duckdb.connect() as connection:
        return connection.execute(sql, [f"{out}/{table}/*.parquet"]).fetchall()


def read_tables(out):
    return {table: select(out, table) for table in table_names(out)}


def statuses(out):
    """By the input's file name: its status and error."""
    rows = select(out, "videos", "uri, status, error")
    return {Path(uri).name: (status, error) for uri, status, error in rows}


def file_stamps(out, *tables):
    """Changes if any Parquet file of these tables, or of all, is added, removed or rewritten."""
    return {
        (file, file.stat().st_mtime_ns)
        for table in tables or table_names(out)
        for file in Path(out, table).glob("*.parquet")
    }
