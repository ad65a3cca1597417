"""Tables of text as people save them: any separator, a title above the header, empty rows."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from preview_da.errors import InputError

MISSING = {"", "nan", "na", "n/a", "#n/a", "n.a.", "null", "none", "<na>", "nat", "missing", "m"}
MISSING |= {"-", "--", "---", "–", "—", "?", ".", "mm", "nd", "*", "**", "***", "****", "/", "//"}
MAX_BYTES = 2**28
MAX_COLUMNS = 2_000
MAX_CELLS = 2**28
MAX_TITLE = 1_000  # Lines above the header.
SPARE_COLUMNS = 8  # Empty cells that a row may have beyond the header's.
SEPARATORS = ",;\t| "
ENCODINGS = ["utf-8", "windows-1252"]  # In this order, unless a byte order mark says otherwise.
TOO_MANY = "there are more cells than columns"
END = "\x01"  # Put after each line as one more cell, which shows how many the line had.


@dataclass(frozen=True, eq=False)
class Table:
    """The text below a `header`, indexed by line number, with columns numbered from 0.

    `lengths` is the number of cells on each line.
    """

    name: str
    header: list[str]
    cells: pd.DataFrame
    lengths: np.ndarray
    separator: str

    def rows(self, kept: Any) -> Table:
        """With the rows that the mask or slice `kept` picks."""
        return replace(self, cells=self.cells[kept], lengths=self.lengths[kept])

    def refuse(self, bad: Any, column: int, problem: str) -> None:
        """Raises an InputError that names the first line at which `bad` is true, if any."""
        if np.any(bad):
            row = int(np.argmax(bad))
            cell = f"{self.header[column]} {self.cells[column].iloc[row][:80]!r}"
            raise InputError(f"{self.name}, line {self.cells.index[row]}: {cell} {problem}")


def each_distinct(column: Any, f: Callable[[pd.Series], Any]) -> np.ndarray:
    """`f` of a column of text, computed once for each distinct cell."""
    index, distinct = pd.factorize(np.asarray(column, object))
    return np.asarray(f(pd.Series(distinct, dtype=object)))[index]


def is_missing(column: Any) -> np.ndarray:
    """Which cells are empty, or hold a marker such as `NA` or `M`."""
    return each_distinct(
        column, lambda cells: np.array([x.lower() in MISSING for x in cells], bool)
    )


def check_bytes(path: Path) -> None:
    """Refuses a file that is too large to be read as a table."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit for tables, {MAX_BYTES // 2**20} MB")


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows' Western encoding."""
    from bs4 import UnicodeDammit

    if not path.is_file():
        raise InputError(f"{path}: no such file")
    check_bytes(path)
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    return UnicodeDammit(path.read_bytes(), user_encodings=ENCODINGS).unicode_markup or ""


def _split(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _header(line: str) -> tuple[str, list[str]]:
    """A line's separator and cells. Between spaces, a unit in brackets stays with its name."""
    line = re.sub(r"^\s*#\s*", "", line)
    separator = max(SEPARATORS[:-1], key=lambda each: len(_split(line, each)))
    if len(cells := _split(line, separator)) > 1:
        return separator, cells
    cells = re.findall(r'"[^"]*"|[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])?', line[:100_000])
    return " ", [cell.strip('"') for cell in cells]


def _parse(body: str, separator: str, width: int, first: int, name: str) -> pd.DataFrame:
    """Every line of `body`, the first of which is line `first`, with `END` after its cells."""
    width += SPARE_COLUMNS
    if width * body.count("\n") > MAX_CELLS:
        raise InputError(f"{name} has more than the limit of {MAX_CELLS:,} cells")
    # A full first line keeps pandas from taking a long row's first cells for an index.
    text = separator.join([END] * width) + "\n" + body.replace("\n", f"{separator}{END}\n")
    spaces = {"sep": r"\s+"} if separator == " " else {"sep": separator, "skipinitialspace": True}
    try:
        cells = pd.read_csv(io.StringIO(text), header=None, dtype=object, na_filter=False, **spaces)
    except pd.errors.ParserError as error:
        place = re.search(r"(line|row) (\d+)", str(error))
        line = f", line {int(place[2]) + first - 1 - (place[1] == 'line')}" if place else ""
        problem = "a quote is never closed" if "EOF" in str(error) else TOO_MANY
        raise InputError(f"{name}{line}: {problem}") from error
    return cells.iloc[1:].set_axis(pd.RangeIndex(first, first + len(cells) - 1))


def _check_quotes(cells: pd.DataFrame, separator: str, width: int, name: str) -> pd.DataFrame:
    """Allows line breaks in a quoted cell, unless it has swallowed what looks like a row."""
    breaks = np.zeros(len(cells), int)
    for column in cells:
        count = each_distinct(cells[column], lambda x: x.str.count("\n"))
        for row in np.flatnonzero(count):
            text = cells[column].iloc[row].replace(f"{separator}{END}\n", " ")
            if text.count(separator) >= width - 1:
                line = cells.index[row] + breaks[:row].sum()
                raise InputError(f"{name}, line {line}: a quote is not closed on its line")
            cells.loc[cells.index[row], column] = text
        breaks += count
    return cells.set_axis(cells.index + np.cumsum(breaks) - breaks)


def _below(body: str, header: list[str], separator: str, first: int, name: str) -> Table:
    body = re.sub(r"(?m)^[ \t]*#(?=[\s#]|$).*", "", body) if "#" in body else body
    cells = _parse(body, separator, len(header), first, name)
    if len(cells) != body.count("\n"):
        cells = _check_quotes(cells, separator, len(header), name)
    lengths, filled = np.full(len(cells), cells.shape[1]), np.zeros(len(cells), int)
    columns = {}
    width = max(i for i, cell in enumerate(header) if cell) + 1
    for column in cells:
        index, distinct = pd.factorize(cells[column].to_numpy())
        lengths[(distinct == END)[index]] = column
        text = np.array([cell.strip() if cell != END else "" for cell in distinct], object)
        filled[(text != "")[index]] = column + 1
        if column < width:
            columns[column] = pd.Series(text[index], cells.index, object)
    if (filled > width).any():
        line = cells.index[np.argmax(filled > width)]
        raise InputError(f"{name}, line {line}: {TOO_MANY}")
    table = Table(name, header[:width], pd.DataFrame(columns), lengths, separator)
    repeated = (columns[width - 1] == header[width - 1]) & (
        columns[0].str.lstrip("# ") == header[0]
    )
    return table.rows((filled > 0) & ~repeated.to_numpy())


def parse_table(text: str, name: str, lacks: Callable[[Sequence[str]], Sequence[str]]) -> Table:
    """The table under the first line of whose cells `lacks`, the columns not found, is empty."""
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\x00", "\ufffd").replace(END, "\ufffd").removesuffix("\n") + "\n"
    fewest, nearest = lacks([]), ""
    for number, line in enumerate(islice(re.finditer(r".*\n", text), MAX_TITLE), 1):
        separator, header = _header(line[0][:-1])
        if len(header) > MAX_COLUMNS:
            raise InputError(f"{name}, line {number}: the limit is {MAX_COLUMNS:,} columns")
        if not (absent := lacks(header)):
            return _below(text[line.end() :], header, separator, number + 1, name)
        if len(absent) < len(fewest):
            fewest, nearest = absent, f": line {number} has {', '.join(header)[:200]}"
    raise InputError(f"{name} has no header with a column for {', and for '.join(fewest)}{nearest}")
