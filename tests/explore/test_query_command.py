import csv
import io
import json
import subprocess
import sys
from importlib.metadata import version

import pyarrow.parquet as pq
import pytest
from support.corpora import FORMULA, MARKUP, ODD_NAME, PARK, video_tables
from support.outputs import write_output

from vidgraph.explore.times import format_time, parse_time


def test_the_table_shows_file_name_and_time(cli, sample_out):
    assert cli("query", sample_out, "person ride *") == (
        0,
        "video       start   end     subject    predicate  object      score  model\n"
        "a/clip.mp4  0:00.0  0:03.0  person #0  ride       bicycle #1  0.70   social-fabric\n",
        "",
    )


def test_a_long_table_says_that_it_is_cut_and_json_is_whole(cli, sample_out):
    status, table, remark = cli("query", sample_out, "--sql", "FROM range(40000)")
    assert (status, len(table.splitlines())) == (0, 21)
    assert "--limit" in remark
    whole = cli("query", sample_out, "--sql", "FROM range(40000)", "--json")[1]
    assert json.loads(whole) == [{"range": index} for index in range(40000)]
    assert len(json.loads(cli("query", sample_out, "--json", "--limit", 3)[1])) == 3


def test_no_match_is_an_empty_result(cli, sample_out):
    assert cli("query", sample_out, "dog ride *") == (0, "", "Nothing matches.\n")
    assert json.loads(cli("query", sample_out, "dog ride *", "--json")[1]) == []
    assert len(cli("query", sample_out, "dog ride *", "--csv")[1].splitlines()) == 1


def test_no_match_names_what_the_corpus_lacks(cli, tmp_path):
    tables = video_tables("v", "/v.mp4", PARK[:2], [(0, "chase", 1, 0, 1, 1)])
    out = write_output(tmp_path / "out", [tables], checkpoints=["social-fabric"])
    assert "labelled zebra. The labels found are dog, person." in cli("query", out, "zebra * *")[2]
    assert "No relation has the predicate ride." in cli("query", out, "* ride *")[2]
    bare = write_output(tmp_path / "bare", [video_tables("v", "/v.mp4", PARK)])
    assert cli("query", bare) == (0, "", "Nothing matches. This output has no relations.\n")


def test_a_star_that_the_shell_expanded_is_explained(cli, sample_out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "videos").mkdir()
    assert "Quote the pattern" in cli("query", sample_out, "person", "ride", "videos")[2]
    assert "Unknown label" in cli("query", sample_out, "person", "ride", "bicycel")[2]


def test_the_usual_spellings_of_flags_work(cli, sample_out, tmp_path):
    assert cli("--version") == (0, f"vidgraph {version('vidgraph')}\n", "")
    assert cli("run", "-h") == cli("run", "--help")
    assert cli("query", sample_out, "--out", tmp_path / "rows.csv")[0] == 0
    assert (tmp_path / "rows.csv").is_file()
    assert "does not exist" in cli("run", tmp_path / "gone", "--output", tmp_path / "out")[2]


def test_export_to_csv_points_to_query(cli, sample_out, tmp_path):
    status, _, error = cli("export", sample_out, "--format", "csv", "-o", tmp_path / "rows.csv")
    assert status == 2 and "vidgraph query OUT -o relations.csv" in error


def test_json_is_strict_and_keeps_text_as_it_is(cli, sample_out):
    (row,) = json.loads(cli("query", sample_out, "* watch *", "--json")[1])
    assert (row["file"], row["subject"], row["object"]) == (ODD_NAME, MARKUP, FORMULA)
    sql = "SELECT 0.7::FLOAT AS a, 'nan'::DOUBLE AS b, sum(2) AS c, [1, 2] AS d, 'é' AS \"e\"\"\""
    assert json.loads(cli("query", sample_out, "--sql", sql, "--json")[1]) == [
        {"a": 0.7, "b": None, "c": 2, "d": [1, 2], 'e"': "é"}
    ]


def test_csv_holds_no_formula(cli, sample_out):
    rows = list(csv.DictReader(io.StringIO(cli("query", sample_out, "--video", "odd", "--csv")[1])))
    assert [rows[0][key] for key in ("file", "subject", "object", "score")] == [
        *(f"'{ODD_NAME}", MARKUP, f"'{FORMULA}", "0.5")
    ]
    assert rows[1]["predicate"] == "'@hold"
    sql = "SELECT -1 AS \"=a\", '-1+2' AS b, ['x'] AS c, NULL AS d"
    text = cli("query", sample_out, "--sql", sql, "--csv")[1]
    assert list(csv.reader(io.StringIO(text))) == [
        ["'=a", "b", "c", "d"],
        ["-1", "'-1+2", "[x]", ""],
    ]


def test_a_terminal_gets_no_escape_codes(cli, sample_out):
    assert cli("query", sample_out, "--sql", "SELECT chr(27) || '[2J' AS a")[1] == "a\n\\x1b[2J\n"


def test_files_are_written_by_suffix_and_replaced_only_on_request(
    cli, sample, sample_out, tmp_path
):
    path = tmp_path / "new" / "hits.PARQUET"
    assert cli("query", sample_out, "dog", "-o", path)[0] == 0
    assert pq.read_table(path) == sample.query("dog")
    assert "--overwrite" in cli("query", sample_out, "-o", path)[2]
    assert (
        cli("query", sample_out, "--sql", "SELECT error('no')", "-o", path, "--overwrite")[0] == 2
    )
    assert pq.read_table(path) == sample.query("dog")
    assert cli("query", sample_out, "-o", path, "--overwrite")[0] == 0
    assert len(pq.read_table(path)) == 10
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["persn * *"], "Did you mean 'person'"),
        (["--sql", "SELEC 1"], "syntax error"),
        (["--sql", " "], "empty"),
        (["--sql", "SELECT 1", "--min-score", "0.5"], "no pattern or filter"),
        (["--json", "--csv"], "one format"),
        (["-o", "hits.xlsx"], "must end in"),
        (["--start", "1,5"], "not a time"),
        (["-o", "{out}/relations/more.parquet"], "belongs to the output folder"),
        (["-o", "{out}/vidgraph.json", "--overwrite"], "belongs to the output folder"),
    ],
)
def test_a_wrong_call_gets_one_line(cli, sample_out, arguments, message):
    status, output, error = cli("query", sample_out, *(a.format(out=sample_out) for a in arguments))
    assert (status, output, len(error.splitlines())) == (2, "", 1)
    assert message in error


@pytest.mark.parametrize(
    "text, seconds", [("90", 90), (" 1.5s", 1.5), ("1:30.5", 90.5), ("1:00:01", 3601)]
)
def test_times(text, seconds):
    assert parse_time(text) == seconds == parse_time(format_time(seconds))


def test_query_imports_neither_torch_nor_ray(sample_out):
    command = [sys.executable, "-X", "importtime", "-m", "vidgraph", "query", sample_out, "dog"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"torch", "ray", "av", "networkx"}
