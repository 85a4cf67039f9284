"""CPU time of decoding at 5 frames a second, beside PyAV's plain loop that converts as many.

python benchmarks/decoding.py VIDEO...
"""

import argparse
import json
import time
from collections.abc import Callable

import av

from vidgraph.stages.decode import VideoReader

FPS = 5.0
REPEATS = 5


def plain_loop(path: str) -> int:
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        count = 0
        for frame in container.decode(stream):
            if frame.time * FPS >= count:
                frame.to_ndarray(format="rgb24", threads=1)
                count += 1
    return count


def vidgraph_loop(path: str) -> int:
    with VideoReader(path, fps=FPS) as reader:
        return sum(1 for _ in reader.groups())


def core_ms_per_analysed_frame(loop: Callable[[str], int], path: str) -> float:
    start = time.process_time()
    count = loop(path)
    return 1000 * (time.process_time() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+")
    for path in parser.parse_args().videos:
        runs = [
            [core_ms_per_analysed_frame(loop, path) for loop in (plain_loop, vidgraph_loop)]
            for _ in range(REPEATS)
        ]
        plain_ms, own_ms = (round(min(times), 2) for times in zip(*runs, strict=True))
        print(json.dumps({"video": path, "plain_core_ms": plain_ms, "vidgraph_core_ms": own_ms}))


if __name__ == "__main__":
    main()
