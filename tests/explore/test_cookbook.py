"""Runs each example of docs/cookbook.md on a corpus whose answers are known."""

import re
import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support.corpora import PARK, PARK_RELATIONS, STREET, STREET_RELATIONS, film, video_tables
from support.outputs import write_output
from support.videos import write_video

from vidgraph.schemas.tables import TABLES

COOKBOOK = Path(__file__).parents[2] / "docs" / "cookbook.md"
EXAMPLES = re.findall(r"```(\w+)\n(.*?)```", COOKBOOK.read_text(encoding="utf-8"), re.DOTALL)
ANSWERS = [
    lambda printed: "bicycle #1" in printed and len(list(Path("rides").glob("*.mp4"))) == 2,
    lambda _: Path("encounters.csv").read_text().count("move_behind") == 2,
    lambda printed: printed.splitlines()[1].split() == ["person", "ride", "bicycle", "2", "1"],
    lambda printed: printed.startswith("88%"),
    lambda printed: "park.mp4 at 1.0 s: person chair" in printed.splitlines()[0],
    lambda printed: printed.startswith("person #0: 2\n"),
    lambda _: pq.read_table("to-label.parquet")["frame"].to_pylist() == [12, 10, 8, 6, 4],
    lambda printed: printed.startswith("18 crops") and "'x1': 10.0, 'y1': 40.0" in printed,
    lambda printed: printed.startswith("[('/park.mp4', 2, 0.0)"),
    lambda printed: printed.startswith("bicycle: 0.094\ncar: 0.031\n"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cookbook")
    source = write_video(folder / "street.mp4", film(STREET), fps=10)
    relations = [*STREET_RELATIONS, (0, "ride", 1, 1, 3.5, 0.6, "tempura")]
    street = video_tables("street", source, STREET, relations, [(0, 1, 0, 3, [0.9, 0.1])])
    triplet = {"subject_id": 0, "subject": "person", "predicate": "ride", "object": "bicycle"}
    triplet |= {"object_id": 1, "kind": "action", "score": 0.6, "aleatoric": 0.1}
    frames = range(0, 14, 2)
    street["frame_relations"] = TABLES["frame_relations"].build(
        "street",
        {name: [value] * len(frames) for name, value in triplet.items()}
        | {"frame": frames, "time_s": [frame / 10 for frame in frames]}
        | {"epistemic": [frame / 100 for frame in frames]},
    )
    proposals = [(0, 1, 0, 2, [0.1, 0.9]), (7, 2, 1, 4, [0.8, 0.2])]
    park = video_tables("park", "/park.mp4", PARK, PARK_RELATIONS, proposals)
    write_output(folder / "out", [street, park])
    return folder


@pytest.mark.parametrize(
    "example, is_right", list(zip(EXAMPLES, ANSWERS, strict=True)), ids=range(1, 11)
)
def test_example(example, is_right, folder, cli, capsys, monkeypatch):
    monkeypatch.chdir(folder)
    language, code = example
    if language == "sh":
        status, printed, error = cli(*shlex.split(code)[1:])
        assert status == 0, error
    else:
        exec(code, {})
        printed = capsys.readouterr().out
    assert is_right(printed), printed
