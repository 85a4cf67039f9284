"""Peak memory of a job on a long video, against one a tenth as long.

    python benchmarks/corpus/memory.py

The video is generated, and supplied tracks stand in for the detector. With `--features visual`
the detector's backbone runs too, on every analysed frame.
"""

import argparse
import tempfile
from pathlib import Path

from watch import measure, report

from support.corpus import write_tracks  # isort: skip
from support.videos import moving_square, write_video  # isort: skip

FPS, WIDTH, HEIGHT = 30, 160, 96


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--objects", type=int, default=4)
    parser.add_argument("--features", default="motion")
    parser.add_argument("--weights")
    options = parser.parse_args()
    flags = ["--features", options.features] + ["--weights", options.weights] * bool(
        options.weights
    )
    costs = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, minutes in (("short", options.minutes / 10), ("long", options.minutes)):
            frames, folder = round(minutes * 60 * FPS), Path(scratch)
            shape = {"frames": frames, "fps": FPS, "width": WIDTH, "height": HEIGHT}
            tracks = write_tracks(folder / f"{name}.json", objects=options.objects, **shape)
            video = write_video(
                folder / f"{name}.mp4", moving_square(frames, WIDTH, HEIGHT), fps=FPS
            )
            arguments = ("run", video, "--tracks", tracks, "-o", folder / name, *flags)
            costs[name] = measure(*arguments, memory=True)
    report(minutes=options.minutes, **costs, ratio=costs["long"].peak_mb / costs["short"].peak_mb)


if __name__ == "__main__":
    main()
