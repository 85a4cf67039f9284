"""GloVe and word2vec vectors for class names, read with gensim."""

import contextlib
import os
import re
import sys
import tempfile
import zlib
from array import array
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

import numpy as np

from vidgraph.models.files import describe_file
from vidgraph.schemas.errors import SetupError, UsageError, suggest
from vidgraph.schemas.vocabulary import normalise_name

if TYPE_CHECKING:
    from gensim.models import KeyedVectors

# Listed here so that a mistyped path is refused at once, without asking gensim's server.
GENSIM_NAMES = (
    *(f"glove-wiki-gigaword-{size}" for size in (50, 100, 200, 300)),
    *(f"glove-twitter-{size}" for size in (25, 50, 100, 200)),
    "word2vec-google-news-300",
    "fasttext-wiki-news-subwords-300",
)
_HEADER = re.compile(rb"\s*(\d+)[ \t]+(\d+)[ \t\r]*\n")
_NUMBER = rb"[-+]?\.?\d[-+.\deE]*+"
# Two numbers at least, since a binary row may begin with the bytes of one and a line break.
_TEXT_ROW = re.compile(rb"\s*+\S++([ \t]++" + _NUMBER + rb"){2,}+[ \t\r]*(\n|\Z)")
_LONGEST_ROW_BYTES = 1 << 20


def spellings(label: str) -> list[list[str]]:
    """Groups of keys to try in order. The first group whose keys all exist is averaged.

    The whole name comes first (`traffic_light`, `traffic-light`, `trafficlight`), then the mean of
    its words, then each word alone from the last, which is the noun in most English compounds.
    A name with alternatives (`cup/glass/bottle`) tries each of them in that way, in order.
    """
    name = normalise_name(label)
    groups = [[name]]
    for alternative in name.split("/"):
        if words := re.findall(r"[^\s_(),]+", alternative):
            groups += [[joint.join(words)] for joint in ("_", "-", "")]
            groups += [words, *([word] for word in reversed(words))]
    return [list(group) for group in dict.fromkeys(map(tuple, groups))]


class WordVectors:
    """A table of word vectors. Load it once, look up the vocabulary, and pass only that on."""

    def __init__(self, vectors: "KeyedVectors") -> None:
        self._vectors = vectors
        self.size: int = vectors.vector_size
        self.words: Sequence[str] = vectors.index_to_key

    @classmethod
    def load(cls, name_or_path: str | os.PathLike[str]) -> Self:
        """A gensim name, or a file: GloVe text, word2vec text or binary, plain or gzipped."""
        source = _locate(name_or_path)
        path = source if isinstance(source, Path) else _download(source)
        try:
            vectors = _read(path)
        except (OSError, ValueError, EOFError, MemoryError, zlib.error) as error:
            raise UsageError(
                f"{path} is not a whole GloVe or word2vec file: {str(error)[:200]}"
            ) from error
        return cls(vectors)

    def lookup(self, label: str) -> np.ndarray | None:
        """(size,) float32 by the rule of `spellings`; None for a name with no known word."""
        for group in spellings(label):
            rows = [row for key in group if (row := self._row(key)) is not None]
            if len(rows) == len(group):
                return np.asarray(np.mean(rows, axis=0), np.float32)
        return None

    def _row(self, key: str) -> np.ndarray | None:
        # word2vec's GoogleNews keys keep their case: it has `Frisbee` and `TV`.
        known = (cased for cased in (key, key.title(), key.upper()) if cased in self._vectors)
        return next((self._vectors[cased] for cased in known), None)


def describe(name_or_path: str | os.PathLike[str]) -> str:
    """A fingerprint of the vectors, without parsing or downloading them."""
    source = _locate(name_or_path)
    return describe_file(source) if isinstance(source, Path) else source


def _locate(name_or_path: str | os.PathLike[str]) -> Path | str:
    text = os.fspath(name_or_path)
    if (path := Path(text).expanduser()).is_file():
        return path.absolute()
    if (name := text.strip().lower()) in GENSIM_NAMES:
        return name
    raise UsageError(
        f"The word vectors {text!r} are neither a file nor a gensim name. "
        f"{suggest(text, GENSIM_NAMES)}"
    )


def _download(name: str) -> Path:
    from gensim import downloader

    # gensim asks its server on every call, even for a file that it already has.
    if (cached := Path(downloader.BASE_DIR, name, f"{name}.gz")).is_file():
        return cached
    try:
        # With `return_path`, gensim does not import the script that it downloads beside the data.
        with contextlib.redirect_stdout(sys.stderr):
            return Path(downloader.load(name, return_path=True))
    except Exception as error:  # gensim raises a bare Exception for a bad checksum
        raise SetupError(
            f"Cannot download the word vectors {name}: {error}. Pass a file instead."
        ) from error


def _read(path: Path) -> "KeyedVectors":
    from gensim.models import KeyedVectors
    from gensim.utils import open as open_compressed

    with open_compressed(str(path), "rb") as file:
        start = file.read(_LONGEST_ROW_BYTES).removeprefix(BOM_UTF8)
    header = _HEADER.match(start)
    first_row = _TEXT_ROW.match(start, header.end() if header else 0)
    if not header and not first_row:
        raise ValueError("its first line is not a word followed by numbers.")
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "vectors.bin") if first_row else path
        if first_row:
            with open_compressed(str(path), "rb") as text, binary.open("wb") as copy:
                _copy_as_binary(text, copy, len(first_row[0].split()) - 1, has_header=bool(header))
        vectors = KeyedVectors.load_word2vec_format(
            str(binary), binary=True, unicode_errors="replace"
        )
    if not np.isfinite(vectors.vectors.sum(dtype=np.float64)):
        raise ValueError("it has numbers that are not finite.")
    return vectors


def _copy_as_binary(text: BinaryIO, copy: BinaryIO, size: int, *, has_header: bool) -> None:
    """gensim's text reader is several times slower, and takes no tabs, blank rows or BOM."""
    rows = filter(None, (line.removeprefix(BOM_UTF8).split() for line in text))
    stated_count, stated_size = map(int, next(rows)) if has_header else (0, size)
    if stated_size != size:
        raise ValueError(f"it announces {stated_size} numbers a row and has {size}.")
    header, count = b"%20d %d\n", 0
    copy.write(header % (count, size))
    for count, row in enumerate(rows, 1):
        key = row[:-size]  # a few keys of the large GloVe files have spaces in them
        if not key or (len(key) > 1 and re.fullmatch(_NUMBER, key[-1])):
            raise ValueError(f"row {count} has {len(row) - 1} numbers, not {size}.")
        copy.write(b"_".join(key) + b" " + array("f", map(float, row[-size:])).tobytes())
    if count < stated_count:
        raise ValueError(f"it announces {stated_count} rows and has {count}.")
    copy.seek(0)
    copy.write(header % (count, size))
