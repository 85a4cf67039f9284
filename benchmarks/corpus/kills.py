"""Kills a job on track files at random moments, resumes it, and compares it with an unbroken one.

    python benchmarks/corpus/kills.py VIDVRD/train

Also times a rerun with nothing to do, and counts the files per table.
"""

import argparse
import random
import subprocess
import tempfile
from pathlib import Path

from watch import measure, report, start

from support.corpus import file_stamps, read_tables, table_names  # isort: skip


def most_files(out: Path) -> int:
    return max(len(file_stamps(out, table)) for table in table_names(out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, run = random.Random(options.seed), ("run", "--tracks", options.tracks, "-o")
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = Path(scratch, "unbroken")
        whole = measure(*run, unbroken)
        stamps, expected = file_stamps(unbroken), read_tables(unbroken)
        rerun = measure(*run, unbroken)
        kills, outputs = 0, []
        # A job that outruns its kill is complete, and the next starts in a new folder.
        while kills < options.kills:
            outputs.append(out := Path(scratch, str(len(outputs))))
            while kills < options.kills:
                job = start(*run, out)
                try:
                    job.wait(rng.uniform(0, whole.wall_s))
                    break
                except subprocess.TimeoutExpired:
                    job.kill()
                    job.wait()
                    kills += 1
            else:
                measure(*run, out)
        report(
            kills=kills,
            resumed_outputs=len(outputs),
            equal_to_unbroken=sum(read_tables(out) == expected for out in outputs),
            most_files_a_table=max(map(most_files, (unbroken, *outputs))),
            rerun_s=rerun.wall_s,
            rerun_rewrote=file_stamps(unbroken) != stamps,
        )


if __name__ == "__main__":
    main()
