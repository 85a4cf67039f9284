import gzip

import numpy as np
import pytest
from gensim import downloader

from vidgraph.models.word_vectors import WordVectors, describe
from vidgraph.schemas.errors import SetupError, UsageError

ROWS = {
    "dog": [1.0, 0.0, 0.5],
    "hot": [0.0, 1.0, 0.0],
    "hot_air": [2.0, 2.0, 2.0],
    "air": [0.0, 0.0, 4.0],
    "Frisbee": [-1.0, 0.25, 0.0],
    "café": [3.0, 0.0, 0.0],
}
GLOVE = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in ROWS.items()).encode()
HEADER = f"{len(ROWS)} 3\n".encode()
BINARY = HEADER + b"".join(
    word.encode() + b" " + np.float32(row).tobytes() + b"\n" for word, row in ROWS.items()
)


def load(folder, data, name="vectors.txt"):
    (folder / name).write_bytes(gzip.compress(data) if name.lower().endswith(".gz") else data)
    return WordVectors.load(folder / name)


@pytest.mark.parametrize("name", ["vectors", "vectors.bin", "vectors.txt.gz", "VECTORS.GZ"])
@pytest.mark.parametrize(
    "data",
    [
        GLOVE,
        HEADER + GLOVE,
        BINARY,
        b"\xef\xbb\xbf" + (HEADER + GLOVE).replace(b"\n", b" \r\n\r\n"),
        b"\xef\xbb\xbf\n" + GLOVE.replace(b" ", b"\t").rstrip(),
    ],
    ids=["glove", "word2vec", "binary", "notepad", "tabs"],
)
def test_every_format_gives_the_same_rows_whatever_its_name(tmp_path, data, name):
    vectors = load(tmp_path, data, name)
    assert (vectors.size, list(vectors.words)) == (3, list(ROWS))
    assert {word: vectors.lookup(word).tolist() for word in ROWS} == ROWS


@pytest.mark.parametrize(
    "label, expected",
    [
        ("Hot Air", ROWS["hot_air"]),  # the whole name comes first
        ("hot_dog", [0.5, 0.5, 0.25]),
        ("guide_dog", ROWS["dog"]),
        ("dog_bowl", ROWS["dog"]),
        ("puppy/dog/hot", ROWS["dog"]),
        ("frisbee", ROWS["Frisbee"]),
        ("red_panda", None),
        ("", None),
    ],
)
def test_compound_and_unknown_names_follow_the_rule(tmp_path, label, expected):
    vector = load(tmp_path, GLOVE).lookup(label)
    assert (None if vector is None else vector.tolist()) == expected


@pytest.mark.parametrize(
    "data, message",
    [
        (b"", "first line"),
        (b"just some words\n", "first line"),
        (GLOVE[:-5], "row 6 has 2 numbers, not 3"),
        (b"7 3\n" + GLOVE, "announces 7 rows and has 6"),
        (b"6 4\n" + GLOVE, "announces 4 numbers a row and has 3"),
        (GLOVE + b"cat 1 2 3 4\n", "row 7 has 4 numbers, not 3"),
        (BINARY[:-9], "unexpected end"),
        (GLOVE + b"cat 1 nan 3\n", "not finite"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, data, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, data)


def test_a_gensim_name_is_fetched_once_and_then_read_offline(tmp_path, monkeypatch, capsys):
    name, fetched = "glove-wiki-gigaword-50", []

    def fetch(wanted, return_path):
        print("progress")
        fetched.append(wanted)
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.gz").write_bytes(gzip.compress(HEADER + GLOVE))
        return return_path and str(tmp_path / name / f"{name}.gz")

    monkeypatch.setattr(downloader, "BASE_DIR", str(tmp_path))
    monkeypatch.setattr(downloader, "load", fetch)
    assert describe(name.upper()) == name
    assert [WordVectors.load(name).size for _ in range(2)] == [3, 3]
    assert (fetched, capsys.readouterr().out) == ([name], "")
    with pytest.raises(UsageError, match="Did you mean 'word2vec-google-news-300'"):
        WordVectors.load("word2vec-google-news")
    with pytest.raises(SetupError, match="Cannot download the word vectors glove-twitter-25"):
        WordVectors.load("glove-twitter-25")  # the folder exists now, so `fetch` fails


def test_the_fingerprint_follows_the_content(tmp_path):
    for name, data in {"a": GLOVE, "b": GLOVE, "c": GLOVE.replace(b"4", b"5")}.items():
        (tmp_path / name).write_bytes(data)
    assert describe(tmp_path / "a") == describe(tmp_path / "b") != describe(tmp_path / "c")
