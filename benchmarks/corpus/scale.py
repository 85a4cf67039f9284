"""The time of a job on many tiny track files, against one on a tenth as many.

python benchmarks/corpus/scale.py
"""

import argparse
import tempfile
from pathlib import Path

from watch import measure, report

from support.corpus import file_stamps, write_corpus  # isort: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=20_000)
    parser.add_argument("--models", default="social-fabric,tempura")
    options = parser.parse_args()
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, count in (("few", options.videos // 10), ("many", options.videos)):
            tracks = write_corpus(Path(scratch, name), count, frames=30, objects=2)
            out = Path(scratch, f"{name}-out")
            run = ("run", "--tracks", tracks, "--models", options.models, "-o", out)
            figures[name] = measure(*run)
        report(
            videos=options.videos,
            **figures,
            wall_ratio=figures["many"].wall_s / figures["few"].wall_s,
            cpu_ratio=figures["many"].cpu_s / figures["few"].cpu_s,
            files_a_table=len(file_stamps(out, "videos")),
            rerun_s=measure(*run).wall_s,
        )


if __name__ == "__main__":
    main()
