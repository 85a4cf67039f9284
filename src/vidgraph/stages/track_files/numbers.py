"""Numbers in delimited text, as spreadsheets of any locale write them."""

import re
from collections.abc import Callable

_GROUPING_SPACES = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3})")


def _decimals(mark: str) -> str:
    """A pattern for digits around `mark` that cannot be a group of thousands."""
    return rf"(?:\d[{mark}](?:\d{{1,2}}|\d{{4,}})|(?<![\d.,])(?:0|\d{{4,}})[{mark}]\d+)(?![\d.])"


def choose_number_reader(text: str, delimiter: str) -> tuple[Callable[[str], float], bool]:
    """A reader of one cell, and whether `float` agrees with it wherever `float` succeeds."""
    in_quotes = rf'(?:^|,)"-?[\d. ]*?{_decimals(",")}"'
    decimal_comma = bool(re.search(in_quotes if delimiter == "," else _decimals(","), text))
    decimal, grouping = ",." if decimal_comma else ".,"
    is_settled = decimal_comma or bool(re.search(_decimals("."), text))
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+(?:[{decimal}]\d*)?")

    def read(cell: str) -> float:
        digits = _GROUPING_SPACES.sub("", cell.strip().lstrip("'").replace("\u2212", "-"))
        if digits.endswith("%"):
            return read(digits.rstrip("%")) / 100
        if grouped.fullmatch(digits):
            if not is_settled and decimal not in digits:
                raise ValueError(
                    f"{cell!r} may have a decimal comma or a thousands separator; "
                    "save the numbers with a decimal point and no separator"
                )
            digits = digits.replace(grouping, "")
        try:
            return float(digits.replace(decimal, "."))
        except ValueError:
            raise ValueError(f"{cell!r:.40} is not a number") from None

    return read, not decimal_comma
