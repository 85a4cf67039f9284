"""Rows and numbers of delimited text, as programs and spreadsheets of any locale write them."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice

_SAMPLE_LINES = 100
_MIN_COLUMNS = 6
# In order of preference. Commas come last because they may be decimal marks.
_DELIMITERS = {";": ";", "\t": "\t", "|": r"\|", " ": r"(?<=\d) +(?=[-\d])", ",": ","}
_GROUPING_SPACES = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3})")
_NUMBER = re.compile(r"['\s]*[-+\u2212]?[.,]?\d[-+\d.,eE%'\u2019\s]*")
_BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_blank(cell: str) -> bool:
    return cell.strip().lower() in _BLANKS


def _decimals(mark: str) -> str:
    """A pattern for digits around `mark` that cannot be a group of thousands."""
    return rf"(?:\d[{mark}](?:\d{{1,2}}|\d{{4,}})|(?<![\d.,])(?:0|\d{{4}})[{mark}]\d+)(?![\d.])"


class DelimitedText:
    """A table of six or more columns, mostly numbers. Faults raise `ValueError`."""

    def __init__(self, text: str) -> None:
        lines = io.StringIO(text.rstrip("\x1a"), newline=None)
        sample = list(islice(lines, _SAMPLE_LINES))
        self.delimiter = _choose_delimiter(sample)
        self._reader = csv.reader(
            (line.strip(" \n\ufeff") for line in chain(sample, lines)),
            delimiter=self.delimiter,
            skipinitialspace=True,
        )
        if self.delimiter == ",":
            comma_decimals = '"' in text and re.search(rf'"-?[\d. ]{{0,9}}{_decimals(",")}"', text)
        else:
            comma_decimals = "," in text and re.search(_decimals(","), text)
        self._decimal, self._grouping = ",." if comma_decimals else ".,"
        self._is_settled = bool(comma_decimals or ("." in text and re.search(_decimals("."), text)))
        self._grouped = re.compile(
            rf"[-+]?[1-9]\d{{0,2}}(?:[{self._grouping}]\d{{3}})+(?:[{self._decimal}]\d*)?"
        )

    @property
    def line(self) -> int:
        """The number of the line that was read last."""
        return self._reader.line_num

    def rows(self) -> Iterator[list[str]]:
        """The rows that are not blank."""
        try:
            yield from (cells for cells in self._reader if any(map(str.strip, cells)))
        except csv.Error as error:
            raise ValueError(error) from error

    def numbers(self, cells: tuple[str, ...]) -> list[float]:
        """NaN for a blank cell."""
        if self._decimal == ".":
            try:
                return list(map(float, cells))
            except ValueError:
                pass
        return list(map(self._number, cells))

    def _number(self, cell: str) -> float:
        if is_blank(cell):
            return float("nan")
        digits = _GROUPING_SPACES.sub("", cell.strip().lstrip("'").replace("\u2212", "-"))
        scale = 0.01 if digits.endswith("%") else 1
        digits = digits.removesuffix("%")
        if self._grouped.fullmatch(digits):
            if not self._is_settled and self._decimal not in digits:
                raise ValueError(
                    f"{cell!r} may have a decimal comma or a thousands separator; "
                    "save the numbers with a decimal point and no separator"
                )
            digits = digits.replace(self._grouping, "")
        try:
            return scale * float(digits.replace(self._decimal, "."))
        except ValueError:
            raise ValueError(f"{cell!r:.40} is not a number") from None


def _choose_delimiter(lines: list[str]) -> str:
    counts = {
        mark: sum(len(re.findall(pattern, line)) >= _MIN_COLUMNS - 1 for line in lines)
        for mark, pattern in _DELIMITERS.items()
    }
    return next((mark for mark, count in counts.items() if 2 * count > max(counts.values())), ",")
